#include "backends/common/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

namespace onnxc {

bool Config::operator==(const Config&) const = default;

/// Clang cannot default this ordering, because a Config contains a vector of Configs.
std::strong_ordering Config::operator<=>(const Config& other) const {
  const auto order = std::tie(template_name, knobs) <=> std::tie(other.template_name, other.knobs);
  if (order != 0) return order;
  return std::lexicographical_compare_three_way(stages.begin(), stages.end(), other.stages.begin(),
                                                other.stages.end());
}

std::string to_string(const Config& config) {
  std::vector<std::string> parts;
  parts.reserve(config.knobs.size() + config.stages.size());
  for (const auto& [name, value] : config.knobs) parts.push_back(fmt::format("{}={}", name, value));
  for (const Config& stage : config.stages) parts.push_back(to_string(stage));
  return fmt::format("{}({})", config.template_name, fmt::join(parts, ", "));
}

std::map<std::string, int64_t> flat_knobs(const Config& config) {
  std::map<std::string, int64_t> knobs = config.knobs;
  for (size_t index = 0; index < config.stages.size(); ++index) {
    const Config& stage = config.stages[index];
    for (const auto& [name, value] : flat_knobs(stage))
      knobs.emplace(fmt::format("{}.{}.{}", index, stage.template_name, name), value);
  }
  return knobs;
}

}  // namespace onnxc
