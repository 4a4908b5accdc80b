#include <algorithm>

#include "ir/coordinates.h"
#include "ir/match.h"
#include "ir/printer.h"
#include "ir/quantization.h"
#include "ir/sizes.h"
#include "ir/verifier.h"

namespace onnxc {
namespace {

class NodeVerifier {
 public:
  NodeVerifier(const Graph& graph, const Node& node)
      : graph_(graph), node_(node), output_(graph.type(node.outputs.front())) {}

  void verify() const {
    if (node_.is_control()) return verify_control();
    check(output_.size() != 0 && output_.element != ElementType::Index,
          "a node makes a tensor with elements");
    check(node_.outputs.size() == (node_.is<Sort>() ? 2 : 1),
          "a primitive has its number of outputs");
    match(
        node_.primitive, [&](const Map& map) { verify_body(map.body, {}); },
        [&](const Reduce& reduce) { verify_body(reduce.body, reduce.extents); },
        [&](const Pool& pool) { verify_pool(pool); }, [&](const Conv& conv) { verify_conv(conv); },
        [&](const MatMul&) { verify_matmul(); }, [&](const Reshape&) { verify_reshape(); },
        [&](const Concat& concat) { verify_concat(concat); },
        [&](const SliceView& slice) { verify_slice(slice); }, [&](const Scan&) { verify_scan(); },
        [&](const Sort&) { verify_sort(); }, [&](const Scatter&) { verify_scatter(); },
        [&](const Compact&) { verify_compact(); }, [&](const Suppress&) { verify_suppress(); },
        [&](const Recurrence& recurrence) { verify_recurrence(recurrence); },
        [&](const Quantize&) { verify_quantization(); },
        [&](const Dequantize&) { verify_quantization(); }, [](const ReadSize&) {}, [](const If&) {},
        [](const While&) {});
  }

 private:
  const Shape& input(int position) const { return graph_.shape(node_.inputs[position]); }

  void verify_control() const {
    for (const Extent& size : sizes_defined_by(node_))
      check(size.as_symbol() != nullptr, "a control node defines symbols");
    if (const auto* branch = node_.as<If>()) {
      for (const SharedGraph& graph : branch->branches) verify_subgraph(*graph, 0);
    } else if (const auto* loop = node_.as<While>()) {
      verify_subgraph(*loop->body, 1);
    } else {
      check(node_.inputs.size() == 1 && input(0).empty() &&
                (output_.element == ElementType::Int64 || output_.element == ElementType::Bool),
            "a size is read from an Int64 or Bool scalar");
    }
  }

  void verify_subgraph(const Graph& subgraph, size_t extra_outputs) const {
    onnxc::verify(subgraph);
    check(subgraph.inputs.size() == node_.inputs.size() &&
              subgraph.outputs.size() == node_.outputs.size() + extra_outputs,
          "a subgraph has its node's inputs and outputs");
    for (size_t i = 0; i < node_.inputs.size(); ++i)
      check(subgraph.type(subgraph.inputs[i].value).element == graph_.type(node_.inputs[i]).element,
            "a subgraph's input has its node's element type");
    for (size_t i = 0; i < node_.outputs.size(); ++i)
      check(subgraph.type(subgraph.outputs[i + extra_outputs].value).element ==
                graph_.type(node_.outputs[i]).element,
            "a subgraph's output has its node's element type");
  }

  void verify_inputs(size_t count) const {
    check(node_.inputs.size() == count, "a primitive has its number of inputs");
    for (ValueId value : node_.inputs)
      check(graph_.type(value).element == output_.element, "inputs have the output's element type");
  }

  void verify_factors(size_t count) const {
    check(node_.inputs.size() == count, "a primitive has its number of inputs");
    for (ValueId value : node_.inputs) {
      const ElementType factor = graph_.type(value).element;
      check(factor == output_.element || accumulator_type(factor) == output_.element,
            "factors have the output's element type, or are summed in it");
    }
  }

  void verify_body(const Expr& body, const Shape& reduced) const {
    Shape space = output_.shape;
    space.insert(space.end(), reduced.begin(), reduced.end());
    verify_expr(body, axis_symbols(space));
  }

