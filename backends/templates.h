#pragma once

#include <vector>

#include "backends/common/kernel_template.h"

namespace onnxc {

/// Null if there is none of that name.
const KernelTemplate* find_template(const Target& target, std::string_view name);

/// Of all templates that the target has.
std::vector<std::string_view> template_names(const Target& target);

/// The distinct configs worth trying, best estimate first. The first is the fallback, and a task
/// that has no other has nothing to tune.
std::vector<Candidate> candidates_for(const Task& task, const Target& target, int threads);

/// Whether `config` names a template for `task`, and gives it its knobs within their limits.
bool is_valid(const Config& config, const Task& task, const Target& target);

/// Builds and verifies the kernels, which are named `name`, or `name_0`, `name_1`... if several.
LoweredTask lower(const Task& task, const Target& target, const Config& config,
                  const std::string& name);

}  // namespace onnxc
