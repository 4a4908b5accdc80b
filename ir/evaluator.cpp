#include "ir/evaluator.h"

#include <algorithm>
#include <bit>

#include "ir/coordinates.h"
#include "ir/irregular_evaluator.h"
#include "ir/match.h"
#include "ir/quantization.h"
#include "ir/scalar_evaluator.h"

namespace onnxc {
namespace {

/// Advances `point` through `shape` in row-major order, and wraps around after the last point.
void step_on(std::span<int64_t> point, std::span<const int64_t> shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (++point[axis] < shape[axis]) return;
    point[axis] = 0;
  }
}

Tensor evaluate_map(const Map& map, const std::vector<Tensor>& inputs, const TensorType& type) {
  ScalarEvaluator body(map.body, inputs);
  Shape point(type.rank());
  return Tensor::generate(type, [&](int64_t) {
    const Scalar result = body(point);
    step_on(point, type.shape);
    return result;
  });
}

Tensor evaluate_reduce(const Reduce& reduce, const std::vector<Tensor>& inputs,
                       const TensorType& type) {
  ScalarEvaluator body(reduce.body, inputs);
  Shape space = type.shape;
  space.insert(space.end(), reduce.extents.begin(), reduce.extents.end());
  Shape point(space.size());
  const int64_t terms = element_count(reduce.extents);
  const Scalar identity = identity_of(reduce.combiner, type.element);
  return Tensor::generate(type, [&](int64_t) {
    Scalar result = identity;
    for (int64_t term = 0; term < terms; ++term, step_on(point, space))
      result = evaluate_binary(op_of(reduce.combiner), type.element, result, body(point));
    return result;
  });
}

std::span<const int64_t> spatial(const Shape& shape) {
  return std::span(shape).subspan(kFirstSpatialAxis);
}

/// Returns, for each output pixel, the input pixel that each tap reads, or -1 in the padding.
/// Pixels and taps are numbered in row-major order.
std::vector<std::vector<int64_t>> window_sources(const Window& window, const Shape& input,
                                                 const Shape& output) {
  const Shape taps = taps_of(window);
  std::vector<std::vector<int64_t>> sources(element_count(spatial(output)),
                                            std::vector<int64_t>(element_count(taps)));
  Shape pixel(window.size());
  Shape tap(window.size());
  for (std::vector<int64_t>& of_pixel : sources) {
    for (int64_t& source : of_pixel) {
      for (size_t axis = 0; axis < window.size() && source >= 0; ++axis) {
        const int64_t coordinate = window[axis].input_at(pixel[axis], tap[axis]);
        const int64_t extent = spatial(input)[axis];
        source = 0 <= coordinate && coordinate < extent ? source * extent + coordinate : -1;
      }
      step_on(tap, taps);
    }
    step_on(pixel, spatial(output));
  }
  return sources;
}

Tensor evaluate_pool(const Pool& pool, const Tensor& image, const TensorType& type) {
  const auto sources = window_sources(pool.window, image.shape(), type.shape);
  const int64_t input_pixels = element_count(spatial(image.shape()));
  const Scalar identity = identity_of(pool.combiner, type.element);
  return Tensor::generate(type, [&](int64_t offset) {
    const int64_t plane = offset / std::ssize(sources) * input_pixels;
    Scalar result = identity;
    for (int64_t source : sources[offset % sources.size()])
      if (source >= 0)
        result =
            evaluate_binary(op_of(pool.combiner), type.element, result, image.at(plane + source));
    return result;
  });
}

// Conv and MatMul compute with a `Number`: double for floating point, and for integers uint64_t,
// which wraps as every narrower type does.

template <typename Number>
std::vector<Number> to_numbers(const Tensor& tensor) {
  std::vector<Number> numbers(tensor.size());
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = std::bit_cast<Number>(tensor.at(i));
  return numbers;
}

template <typename Number>
Tensor from_numbers(const TensorType& type, const std::vector<Number>& numbers) {
  return Tensor::generate(type,
                          [&](int64_t offset) { return std::bit_cast<Scalar>(numbers[offset]); });
}

template <typename Number>
void add_scaled(Number* accumulators, Number factor, const Number* terms, int64_t count) {
  for (int64_t i = 0; i < count; ++i) accumulators[i] += factor * terms[i];
}

template <typename Number>
Tensor evaluate_conv(const Conv& conv, const Tensor& image, const Tensor& weights,
                     const TensorType& type) {
  const auto sources = window_sources(conv.window, image.shape(), type.shape);
  const int64_t pixels = std::ssize(sources);
  const int64_t input_pixels = element_count(spatial(image.shape()));
  const int64_t taps = element_count(taps_of(conv.window));
  const int64_t channels = weights.shape()[1];
  const int64_t filters = weights.shape()[0] / conv.groups;

  // The weights are transposed so that the innermost loop runs over a group's filters and
  // vectorises.
  const int64_t depth = channels * taps;
  std::vector<Number> by_filter(weights.size());
  for (int64_t filter = 0; filter < weights.shape()[0]; ++filter)
    for (int64_t term = 0; term < depth; ++term)
      by_filter[(filter / filters * depth + term) * filters + filter % filters] =
          std::bit_cast<Number>(weights.at(filter * depth + term));

  const std::vector<Number> input = to_numbers<Number>(image);
  std::vector<Number> output(type.size());
  // Each slice is one group of one image.
  for (int64_t slice = 0; slice < type.shape[0] * conv.groups; ++slice) {
    const Number* group_weights = by_filter.data() + slice % conv.groups * depth * filters;
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      std::vector<Number> accumulators(filters);
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          if (sources[pixel][tap] < 0) continue;
          const Number value =
              input[(slice * channels + channel) * input_pixels + sources[pixel][tap]];
          add_scaled(accumulators.data(), value, group_weights + (channel * taps + tap) * filters,
                     filters);
        }
      }
      for (int64_t filter = 0; filter < filters; ++filter)
        output[(slice * filters + filter) * pixels + pixel] = accumulators[filter];
    }
  }
  return from_numbers(type, output);
}