  void verify_expr(const Expr& body, const std::vector<Expr>& axes) const {
    check(body.element() == output_.element, "a body gives the output's element type");
    for (const Expr& expr : post_order(body)) {
      check(expr.lanes() == 1, "a graph holds no vectors");
      if (expr.as<Symbol>() != nullptr)
        check(std::ranges::count(axes, expr) == 1, "a symbol is one of the node's axes");
      if (const auto* read = expr.as<Element>()) {
        check(0 <= read->input && read->input < std::ssize(node_.inputs),
              "an element is of an input");
        const TensorType& source = graph_.type(node_.inputs[read->input]);
        check(source.element == expr.element() && source.rank() == std::ssize(expr.operands()),
              "an element matches its tensor");
        for (const Expr& coordinate : expr.operands())
          check(coordinate.element() == ElementType::Index, "coordinates are indices");
      }
    }
  }

  void verify_window(const Window& window) const {
    check(!window.empty() && window.size() + kFirstSpatialAxis == input(0).size() &&
              input(0).size() == output_.shape.size(),
          "a window spans the spatial axes");
    check(input(0)[0] == output_.shape[0], "a window keeps the batch");
    for (const WindowAxis& axis : window)
      check(axis.taps > 0 && axis.stride > 0 && axis.dilation > 0 && axis.padding >= 0,
            "a window's steps are positive");
  }

  void verify_pool(const Pool& pool) const {
    verify_factors(1);
    verify_window(pool.window);
    check(input(0)[kChannelAxis] == output_.shape[kChannelAxis], "pooling keeps the channels");
  }

  void verify_conv(const Conv& conv) const {
    verify_factors(2);
    verify_window(conv.window);
    const int64_t channels = input(0)[kChannelAxis].fixed();
    const int64_t filters = output_.shape[kChannelAxis].fixed();
    check(conv.groups > 0 && channels % conv.groups == 0 && filters % conv.groups == 0,
          "groups divide the channels");
    Shape weights = to_shape(taps_of(conv.window));
    weights.insert(weights.begin(), {filters, channels / conv.groups});
    check(input(1) == weights, "the weights match the window and the channels");
  }

  void verify_matmul() const {
    verify_factors(2);
    Shape left = input(0);
    Shape right = input(1);
    check(left.size() >= 2 && right.size() >= 2 && left.back() == right[right.size() - 2],
          "the matrices' inner extents agree");
    left.back() = right[right.size() - 2] = 1;
    check(broadcast_shapes(left, right) == output_.shape,
          "a product has its factors' outer extents");
  }

  void verify_reshape() const {
    verify_inputs(1);
    check(is_equal(element_count(input(0)), output_.size()) != 0, "a reshape keeps the size");
  }

  void verify_concat(const Concat& concat) const {
    verify_inputs(node_.inputs.size());
    check(0 <= concat.axis && concat.axis < output_.rank(), "a concat's axis exists");
    Extent total = 0;
    for (ValueId value : node_.inputs) {
      Shape part = graph_.shape(value);
      check(part.size() == output_.shape.size(), "a concat's parts have its rank");
      total += std::exchange(part[concat.axis], output_.shape[concat.axis]);
      check(part == output_.shape, "a concat's parts agree on the other axes");
    }
    check(total == output_.shape[concat.axis], "a concat's parts fill it");
  }

  void verify_slice(const SliceView& slice) const {
    verify_inputs(1);
    Shape whole = input(0);
    check(0 <= slice.axis && slice.axis < std::ssize(whole) && std::ssize(whole) == output_.rank(),
          "a slice's axis exists");
    const Extent length = output_.shape[slice.axis];
    check(slice.start >= 0 && always_at_most(slice.start + length, whole[slice.axis]),
          "a slice lies within its input");
    whole[slice.axis] = length;
    check(whole == output_.shape, "a slice keeps the other axes");
  }

  /// Returns the length of an input's lines, and checks that it has as many lines as the output.
  Extent line_length(int position) const {
    Shape shape = input(position);
    check(shape.size() == 3 && output_.rank() == 3, "lines are tensors of rank 3");
    Extent length = std::exchange(shape[kLineAxis], output_.shape[kLineAxis]);
    check(shape == output_.shape, "an input has the output's lines");
    return length;
  }

  void verify_scan() const {
    verify_inputs(1);
    check(line_length(0) == output_.shape[kLineAxis], "a scan keeps the length");
  }

  void verify_sort() const {
    check(node_.inputs.size() == 1 && output_.element == ElementType::Int64 &&
              graph_.type(node_.outputs[1]) ==
                  TensorType{graph_.type(node_.inputs[0]).element, output_.shape},
          "a sort gives indices and values of one input");
    check(is_at_most(output_.shape[kLineAxis], line_length(0)) != 0,
          "a sort picks from what there is");
  }

