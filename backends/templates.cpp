#include "backends/templates.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "backends/cpu/cpu_templates.h"
#include "ir/verifier.h"

namespace onnxc {
namespace {

const std::vector<KernelTemplate>& special_templates() {
  static const std::vector<KernelTemplate> all{
      cpu::pointwise_conv(), cpu::direct_conv(), cpu::planar_conv(),
      cpu::depthwise_conv(), cpu::pool(),        cpu::matmul(),
  };
  return all;
}

/// Takes the tasks that no other template does.
const KernelTemplate& generic_template() {
  static const KernelTemplate generic = cpu::generic();
  return generic;
}

}  // namespace

std::string to_string(const Config& config) {
  std::vector<std::string> knobs;
  knobs.reserve(config.knobs.size());
  for (const auto& [name, value] : config.knobs) knobs.push_back(fmt::format("{}={}", name, value));
  return fmt::format("{}({})", config.template_name, fmt::join(knobs, ", "));
}

std::vector<const KernelTemplate*> templates_for(const Task& task) {
  std::vector<const KernelTemplate*> found;
  for (const KernelTemplate& special : special_templates())
    if (special.accepts(task)) found.push_back(&special);
  if (found.empty()) found.push_back(&generic_template());
  return found;
}

const KernelTemplate* find_template(std::string_view name) {
  const auto found = std::ranges::find(special_templates(), name, &KernelTemplate::name);
  if (found != special_templates().end()) return &*found;
  return name == generic_template().name ? &generic_template() : nullptr;
}

std::vector<Candidate> candidates_for(const Task& task, const Target& target, int threads) {
  std::vector<Candidate> candidates;
  std::set<Config> seen;
  for (const KernelTemplate* family : templates_for(task))
    for (Candidate& candidate : family->candidates(task, target, threads))
      if (seen.insert(candidate.config).second) candidates.push_back(std::move(candidate));
  check(!candidates.empty(), "every task has a candidate");
  std::ranges::sort(candidates, {}, [](const Candidate& one) {
    return std::tie(one.estimated_seconds, one.config);
  });
  return candidates;
}

bool is_valid(const Config& config, const Task& task) {
  const KernelTemplate* family = find_template(config.template_name);
  if (family == nullptr || !family->accepts(task) || config.knobs.size() != family->knobs.size())
    return false;
  return std::ranges::all_of(family->knobs, [&](const KnobLimits& limits) {
    const auto knob = config.knobs.find(std::string(limits.name));
    return knob != config.knobs.end() && limits.min <= knob->second && knob->second <= limits.max;
  });
}

LoweredTask lower(const Task& task, const Target& target, const Config& config,
                  const std::string& name) {
  check(is_valid(config, task), "a config suits its task");
  LoweredTask lowered = find_template(config.template_name)->lower(task, target, config);
  for (size_t i = 0; i < lowered.launches.size(); ++i) {
    Kernel& kernel = lowered.launches[i].kernel;
    kernel.name = lowered.launches.size() == 1 ? name : fmt::format("{}_{}", name, i);
    verify(kernel);
  }
  return lowered;
}

}  // namespace onnxc