/// Returns which of an operand's matrices is used at `batch`, a point of the result's batch axes.
int64_t matrix_number(const Shape& shape, const Shape& batch) {
  const size_t axes = shape.size() - 2;
  int64_t number = 0;
  for (size_t axis = 0; axis < axes; ++axis)
    number = number * shape[axis] + (shape[axis] == 1 ? 0 : batch[batch.size() - axes + axis]);
  return number;
}

template <typename Number>
Tensor evaluate_matmul(const Tensor& lhs, const Tensor& rhs, const TensorType& type) {
  const Shape batches(type.shape.begin(), type.shape.end() - 2);
  const int64_t rows = type.shape[batches.size()];
  const int64_t columns = type.shape.back();
  const int64_t depth = lhs.shape().back();
  const std::vector<Number> left = to_numbers<Number>(lhs);
  const std::vector<Number> right = to_numbers<Number>(rhs);
  std::vector<Number> output(type.size());
  Shape batch(batches.size());
  for (int64_t matrix = 0; matrix < element_count(batches); ++matrix, step_on(batch, batches)) {
    const Number* a = left.data() + matrix_number(lhs.shape(), batch) * rows * depth;
    const Number* b = right.data() + matrix_number(rhs.shape(), batch) * depth * columns;
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t k = 0; k < depth; ++k)
        add_scaled(&output[(matrix * rows + row) * columns], a[row * depth + k], b + k * columns,
                   columns);
  }
  return from_numbers(type, output);
}

Tensor evaluate_concat(const Concat& concat, const std::vector<Tensor>& parts,
                       const TensorType& type) {
  const int64_t slices = element_count(std::span(type.shape).first(concat.axis));
  Bytes bytes;
  for (int64_t slice = 0; slice < slices; ++slice) {
    for (const Tensor& part : parts) {
      const size_t length = part.bytes().size() / slices;
      const auto run = part.bytes().subspan(slice * length, length);
      bytes.insert(bytes.end(), run.begin(), run.end());
    }
  }
  return {type, std::move(bytes)};
}