  void verify_scatter() const {
    check(node_.inputs.size() == 3 && (input(0) == output_.shape || input(0) == Shape{1, 1, 1}) &&
              graph_.type(node_.inputs[0]).element == output_.element &&
              graph_.type(node_.inputs[2]).element == output_.element,
          "a scatter keeps its data's type");
    check(line_length(2) != 0, "a scatter has updates");
    check(graph_.type(node_.inputs[1]).element == ElementType::Int64 &&
              (input(1) == input(2) || input(1) == Shape{input(2)[0], input(2)[1], 1}),
          "each update has an index");
  }

  void verify_compact() const {
    check(node_.inputs.size() == 1 && graph_.type(node_.inputs[0]).element == ElementType::Bool &&
              input(0).size() == 1 && output_.element == ElementType::Int64 && output_.rank() == 1,
          "a compaction gives a list of indices into a list of Bools");
  }

  void verify_suppress() const {
    const size_t count = node_.inputs.size();
    check((count == 3 || count == 4) && input(0).size() == 3 && output_.rank() == 3 &&
              output_.element == ElementType::Int64,
          "a suppression gives indices of boxes");
    const Shape& shape = output_.shape;
    const std::array<Shape, 4> shapes{
        {{shape[0], input(0)[1], 4}, {shape[0], shape[1], input(0)[1]}, {}, {}}};
    for (size_t i = 0; i < count; ++i)
      check(graph_.type(node_.inputs[i]) == TensorType{ElementType::Float32, shapes[i]},
            "a suppression takes boxes, their scores and scalar thresholds");
  }

  void verify_recurrence(const Recurrence& recurrence) const {
    const Shape& shape = output_.shape;
    check(shape.size() == 5 && shape[2].bounds().max > 1 && node_.inputs.size() >= 2 &&
              input(1).size() == 4,
          "a recurrence has steps, a state and matrices");
    check(is_float(output_.element) && output_.element != ElementType::Float16,
          "a state is of float32 or float64");
    const StepSymbols symbols(output_, input(1)[1].fixed());
    int64_t slots = 0;
    int64_t products = 0;
    for (const Recurrence::Phase& phase : recurrence.phases) {
      check(0 <= phase.source && phase.source < shape[3].fixed() && phase.products > 0 &&
                products + phase.products <= input(1)[1].fixed(),
            "a phase's source and matrices exist");
      StepSymbols known = symbols;
      const auto first = symbols.products.begin() + products;
      known.products.assign(first, first + phase.products);
      for (const Expr& result : phase.results) verify_expr(result, known.all());
      slots += std::ssize(phase.results);
      products += phase.products;
    }
    check(
        slots == shape[3] && graph_.type(node_.inputs[0]) ==
                                 TensorType{output_.element, {shape[0], shape[1], slots, shape[4]}},
        "the phases give the whole state");
    check(graph_.type(node_.inputs[1]) ==
              TensorType{output_.element, {shape[0], products, shape[4], shape[4]}},
          "the phases take all matrices");
  }

  void verify_quantization() const {
    using enum ElementType;
    check(!node_.inputs.empty() && input(0) == output_.shape, "quantisation keeps the shape");
    const auto [scale, zero_point, axis, block] = quantization_of(graph_, node_);
    check(node_.inputs.size() == 1U + scale.has_value() + zero_point.has_value(),
          "quantisation has at most one scale and one zero point");
    check(!scale || graph_.type(*scale).element == Float32, "a scale is a Float32");
    const ElementType source = graph_.type(node_.inputs[0]).element;
    if (node_.is<Quantize>()) {
      check(source == Float32 && zero_point && graph_.type(*zero_point).element == output_.element,
            "a Quantize turns Float32 into its zero point's type");
    } else {
      check(!is_float(source) && output_.element == (scale ? Float32 : Int32),
            "a Dequantize turns integers into Float32, or without a scale into Int32");
    }
    Shape blocks = output_.shape;
    check(block == 1 || (block > 1 && 0 <= axis && axis < output_.rank()), "a block's axis exists");
    if (block > 1) blocks[axis] = ceil_div(blocks[axis], block);
    for (ValueId parameter : std::span(node_.inputs).subspan(1))
      check(broadcast_shapes(graph_.shape(parameter), blocks) == blocks,
            "a parameter broadcasts over the blocks");
  }

