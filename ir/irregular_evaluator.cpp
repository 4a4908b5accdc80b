#include "ir/irregular_evaluator.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/scalar_evaluator.h"

namespace onnxc {
namespace {

using Scalars = std::vector<Scalar>;

/// Returns one line of a tensor. An inner extent of 1 broadcasts over every `inner`.
Scalars line_of(const Tensor& tensor, int64_t outer, int64_t inner) {
  const FixedShape& shape = tensor.shape();
  Scalars line(shape[kLineAxis]);
  for (int64_t i = 0; i < std::ssize(line); ++i)
    line[i] = tensor.at((outer * shape[kLineAxis] + i) * shape[2] + inner % shape[2]);
  return line;
}

/// Builds the tensor whose lines are the leading elements of `line(outer, inner)`.
template <typename Function>
Tensor from_lines(const TensorType& type, Function line) {
  const int64_t length = type.shape[kLineAxis].fixed();
  const int64_t width = type.shape[2].fixed();
  std::vector<Scalars> lines(width);
  return Tensor::generate(type, [&](int64_t offset) {
    const int64_t index = offset / width % length;
    if (index == 0) lines[offset % width] = line(offset / width / length, offset % width);
    return lines[offset % width][index];
  });
}

Scalar combine(Combiner combiner, ElementType type, Scalar a, Scalar b) {
  const Scalar result = evaluate_binary(op_of(combiner), type, a, b);
  return is_float(type) ? result : narrow(result, type);
}

bool sorts_below(ElementType type, Scalar a, Scalar b) {
  if (is_float(type) && std::isnan(b.floating())) return !std::isnan(a.floating());
  return evaluate_binary(Op::Less, type, a, b).integer() != 0;
}

float intersection_over_union(std::span<const float> a, std::span<const float> b) {
  const auto area = [](std::span<const float> box) {
    return (box[2] - box[0]) * (box[3] - box[1]);
  };
  const auto shared = [&](int axis) {
    return std::max(std::min(a[2 + axis], b[2 + axis]) - std::max(a[axis], b[axis]), 0.0F);
  };
  const float intersection = shared(0) * shared(1);
  return intersection / (area(a) + area(b) - intersection);
}

/// A Stepper advances the state of one sequence of a Recurrence.
class Stepper {
 public:
  Stepper(const Recurrence& recurrence, const std::vector<Tensor>& inputs)
      : recurrence_(recurrence),
        matrices_(inputs[1]),
        slots_(inputs[0].shape()[2]),
        units_(inputs[0].shape()[3]) {
    for (const Recurrence::Phase& phase : recurrence.phases)
      for (const Expr& result : phase.results) results_.emplace_back(result, inputs);
  }

  /// Advances `state`, which is [slots, units], by one step.
  void advance(Scalars& state, int64_t group, int64_t sequence, int64_t step) {
    int64_t first_slot = 0;
    int64_t first_product = 0;
    for (const Recurrence::Phase& phase : recurrence_.phases) {
      const Scalars before = state;
      for (int64_t unit = 0; unit < units_; ++unit) {
        std::vector<int64_t> symbols{group, sequence, step, unit};
        for (int64_t slot = 0; slot < slots_; ++slot)
          symbols.push_back(before[slot * units_ + unit].integer());
        symbols.resize(symbols.size() + first_product);
        for (int64_t i = 0; i < phase.products; ++i)
          symbols.push_back(
              product(group, first_product + i, unit, &before[phase.source * units_]).integer());
        for (int64_t slot = first_slot; slot < first_slot + std::ssize(phase.results); ++slot)
          state[slot * units_ + unit] = results_[slot](symbols);
      }
      first_slot += std::ssize(phase.results);
      first_product += phase.products;
    }
  }

 private:
  Scalar product(int64_t group, int64_t matrix, int64_t unit, const Scalar* source) const {
    const int64_t row = ((group * matrices_.shape()[1] + matrix) * units_ + unit) * units_;
    double sum = 0;
    for (int64_t term = 0; term < units_; ++term)
      sum += matrices_.at(row + term).floating() * source[term].floating();
    return narrow(Scalar::from_float(sum), matrices_.type().element);
  }

