#pragma once

#include <vector>

#include "backends/common/kernel_template.h"

namespace onnxc {

/// Returns the target's template of that name, or null if it has none.
const KernelTemplate* find_template(const Target& target, std::string_view name);

std::vector<std::string_view> template_names(const Target& target);

/// Returns the distinct configs that are worth trying, the best estimate first. The first is the
/// task's fallback, and a task that has no other has nothing to tune.
std::vector<Candidate> candidates_for(const Task& task, const Target& target, int threads);

/// Whether `config` names a template that accepts `task`, gives each knob a value within its
/// limits, and holds a valid config for each stage that needs one.
bool is_valid(const Config& config, const Task& task, const Target& target);

/// Builds and verifies the kernels, which are named `name`, or `name_0`, `name_1`... if several.
LoweredTask lower(const Task& task, const Target& target, const Config& config,
                  const std::string& name);

}  // namespace onnxc