  const Graph& graph_;
  const Node& node_;
  const TensorType& output_;
};

/// Marks the values that exist before any node runs.
PerValue<bool> given_values(const Graph& graph) {
  PerValue<bool> given(graph.values.size());
  for (ValueId id : graph.value_ids()) given[id] = graph.values[id].constant.has_value();
  for (const Port& input : graph.inputs) given[input.value] = true;
  return given;
}

void verify_task(const Graph& graph, const Task& task) {
  verify(task.body);
  const auto same_tensor = [&](ValueId outer, ValueId inner) {
    // A task's own sizes are simplified with tighter bounds, so its formulas may differ.
    const TensorType& outside = graph.type(outer);
    const TensorType& inside = task.body.type(inner);
    return outside.element == inside.element && outside.rank() == inside.rank() &&
           (outside.shape == inside.shape || !task.sizes.empty()) &&
           graph.values[outer].layout == task.body.values[inner].layout;
  };
  check(!task.outputs.empty() &&
            std::ranges::equal(task.outputs, task.body.outputs, same_tensor, {}, &Port::value),
        "a task's outputs are as the graph declares them");
  for (ValueId output : task.outputs)
    check(task.is_control() || graph.shape(output) == graph.shape(task.outputs.front()),
          "a task's outputs have one shape");
  check(std::ranges::equal(task.inputs, task.body.inputs, same_tensor, {}, &Port::value),
        "a task's inputs are as the graph declares them");
  for (const TaskGraph& subprogram : task.subprograms) verify(subprogram);
  if (!task.stages.empty()) return verify(TaskGraph{task.body, task.split()});
  for (const Node& node : task.body.nodes) {
    check(!node.is_view() && !node.is_quantization(), "a task holds only what templates lower");
    check(!node.is_irregular() || task.body.nodes.size() == 1, "an irregular node is alone");
    check(node.is<Map>() || &node == task.anchor(), "a task has at most one anchor");
    check(node.is<Map>() || task.body.shape(node.outputs.front()) == task.result().type.shape,
          "an anchor has the task's shape");
    check(node.is<Map>() || writes_padding(task.body, node) || !task.result().has_padding(),
          "a task writes its output's padding");
  }
}

}  // namespace

void verify(const Graph& graph) {
  for (ValueId id : graph.value_ids()) {
    const Value& value = graph.values[id];
    check(!value.layout.is_blocked() || value.type.rank() > kFirstSpatialAxis,
          "only images are blocked");
    check(!value.constant || (value.constant->type() == value.type && !value.layout.is_blocked()),
          "a constant is plain and of its declared type");
  }
  PerValue<bool> defined = given_values(graph);
  for (const Node& node : graph.nodes) {
    check(!node.outputs.empty(), "a node has an output");
    try {
      for (ValueId input : node.inputs) check(defined[input], "a value is made before it is read");
      for (ValueId output : node.outputs)
        check(!std::exchange(defined[output], true), "a value is made once");
      NodeVerifier(graph, node).verify();
    } catch (const InternalError& error) {
      throw InternalError(
          fmt::format("{}: {}", print_declaration(graph, node.outputs.front()), error.what()));
    }
  }
  for (ValueId result : graph.results()) check(defined[result], "every result is made");
  for (const IndexCheck& index_check : graph.checks) {
    const TensorType& type = graph.type(index_check.findings);
    check(type.element == ElementType::Int64 && type.rank() == 1 && type.size().is_fixed() &&
              type.size() != 0 && type.size().is_multiple_of(kFindingsMultiple),
          "findings are a list of Int64 that keeps the next one aligned");
  }
}

void verify(const TaskGraph& program) {
  const Graph& graph = program.graph;
  verify(graph);
  // This counts, for each value, the tasks that must have run before it is in memory.
  PerValue<size_t> ready_after(graph.values.size());
  for (const Node& node : graph.nodes)
    for (ValueId output : node.outputs) ready_after[output] = node.is_view() ? 0 : SIZE_MAX;
  for (size_t task = 0; task < program.tasks.size(); ++task)
    for (ValueId output : program.tasks[task].outputs) ready_after[output] = task + 1;
  for (const Node& node : graph.nodes) {
    if (!node.is_view()) continue;
    for (ValueId part : node.inputs)
      ready_after[node.output()] = std::max(ready_after[node.output()], ready_after[part]);
  }
  for (const Task& task : program.tasks) {
    verify_task(graph, task);
    for (ValueId input : task.inputs)
      check(ready_after[input] < ready_after[task.outputs.front()],
            "a task runs after those that it reads");
  }
  for (ValueId result : graph.results())
    check(ready_after[result] != SIZE_MAX, "tasks write every result");
}

}  // namespace onnxc
