// Each block steps one sequence of one group. In each recurrence phase it goes through the units
// one strip at a time. A strip is a vector on a CPU, and one unit for each thread on a GPU:
//
//                     K ->
//     matrix 0   strip [. . . . .]       [s]
//     matrix 1   strip [. . . . .]   x   [l]   ->   a sum for each matrix   ->   the new slots
//     ...                                [o]
//                                        [t]
//
// The state lives in the output, where no slot is written twice, so a barrier after each phase is
// the only synchronisation needed.

#include <algorithm>

#include "backends/common/tiling.h"
#include "backends/gpu/launch_cost.h"
#include "backends/irregular/irregular_templates.h"
#include "backends/irregular/items.h"
#include "ir/coordinates.h"

namespace onnxc::irregular {
namespace {

/// This many independent accumulators hide the latency of a multiply-add.
constexpr int64_t kAccumulatorsInFlight = 8;

int64_t strip_width(const Task& task, const Target& target) {
  const TensorType& type = task.result().type;
  if (!target.gpu) return target.lanes(type.element);
  const int64_t most = gpu::usual_block(target);
  const int64_t units = type.shape.back().fixed();
  return ceil_div(units, ceil_div(units, most));
}

/// Packs [groups, products, units, K] as `packed`, which is [groups, products, strips, K, width].
Tensor pack_strips(const Tensor& matrices, const Shape& packed) {
  const int64_t strips = packed[2].fixed();
  const int64_t units = packed[3].fixed();
  const int64_t width = packed[4].fixed();
  return Tensor::generate({matrices.type().element, packed}, [&](int64_t offset) {
    const int64_t strip = offset / width / units;
    const int64_t unit = strip % strips * width + offset % width;
    if (unit >= units) return Scalar();
    return matrices.at((strip / strips * units + unit) * units + offset / width % units);
  });
}

class RecurrenceKernel {
 public:
  RecurrenceKernel(const Task& task, const Target& target)
      : node_(*task.anchor()),
        type_(task.result().type),
        is_gpu_(target.gpu.has_value()),
        slots_(type_.shape[3].fixed()),
        units_(type_.shape[4].fixed()),
        products_(task.body.shape(node_.inputs[1])[1].fixed()),
        width_(strip_width(task, target)),
        strips_(ceil_div(units_, width_)),
        packed_shape_{type_.shape[0], products_, strips_, units_, width_},
        access_(b_, task),
        line_(b_.parallel({type_.shape[0], type_.shape[1]}, is_gpu_ ? width_ : 1)) {
    if (task.body.values[node_.inputs[1]].constant)
      packed_ = access_.packed(
          node_.inputs[1], element_count(packed_shape_),
          [shape = packed_shape_](const Tensor& matrices) { return pack_strips(matrices, shape); });
  }

  LoweredTask lower() {
    b_.loops("first", {slots_, strips_}, [&](const Coordinates& at) {
      const Coordinates element{at[0], units_of(at[1])};
      access_.store(state_at(0, element[0], element[1]),
                    access_.load(node_.inputs[0], joined(line_, element)));
    });
    b_.barrier();
    b_.loop("step", type_.shape[2] - 1, [&](const Expr& step) {
      Progress progress{step};
      for (const Recurrence::Phase& phase : node_.as<Recurrence>()->phases) {
        const int64_t together = is_gpu_ ? 1 : ceil_div(kAccumulatorsInFlight, phase.products);
        for_tiles_then_tail(b_, "strips", strips_, together, [&](const Tile& strips) {
          const std::vector<std::vector<VariableId>> accumulators =
              multiply(phase, progress, strips.start, strips.size);
          for (int64_t i = 0; i < strips.size; ++i)
            store_slots(phase, progress, strips.start + i, accumulators[i]);
        });
        b_.barrier();
        progress.slots += std::ssize(phase.results);
        progress.products += phase.products;
      }
    });
    return {{access_.finish()}};
  }

 private:
  /// This counts the slots and matrices that the earlier phases of a step have used up.
  struct Progress {
    Expr step;
    int64_t slots = 0;
    int64_t products = 0;
  };

  /// Accumulates the phase's matrix products for each of `count` strips.
  std::vector<std::vector<VariableId>> multiply(const Recurrence::Phase& phase,
                                                const Progress& progress, const Expr& first_strip,
                                                int64_t count) {
    std::vector<std::vector<VariableId>> accumulators(count);
    for (std::vector<VariableId>& of_strip : accumulators)
      while (std::ssize(of_strip) < phase.products)
        of_strip.push_back(
            b_.variable("accumulator", splat(literal(type_.element, 0), within_strip().lanes())));
    b_.loop("k", units_, [&](const Expr& k) {
      const Expr factor = load_slot(progress, phase.source, k);
      for (int64_t i = 0; i < count; ++i) {
        for (int product = 0; product < phase.products; ++product) {
          const Expr weights = load_weights(progress.products + product, first_strip + i, k);
          b_.assign(accumulators[i][product],
                    mul_add(weights, factor, b_.read(accumulators[i][product])),
                    Update::AddProduct);
        }
      }
    });
    return accumulators;
  }

  void store_slots(const Recurrence::Phase& phase, const Progress& progress, const Expr& strip,
                   const std::vector<VariableId>& accumulators) {
    StepSymbols values(type_, products_);
    values.group = line_[0];
    values.sequence = line_[1];
    values.step = progress.step;
    values.unit = units_of(strip);
    for (int64_t slot = 0; slot < slots_; ++slot)
      values.slots[slot] = load_slot(progress, slot, values.unit);
    for (int64_t product = progress.products; const VariableId accumulator : accumulators)
      values.products[product++] = b_.read(accumulator);
    for (int64_t slot = progress.slots;
         const Expr& result : access_.evaluate(node_, phase.results, values.all()))
      access_.store(state_at(progress.step + 1, slot++, values.unit), result);
  }

  Expr load_slot(const Progress& progress, int64_t slot, const Expr& unit) {
    return access_.load_output(
        state_at(progress.step + (slot < progress.slots ? 1 : 0), slot, unit));
  }

  Expr load_weights(int64_t product, const Expr& strip, const Expr& k) {
    if (!packed_) return access_.load(node_.inputs[1], {line_[0], product, units_of(strip), k});
    return b_.load(
        *packed_, flatten(Coordinates{line_[0], product, strip, k, within_strip()}, packed_shape_));
  }

  Expr within_strip() const {
    return is_gpu_ ? b_.thread_index() : ramp(0, static_cast<int>(width_));
  }
  Expr units_of(const Expr& strip) const { return strip * width_ + within_strip(); }
  Coordinates state_at(const Expr& steps_done, const Expr& slot, const Expr& unit) const {
    return joined(line_, {steps_done, slot, unit});
  }

  const Node& node_;
  const TensorType& type_;
  bool is_gpu_;
  int64_t slots_;
  int64_t units_;
  int64_t products_;
  int64_t width_;
  int64_t strips_;
  Shape packed_shape_;
  KernelBuilder b_;
  TaskAccess access_;
  Coordinates line_;  ///< These coordinates are this block's group and sequence.
  std::optional<BufferId> packed_;
};

}  // namespace

KernelTemplate recurrence() {
  return fixed_template("recurrence", has_anchor<Recurrence>,
                        [](const Task& task, const Target& target) {
                          return RecurrenceKernel(task, target).lower();
                        });
}

}  // namespace onnxc::irregular