  const Recurrence& recurrence_;
  const Tensor& matrices_;
  int64_t slots_;
  int64_t units_;
  std::vector<ScalarEvaluator> results_;  ///< Each slot has one evaluator.
};

}  // namespace

Tensor evaluate_scan(const Scan& scan, const Tensor& input) {
  return from_lines(input.type(), [&](int64_t outer, int64_t inner) {
    Scalars line = line_of(input, outer, inner);
    for (size_t i = 1; i < line.size(); ++i)
      line[i] = combine(scan.combiner, input.type().element, line[i - 1], line[i]);
    return line;
  });
}

std::vector<Tensor> evaluate_sort(const Sort& sort, const Tensor& input, const Shape& shape) {
  const Tensor indices = from_lines({ElementType::Int64, shape}, [&](int64_t outer, int64_t inner) {
    const Scalars line = line_of(input, outer, inner);
    const auto precedes = [&](int64_t a, int64_t b) {
      if (sorts_below(input.type().element, line[a], line[b])) return !sort.descending;
      if (sorts_below(input.type().element, line[b], line[a])) return sort.descending;
      return a < b;
    };
    std::vector<int64_t> order(line.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, precedes);
    Scalars sorted(order.size());
    std::ranges::transform(order, sorted.begin(), Scalar::from_integer);
    return sorted;
  });
  const Tensor values =
      from_lines({input.type().element, shape}, [&](int64_t outer, int64_t inner) {
        const Scalars line = line_of(input, outer, inner);
        Scalars picked = line_of(indices, outer, inner);
        for (Scalar& entry : picked) entry = line[entry.integer()];
        return picked;
      });
  return {indices, values};
}

Tensor evaluate_scatter(const Scatter& scatter, const std::vector<Tensor>& inputs,
                        const TensorType& type) {
  return from_lines(type, [&](int64_t outer, int64_t inner) {
    Scalars line = inputs[0].size() == 1 ? Scalars(type.shape[kLineAxis].fixed(), inputs[0].at(0))
                                         : line_of(inputs[0], outer, inner);
    const Scalars indices = line_of(inputs[1], outer, inner);
    const Scalars updates = line_of(inputs[2], outer, inner);
    for (size_t i = 0; i < indices.size(); ++i) {
      const int64_t index = indices[i].integer();
      if (index < 0 || index >= std::ssize(line)) continue;
      line[index] = scatter.combiner
                        ? combine(*scatter.combiner, type.element, line[index], updates[i])
                        : updates[i];
    }
    return line;
  });
}

Tensor evaluate_compact(const Tensor& mask, const TensorType& type) {
  const int64_t length = mask.shape()[0];
  int64_t next = 0;
  return Tensor::generate(type, [&](int64_t) {
    while (next < length && mask.at(next).integer() == 0) ++next;
    return Scalar::from_integer(next < length ? next++ : 0);
  });
}

Tensor evaluate_suppress(const std::vector<Tensor>& inputs, const TensorType& type) {
  const int64_t count = inputs[0].shape()[1];
  const int64_t classes = type.shape[1].fixed();
  const Shape lines{type.shape[0] * classes, count, 1};
  const std::vector<Tensor> sorted =
      evaluate_sort({.descending = true}, inputs[1].reshaped(lines), lines);
  const int64_t limit = type.shape[2].fixed();
  const Tensor result = from_lines({type.element, {lines[0], limit, 1}}, [&](int64_t line,
                                                                             int64_t) {
    const auto box = [&](Scalar index) {
      return inputs[0].elements<float>().subspan((line / classes * count + index.integer()) * 4, 4);
    };
    Scalars kept;
    for (int64_t rank = line * count; rank < (line + 1) * count && std::ssize(kept) < limit;
         ++rank) {
      if (inputs.size() > 3 && !(sorted[1].at(rank).floating() > inputs[3].at(0).floating()))
        continue;
      const Scalar index = sorted[0].at(rank);
      const auto hides = [&](Scalar other) {
        return intersection_over_union(box(index), box(other)) > inputs[2].at(0).floating();
      };
      if (std::ranges::none_of(kept, hides)) kept.push_back(index);
    }
    kept.resize(limit, Scalar::from_integer(-1));
    return kept;
  });
  return result.reshaped(type.shape);
}

Tensor evaluate_recurrence(const Recurrence& recurrence, const std::vector<Tensor>& inputs,
                           const TensorType& type) {
  const int64_t sequences = type.shape[1].fixed();
  const int64_t states = type.shape[2].fixed();
  const int64_t size = type.shape[3].fixed() * type.shape[4].fixed();
  Stepper stepper(recurrence, inputs);
  Scalars state(size);
  return Tensor::generate(type, [&](int64_t offset) {
    const int64_t line = offset / size / states;
    const int64_t steps_done = offset / size % states;
    if (steps_done == 0) return state[offset % size] = inputs[0].at(line * size + offset % size);
    if (offset % size == 0)
      stepper.advance(state, line / sequences, line % sequences, steps_done - 1);
    return state[offset % size];
  });
}

}  // namespace onnxc
