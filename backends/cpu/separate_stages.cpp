// The stages of a task, not fused after all: each is launched as if it were a task of its own, and
// their results pass through the task's scratch memory.
//
//     input -> [ stage 0 ] -> scratch -> [ stage 1 ] -> output
//
// This is the one template that goes back to backends/templates.h, for those of its stages.

#include <array>
#include <map>

#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/templates.h"
#include "ir/match.h"

namespace onnxc::cpu {
namespace {

/// Names a config by its template and knobs alone. Logs hold these, so it must never change: it is
/// the 32-bit FNV-1a hash of the config's text.
int64_t fingerprint(const Config& config) {
  uint32_t hash = 0x811C9DC5;
  for (const unsigned char letter : to_string(config)) hash = (hash ^ letter) * 0x01000193;
  return hash;
}

/// Whether a product's result dwarfs the task's own tensors, as the scores of a long attention do.
bool has_huge_product(const Task& task) {
  constexpr int64_t kAlwaysAffordableBytes = 32 << 20;
  constexpr int64_t kMostGrowth = 4;
  int64_t own_bytes = task.result().stored_bytes();
  for (const Port& input : task.body.inputs) own_bytes += task.body.type(input.value).bytes();
  return std::ranges::any_of(task.body.nodes, [&](const Node& node) {
    return node.is<MatMul>() && task.body.type(node.output()).bytes() >
                                    std::max(kAlwaysAffordableBytes, kMostGrowth * own_bytes);
  });
}

class SeparateStages {
 public:
  struct Knobs {
    /// For how many threads the stages' candidates are made and ranked.
    int64_t threads;
    /// The `fingerprint` of the heaviest stage's config. The other stages, and that one if it has
    /// no such candidate, take the best estimate that does not enlarge their weights.
    int64_t main_config;
  };
  static constexpr std::array<Knob<Knobs>, 2> kKnobs{
      {{&Knobs::threads, {"threads", 1, 1024}},
       {&Knobs::main_config, {"main_config", 0, UINT32_MAX}}}};

  /// Maps and reductions always gain by being fused, so they are left with nothing to tune.
  static bool accepts(const Task& task) {
    return !task.stages.empty() && !has_huge_product(task) &&
           std::ranges::any_of(task.body.nodes, [](const Node& node) {
             return !node.is<Map>() && !node.is<Reduce>();
           });
  }

  SeparateStages(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        stages_(task.split()),
        heaviest_(std::ranges::max_element(stages_, {}, &Task::flops) - stages_.begin()) {}

  std::vector<Knobs> candidates(int threads) const {
    constexpr size_t kBestEstimates = 3;
    Knobs knobs{std::min<int64_t>(threads, kKnobs[0].limits.max), 0};
    const std::vector<Candidate>& ranking = ranked(knobs)[heaviest_];
    std::vector<Knobs> all;
    const size_t of_same_size = first_of_same_size(ranking);
    for (size_t place = 0; place < ranking.size(); ++place) {
      if (place >= kBestEstimates && place != of_same_size) continue;
      knobs.main_config = fingerprint(ranking[place].config);
      all.push_back(knobs);
    }
    return all;
  }

  double cycles(const Knobs& knobs, int threads) const {
    // Among equal estimates the ranking decides, and not the fingerprint.
    double cycles = 1e-3 * static_cast<double>(place_of_chosen(knobs, heaviest_));
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      cycles += chosen(knobs, stage).estimated_seconds * target_.gigahertz * 1e9;
      if (stage + 1 == stages_.size()) continue;
      // A result is written, which first fetches its lines, and read again.
      const double bytes = static_cast<double>(stages_[stage].result().stored_bytes()) / threads;
      cycles += cycles_to_reread(target_, bytes, 2 * bytes);
      // Stages share out their work in different ways, and another core's cache is as far as
      // memory.
      cycles += bytes * (threads - 1) / threads / kMemoryBandwidth;
    }
    return cycles;
  }

  int64_t extra_weight_bytes(const Knobs& knobs) const {
    return chosen(knobs, heaviest_).extra_weight_bytes;
  }

