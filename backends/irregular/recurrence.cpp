// Each block steps one sequence of one group, with a barrier after each phase. On a CPU, a block of
// a large batch steps a few sequences together, so that each load of a weight serves them all.

#include "backends/common/tiling.h"
#include "backends/gpu/make_gpu_template.h"
#include "backends/irregular/irregular_templates.h"
#include "backends/irregular/items.h"
#include "backends/irregular/recurrence_access.h"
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

/// A smaller batch needs all its blocks to keep the threads busy. Small matrices stay in the L1
/// cache, where sharing their loads gains nothing.
int64_t sequences_in_block(const RecurrenceSizes& sizes, const Target& target) {
  constexpr int64_t kTogether = 3;
  const int64_t bytes = sizes.products * sizes.units * sizes.units * int64_t{sizeof(float)};
  const bool gains =
      !target.gpu && bytes > target.l1_bytes &&
      element_count(sizes.lines).typical() >= kTogether * std::max(target.cores, 2) &&
      sizes.lines[1].typical() >= kTogether;
  return gains ? kTogether : 1;
}

void compute_strips(KernelBuilder& b, std::span<const RecurrenceAccess> states, const Progress& at,
                    const Tile& strips, int64_t units) {
  // These are numbered by sequence, and then by strip.
  std::vector<std::vector<VariableId>> accumulators(states.size() * strips.size);
  for (std::vector<VariableId>& of_strip : accumulators)
    of_strip = states.front().accumulators(at.phase.products);
  b.loop("k", units, [&](const Expr& k) {
    std::vector<Expr> factors;
    for (const RecurrenceAccess& state : states) factors.push_back(state.load_factor(at, k));
    for (int64_t i = 0; i < strips.size; ++i) {
      std::vector<std::span<const VariableId>> of_sequences;
      of_sequences.reserve(states.size());
      for (size_t sequence = 0; sequence < states.size(); ++sequence)
        of_sequences.emplace_back(accumulators[sequence * strips.size + i]);
      states.front().add_products(at, strips.start + i, k, factors, of_sequences);
    }
  });
  for (int64_t i = 0; i < std::ssize(accumulators); ++i) {
    std::vector<Expr> sums;
    for (const VariableId accumulator : accumulators[i]) sums.push_back(b.read(accumulator));
    states[i / strips.size].store_slots(at, strips.start + i % strips.size, sums);
  }
}

void step_sequences(TaskAccess& access, const Target& target, const RecurrenceAccess& any,
                    const Expr& group, const Tile& sequences) {
  KernelBuilder& b = access.builder();
  const Recurrence& recurrence = *access.task().anchor()->as<Recurrence>();
  const RecurrenceSizes sizes(access.task());
  std::vector<RecurrenceAccess> states;
  for (int64_t i = 0; i < sequences.size; ++i) {
    states.push_back(any.of_sequence(sequences.start + i));
    b.loops("first", {sizes.slots, any.strips()}, [&](const Coordinates& at) {
      copy_first_state(access, {group, sequences.start + i, at[0], any.units_of(at[1])});
    });
  }
  b.barrier();
  b.loop("step", sizes.steps, [&](const Expr& step) {
    for (size_t phase = 0; phase < recurrence.phases.size(); ++phase) {
      const Progress at(recurrence, step, phase);
      const int64_t together =
          target.gpu ? 1 : ceil_div(kAccumulatorsInFlight, at.phase.products * sequences.size);
      for_tiles_then_tail(b, "strips", any.strips(), together, [&](const Tile& strips) {
        compute_strips(b, states, at, strips, sizes.units);
      });
      b.barrier();
    }
  });
}

LoweredTask lower_in_one_block(const Task& task, const Target& target) {
  const RecurrenceSizes sizes(task);
  const int64_t width = strip_width(task, target);
  const int64_t together = sequences_in_block(sizes, target);
  KernelBuilder b;
  TaskAccess access(b, task);
  const std::optional<Tiling> tiles =
      together > 1 ? std::optional(Tiling(sizes.lines[1], together)) : std::nullopt;
  const Coordinates line =
      b.parallel({sizes.lines[0], tiles ? tiles->count() : sizes.lines[1]}, target.gpu ? width : 1);
  const RecurrenceAccess state(access, line, width,
                               target.gpu ? b.thread_index() : ramp(0, static_cast<int>(width)));
  const auto step = [&](const Tile& sequences) {
    step_sequences(access, target, state, line[0], sequences);
  };
  if (tiles) {
    tiles->with_tile(b, line[1], step);
  } else {
    step({line[1], line[1], 1});
  }
  return {{access.finish()}};
}

}  // namespace

KernelTemplate recurrence() {
  KernelTemplate result = fixed_template("recurrence", has_anchor<Recurrence>, lower_in_one_block);
  // On a GPU the kernel is counted, as those of `gpu_stepped_recurrence` are, which compete with
  // it.
  result.candidates = [roughly = result.candidates](const Task& task, const Target& target,
                                                    int threads) {
    std::vector<Candidate> one = roughly(task, target, threads);
    if (!target.gpu) return one;
    return gpu::estimate_candidates(
        {{one.front()}}, target, {[&](const Config&) { return lower_in_one_block(task, target); }});
  };
  return result;
}

}  // namespace onnxc::irregular
