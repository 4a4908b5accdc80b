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
  const FixedShape shape = fixed(type.shape);
  FixedShape point(type.rank());
  return Tensor::generate(type, [&](int64_t) {
    const Scalar result = body(point);
    step_on(point, shape);
    return result;
  });
}

Tensor evaluate_reduce(const Reduce& reduce, const std::vector<Tensor>& inputs,
                       const TensorType& type) {
  ScalarEvaluator body(reduce.body, inputs);
  FixedShape space = fixed(type.shape);
  std::ranges::copy(fixed(reduce.extents), std::back_inserter(space));
  FixedShape point(space.size());
  const int64_t terms = element_count(reduce.extents).fixed();
  const Scalar identity = identity_of(reduce.combiner, type.element);
  return Tensor::generate(type, [&](int64_t) {
    Scalar result = identity;
    for (int64_t term = 0; term < terms; ++term, step_on(point, space))
      result = evaluate_binary(op_of(reduce.combiner), type.element, result, body(point));
    return result;
  });
}

std::span<const int64_t> spatial(const FixedShape& shape) {
  return std::span(shape).subspan(kFirstSpatialAxis);
}

/// Returns, for each output pixel, the input pixel that each tap reads, or -1 in the padding.
/// Pixels and taps are numbered in row-major order.
std::vector<std::vector<int64_t>> window_sources(const Window& window, const FixedShape& input,
                                                 const FixedShape& output) {
  const FixedShape taps = taps_of(window);
  std::vector<std::vector<int64_t>> sources(element_count(spatial(output)),
                                            std::vector<int64_t>(element_count(taps)));
  FixedShape pixel(window.size());
  FixedShape tap(window.size());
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
  const auto sources = window_sources(pool.window, image.shape(), fixed(type.shape));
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
  const auto sources = window_sources(conv.window, image.shape(), fixed(type.shape));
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
  std::vector<Number> output(type.size().fixed());
  // Each slice is one group of one image.
  for (int64_t slice = 0; slice < type.shape[0].fixed() * conv.groups; ++slice) {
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
int64_t matrix_number(const FixedShape& shape, const FixedShape& batch) {
  const size_t axes = shape.size() - 2;
  int64_t number = 0;
  for (size_t axis = 0; axis < axes; ++axis)
    number = number * shape[axis] + (shape[axis] == 1 ? 0 : batch[batch.size() - axes + axis]);
  return number;
}

template <typename Number>
Tensor evaluate_matmul(const Tensor& lhs, const Tensor& rhs, const TensorType& type) {
  const FixedShape batches = fixed(std::span(type.shape).first(type.shape.size() - 2));
  const int64_t rows = type.shape[batches.size()].fixed();
  const int64_t columns = type.shape.back().fixed();
  const int64_t depth = lhs.shape().back();
  const std::vector<Number> left = to_numbers<Number>(lhs);
  const std::vector<Number> right = to_numbers<Number>(rhs);
  std::vector<Number> output(type.size().fixed());
  FixedShape batch(batches.size());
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
  const int64_t slices = element_count(std::span(type.shape).first(concat.axis)).fixed();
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

Tensor evaluate_slice(const SliceView& slice, const Tensor& whole, const TensorType& type) {
  Coordinates at = axis_symbols(type.shape);
  at[slice.axis] = at[slice.axis] + slice.start;
  return evaluate_map({element(0, type.element, at)}, {whole}, type);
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
  if (type.size() == 0) {
    std::vector<Tensor> empty;
    empty.reserve(node.outputs.size());
    for (ValueId output : node.outputs) empty.emplace_back(graph.type(output), Bytes());
    return empty;
  }
  const auto control = []() -> std::vector<Tensor> {
    throw InternalError("a control node runs only as a part of its graph");
  };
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
      [&](const SliceView& slice) { return std::vector{evaluate_slice(slice, inputs[0], type)}; },
      [&](const Scan& scan) { return std::vector{evaluate_scan(scan, inputs[0])}; },
      [&](const Sort& sort) { return evaluate_sort(sort, inputs[0], type.shape); },
      [&](const Scatter& scatter) { return std::vector{evaluate_scatter(scatter, inputs, type)}; },
      [&](const Compact&) { return std::vector{evaluate_compact(inputs[0], type)}; },
      [&](const Suppress&) { return std::vector{evaluate_suppress(inputs, type)}; },
      [&](const Recurrence& recurrence) {
        return std::vector{evaluate_recurrence(recurrence, inputs, type)};
      },
      [&](const Quantize&) { return std::vector{evaluate_quantization(graph, node, inputs)}; },
      [&](const Dequantize&) { return std::vector{evaluate_quantization(graph, node, inputs)}; },
      [&](const ReadSize&) { return control(); }, [&](const If&) { return control(); },
      [&](const While&) { return control(); });
}

void require_no_findings(const IndexCheck& index_check, const Tensor& findings) {
  for (const int64_t finding : findings.elements<int64_t>())
    if (finding != kNoFinding) throw FailedCheck(index_check, finding);
}

}  // namespace onnxc
