// This file evaluates a whole graph: it finds the sizes of one run, follows branches and loops, and
// hands each other node to the evaluator with its sizes filled in.

#include "ir/evaluator.h"
#include "ir/sizes.h"

namespace onnxc {
namespace {

using Tensors = std::vector<Tensor>;

/// Gives the symbols of `defined` that stand in `declared` the extents of `tensor`.
void define_sizes(const std::vector<Extent>& defined, const Shape& declared, const Tensor& tensor,
                  SizeValues& sizes) {
  for (size_t axis = 0; axis < declared.size(); ++axis)
    if (std::ranges::count(defined, declared[axis]) > 0)
      sizes[declared[axis].as_symbol()->id] = tensor.shape()[axis];
}

class GraphRun {
 public:
  GraphRun(const Graph& graph, SizeValues sizes)
      : graph_(graph), sizes_(std::move(sizes)), tensors_(graph.values.size()) {
    for (const Requirement& requirement : graph.requirements) pending_.push_back(&requirement);
  }

  Tensors run(const Tensors& inputs) {
    enforce_requirements();
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ValueId value = graph_.inputs[i].value;
      check(inputs[i].type().element == graph_.type(value).element, "an input has its type");
      tensors_[value] = inputs[i];
    }
    const Uses uses(graph_);
    for (const Node& node : graph_.nodes) {
      for (size_t i = 0; Tensor & output : run_node(node))
        tensors_[node.outputs[i++]] = std::move(output);
      if (node.is_control()) enforce_requirements();
      for (ValueId input : node.inputs)
        if (uses.readers(input).back() == &node && !uses.is_output(input)) tensors_[input].reset();
    }
    for (const IndexCheck& index_check : graph_.checks)
      require_no_findings(index_check, tensor_of(index_check.findings));

    Tensors outputs;
    outputs.reserve(graph_.outputs.size());
    for (const Port& output : graph_.outputs) outputs.push_back(tensor_of(output.value));
    return outputs;
  }

 private:
  TensorType type_of(ValueId value) const {
    return {graph_.type(value).element, substitute(graph_.shape(value), sizes_)};
  }

  Tensor tensor_of(ValueId value) const {
    if (tensors_[value]) return *tensors_[value];
    return graph_.values[value].constant.value().reshaped(type_of(value).shape);
  }

  /// Enforces each requirement as soon as its symbols have their values.
  void enforce_requirements() {
    std::erase_if(pending_, [&](const Requirement* requirement) {
      const Extent holds = substitute(requirement->condition, sizes_);
      if (holds != 0) return holds.is_fixed();
      throw UserError("{}", message_of(*requirement, sizes_));
    });
  }

  Tensors run_node(const Node& node) {
    Tensors operands;
    operands.reserve(node.inputs.size());
    for (ValueId input : node.inputs) operands.push_back(tensor_of(input));
    if (const auto* read = node.as<ReadSize>()) return read_size(*read, operands);
    if (const auto* branch = node.as<If>()) return run_if(*branch, node, operands);
    if (const auto* loop = node.as<While>()) return run_while(*loop, node, std::move(operands));
    if (sizes_.empty()) return evaluate(graph_, node, operands);

    Graph alone;
    Node sized{substitute(node.primitive, sizes_)};
    for (const Tensor& operand : operands)
      sized.inputs.push_back(alone.values.add({operand.type()}));
    for (ValueId output : node.outputs)
      sized.outputs.push_back(alone.values.add({type_of(output)}));
    return evaluate(alone, sized, operands);
  }

  Tensors read_size(const ReadSize& read, const Tensors& operands) {
    const SizeSymbol& symbol = *read.size.as_symbol();
    const int64_t value = operands[0].at(0).integer();
    if (!symbol.bounds.contains({value, value}))
      throw UserError("the size {} is {}, but must lie between {} and {}", symbol.name, value,
                      symbol.bounds.min, symbol.bounds.max);
    sizes_[symbol.id] = value;
    return operands;
  }

  Tensors run_if(const If& branch, const Node& node, const Tensors& operands) {
    const bool holds = substitute(branch.condition, sizes_).fixed() != 0;
    Tensors results = GraphRun(*branch.branches[holds ? 0 : 1], sizes_).run(operands);
    for (size_t i = 0; i < results.size(); ++i)
      define_sizes(branch.sizes, graph_.shape(node.outputs[i]), results[i], sizes_);
    return results;
  }

  Tensors run_while(const While& loop, const Node& node, Tensors operands) {
    const auto define_carried = [&] {
      for (size_t i = 0; i < loop.carried; ++i)
        define_sizes(loop.sizes, graph_.shape(node.outputs[i]), operands[i], sizes_);
    };
    for (const Extent& size : loop.sizes) sizes_[size.as_symbol()->id] = 0;
    define_carried();

    std::vector<Bytes> rows(node.outputs.size() - loop.carried);
    const int64_t most_trips = substitute(loop.most_trips, sizes_).fixed();
    Extent& trip = sizes_[loop.trip.as_symbol()->id] = 0;
    for (bool goes_on = true; goes_on && trip.fixed() < most_trips; trip += 1) {
      const Tensors results = GraphRun(*loop.body, sizes_).run(operands);
      goes_on = results[0].at(0).integer() != 0;
      std::copy_n(results.begin() + 1, loop.carried, operands.begin());
      define_carried();
      for (size_t i = 0; i < rows.size(); ++i) {
        const Tensor& row = results[1 + loop.carried + i];
        const Shape& stacked = graph_.shape(node.outputs[loop.carried + i]);
        const Shape declared(stacked.begin() + 1, stacked.end());
        if (trip == 0) define_sizes(loop.sizes, declared, row, sizes_);
        if (substitute(declared, sizes_) != row.type().shape)
          throw UserError("the rows of a loop's scan output differ in shape");
        rows[i].insert(rows[i].end(), row.bytes().begin(), row.bytes().end());
      }
    }
    Tensors results(operands.begin(), operands.begin() + static_cast<ptrdiff_t>(loop.carried));
    for (size_t i = 0; i < rows.size(); ++i)
      results.emplace_back(type_of(node.outputs[loop.carried + i]), std::move(rows[i]));
    return results;
  }

  const Graph& graph_;
  SizeValues sizes_;
  PerValue<std::optional<Tensor>> tensors_;
  std::vector<const Requirement*> pending_;
};

}  // namespace

std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs,
                             const SizeValues& sizes) {
  check(inputs.size() == graph.inputs.size(), "every input is given");
  return GraphRun(graph, sizes).run(inputs);
}

std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs) {
  std::vector<FixedShape> shapes;
  shapes.reserve(inputs.size());
  for (const Tensor& input : inputs) shapes.push_back(input.shape());
  return evaluate(graph, inputs, bind_sizes(graph, shapes));
}

}  // namespace onnxc