  LoweredTask lower(const Knobs& knobs) const {
    LoweredTask whole;
    std::map<ValueId, LaunchArgument> places{{stages_.back().output(), OutputArgument{}}};
    for (size_t input = 0; input < task_.body.inputs.size(); ++input)
      places.emplace(task_.body.inputs[input].value, InputArgument{input, {}});
    for (size_t stage = 0; const Extent& result : place_results()) {
      places.emplace(stages_[stage++].output(), ScratchArgument{result.begin});
      whole.scratch_bytes = std::max(whole.scratch_bytes, result.end);
    }

    const int64_t own_scratch = whole.scratch_bytes;
    for (size_t number = 0; number < stages_.size(); ++number) {
      const Task& stage = stages_[number];
      LoweredTask lowered = onnxc::lower(stage, target_, chosen(knobs, number).config, "stage");
      whole.scratch_bytes = std::max(whole.scratch_bytes, own_scratch + lowered.scratch_bytes);
      for (KernelLaunch& launch : lowered.launches) {
        for (LaunchArgument& argument : launch.arguments)
          argument = match(
              argument,
              [&](const InputArgument& input) {
                LaunchArgument place = places.at(stage.inputs[input.input]);
                if (input.pack) std::get<InputArgument>(place).pack = input.pack;
                return place;
              },
              [&](const OutputArgument&) { return places.at(stage.output()); },
              [&](const ScratchArgument& scratch) -> LaunchArgument {
                return ScratchArgument{own_scratch + scratch.offset};
              });
        whole.launches.push_back(std::move(launch));
      }
    }
    return whole;
  }

 private:
  struct Extent {
    int64_t begin;
    int64_t end;
  };

  /// The bytes of each stage's result but the last: the first that no live result has.
  std::vector<Extent> place_results() const {
    std::vector<Extent> placed;
    for (size_t stage = 0; stage + 1 < stages_.size(); ++stage) {
      std::vector<Extent> live;
      for (size_t earlier = 0; earlier < stage; ++earlier) {
        const auto reads_it = [&](const Task& reader) {
          return std::ranges::count(reader.inputs, stages_[earlier].output()) > 0;
        };
        if (std::ranges::any_of(std::span(stages_).subspan(stage), reads_it))
          live.push_back(placed[earlier]);
      }
      std::ranges::sort(live, {}, &Extent::begin);
      const int64_t bytes = round_up(stages_[stage].result().stored_bytes(), kBufferAlignment);
      int64_t begin = 0;
      for (const Extent& other : live)
        if (begin + bytes > other.begin) begin = other.end;
      placed.push_back({begin, begin + bytes});
    }
    return placed;
  }

  static size_t first_of_same_size(const std::vector<Candidate>& ranking) {
    return std::ranges::min_element(ranking, {}, &Candidate::extra_weight_bytes) - ranking.begin();
  }

  /// The candidates of each stage.
  const std::vector<std::vector<Candidate>>& ranked(const Knobs& knobs) const {
    const auto [entry, is_new] = rankings_.try_emplace(knobs.threads);
    if (is_new)
      for (const Task& stage : stages_)
        entry->second.push_back(candidates_for(stage, target_, static_cast<int>(knobs.threads)));
    return entry->second;
  }

  size_t place_of_chosen(const Knobs& knobs, size_t stage) const {
    const std::vector<Candidate>& ranking = ranked(knobs)[stage];
    for (size_t place = 0; stage == heaviest_ && place < ranking.size(); ++place)
      if (fingerprint(ranking[place].config) == knobs.main_config) return place;
    return first_of_same_size(ranking);
  }

  const Candidate& chosen(const Knobs& knobs, size_t stage) const {
    return ranked(knobs)[stage][place_of_chosen(knobs, stage)];
  }

  const Task& task_;
  const Target& target_;
  std::vector<Task> stages_;
  size_t heaviest_;
  mutable std::map<int64_t, std::vector<std::vector<Candidate>>> rankings_;  ///< By threads.
};

}  // namespace

KernelTemplate separate_stages() { return make_template<SeparateStages>("separate_stages", 1); }

}  // namespace onnxc::cpu