Tensor evaluate_quantization(const Graph& graph, const Node& node,
                             const std::vector<Tensor>& inputs) {
  const TensorType& type = graph.type(node.output());
  const auto read = [&](ValueId input, const Coordinates& at) {
    const auto position = std::ranges::find(node.inputs, input) - node.inputs.begin();
    return element(static_cast<int>(position), graph.type(input).element, at);
  };
  return evaluate_map({quantization_formula(graph, node, axis_symbols(type.shape), read)}, inputs,
                      type);
}

}  // namespace

std::vector<Tensor> evaluate(const Graph& graph, const Node& node,
                             const std::vector<Tensor>& inputs) {
  const TensorType& type = graph.type(node.outputs.front());
  const bool has_floats = is_float(type.element);
  return match(
      node.primitive, [&](const Map& map) { return std::vector{evaluate_map(map, inputs, type)}; },
      [&](const Reduce& reduce) { return std::vector{evaluate_reduce(reduce, inputs, type)}; },
      [&](const Pool& pool) { return std::vector{evaluate_pool(pool, inputs[0], type)}; },
      [&](const Conv& conv) {
        return std::vector{has_floats ? evaluate_conv<double>(conv, inputs[0], inputs[1], type)
                                      : evaluate_conv<uint64_t>(conv, inputs[0], inputs[1], type)};
      },
      [&](const MatMul&) {
        return std::vector{has_floats ? evaluate_matmul<double>(inputs[0], inputs[1], type)
                                      : evaluate_matmul<uint64_t>(inputs[0], inputs[1], type)};
      },
      [&](const Reshape&) { return std::vector{inputs[0].reshaped(type.shape)}; },
      [&](const Concat& concat) { return std::vector{evaluate_concat(concat, inputs, type)}; },
      [&](const Scan& scan) { return std::vector{evaluate_scan(scan, inputs[0])}; },
      [&](const Sort& sort) { return evaluate_sort(sort, inputs[0], type.shape); },
      [&](const Scatter& scatter) { return std::vector{evaluate_scatter(scatter, inputs)}; },
      [&](const Recurrence& recurrence) {
        return std::vector{evaluate_recurrence(recurrence, inputs, type)};
      },
      [&](const Quantize&) { return std::vector{evaluate_quantization(graph, node, inputs)}; },
      [&](const Dequantize&) { return std::vector{evaluate_quantization(graph, node, inputs)}; });
}

void require_no_findings(const IndexCheck& index_check, const Tensor& findings) {
  for (const int64_t finding : findings.elements<int64_t>())
    if (finding != kNoFinding) throw FailedCheck(index_check, finding);
}

std::vector<Tensor> evaluate(const Graph& graph, const std::vector<Tensor>& inputs) {
  check(inputs.size() == graph.inputs.size(), "every input is given");
  PerValue<std::optional<Tensor>> tensors(graph.values.size());
  for (ValueId value : graph.value_ids()) tensors[value] = graph.values[value].constant;
  for (size_t i = 0; i < inputs.size(); ++i) {
    check(inputs[i].type() == graph.type(graph.inputs[i].value), "an input has its declared type");
    tensors[graph.inputs[i].value] = inputs[i];
  }

  const Uses uses(graph);
  for (const Node& node : graph.nodes) {
    std::vector<Tensor> operands;
    operands.reserve(node.inputs.size());
    for (ValueId input : node.inputs) operands.push_back(tensors[input].value());
    for (size_t i = 0; Tensor & output : evaluate(graph, node, operands))
      tensors[node.outputs[i++]] = std::move(output);
    for (ValueId input : node.inputs)
      if (uses.readers(input).back() == &node && !uses.is_output(input)) tensors[input].reset();
  }

  for (const IndexCheck& index_check : graph.checks)
    require_no_findings(index_check, tensors[index_check.findings].value());
  std::vector<Tensor> outputs;
  outputs.reserve(graph.outputs.size());
  for (const Port& output : graph.outputs) outputs.push_back(tensors[output.value].value());
  return outputs;
}

}  // namespace onnxc
