// The stages of a task, not fused after all: each is launched as if it were a task of its own, and
// their results pass through the task's scratch memory.
//
//     input -> [ stage 0 ] -> scratch -> [ stage 1 ] -> output

#include <array>
#include <map>

#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/templates.h"
#include "ir/match.h"

namespace onnxc::cpu {
namespace {

class SeparateStages {
 public:
  struct Knobs {
    int64_t threads;  ///< For how many the stages' candidates are ranked.
    /// Which of its candidates the heaviest stage takes, from 0 for the best estimate. The others
    /// take the best that does not enlarge their weights.
    int64_t choice;
  };
  static constexpr std::array<Knob<Knobs>, 2> kKnobs{
      {{&Knobs::threads, {"threads", 1, 1024}}, {&Knobs::choice, {"choice", 0, kNoLimit}}}};

  /// Maps and reductions always gain by being fused, so they are left with nothing to tune.
  static bool accepts(const Task& task) {
    return !task.stages.empty() && std::ranges::any_of(task.body.nodes, [](const Node& node) {
      return !node.is<Map>() && !node.is<Reduce>();
    });
  }

  SeparateStages(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        stages_(task.split()),
        heaviest_(std::ranges::max_element(stages_, {}, &Task::flops) - stages_.begin()) {}

  std::vector<Knobs> candidates(int threads) const {
    constexpr int64_t kChoices = 3;
    const int64_t planned = std::min<int64_t>(threads, kKnobs[0].limits.max);
    const std::vector<Candidate>& ranking = ranked(planned)[heaviest_];
    std::vector<Knobs> all{{planned, first_of_same_size(ranking)}};
    for (int64_t choice = 0; choice < std::min(kChoices, std::ssize(ranking)); ++choice)
      all.push_back({planned, choice});
    return all;
  }

  double cycles(const Knobs& knobs, int threads) const {
    double cycles = 0;
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      cycles += chosen(knobs, stage).estimated_seconds * target_.gigahertz * 1e9;
      if (stage + 1 == stages_.size()) continue;
      // A result is written, which first fetches its lines, and read again.
      const double bytes = static_cast<double>(stages_[stage].result().stored_bytes()) / threads;
      cycles += cycles_to_reread(target_, bytes, 2 * bytes);
    }
    return cycles;
  }

  int64_t extra_weight_bytes(const Knobs& knobs) const {
    return chosen(knobs, heaviest_).extra_weight_bytes;
  }

  LoweredTask lower(const Knobs& knobs) const {
    LoweredTask whole;
    std::map<ValueId, LaunchArgument> places{{stages_.back().output, OutputArgument{}}};
    for (size_t input = 0; input < task_.body.inputs.size(); ++input)
      places.emplace(task_.body.inputs[input].value, InputArgument{input, {}});
    for (const Task& stage : stages_)
      if (places.try_emplace(stage.output, ScratchArgument{whole.scratch_bytes}).second)
        whole.scratch_bytes += round_up(stage.result().stored_bytes(), kBufferAlignment);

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
              [&](const OutputArgument&) { return places.at(stage.output); },
              [&](const ScratchArgument& scratch) -> LaunchArgument {
                return ScratchArgument{own_scratch + scratch.offset};
              });
        whole.launches.push_back(std::move(launch));
      }
    }
    return whole;
  }

 private:
  static int64_t first_of_same_size(const std::vector<Candidate>& ranking) {
    return std::ranges::min_element(ranking, {}, &Candidate::extra_weight_bytes) - ranking.begin();
  }

  /// The candidates of each stage.
  const std::vector<std::vector<Candidate>>& ranked(int64_t threads) const {
    const auto [entry, is_new] = rankings_.try_emplace(threads);
    if (is_new)
      for (const Task& stage : stages_)
        entry->second.push_back(candidates_for(stage, target_, static_cast<int>(threads)));
    return entry->second;
  }

  const Candidate& chosen(const Knobs& knobs, size_t stage) const {
    const std::vector<Candidate>& ranking = ranked(knobs.threads)[stage];
    return ranking[stage == heaviest_ ? std::min(knobs.choice, std::ssize(ranking) - 1)
                                      : first_of_same_size(ranking)];
  }

  const Task& task_;
  const Target& target_;
  std::vector<Task> stages_;
  size_t heaviest_;
  mutable std::map<int64_t, std::vector<std::vector<Candidate>>> rankings_;
};

}  // namespace

KernelTemplate separate_stages() { return make_template<SeparateStages>("separate_stages", 1); }

}  // namespace onnxc::cpu
