#pragma once

// These functions make the targets of NVIDIA's GPUs. A model is named after its compute capability
// and its multiprocessors alone, so that a name means one target with the GPU and without it.

#include <optional>
#include <string_view>

#include "ir/target.h"

namespace onnxc {

/// Returns the target for a GPU of any generation from sm_52 on. If `cores` is 0, it has those of
/// the preset. Its model is `sm_75`, or `sm_75x68` if its cores are not the preset's, so that
/// different GPUs never share tuning records. A generation without a preset gets the code of the
/// one before.
std::optional<Target> cuda_target(int compute_capability, int cores);

/// Returns the target for a name such as `sm_75x68`, if GPUs of that compute capability exist.
std::optional<Target> find_cuda_model(std::string_view model);

/// Returns the compute capability in the model's name, or 0. The target's code may be for an older
/// one.
int named_capability(const Target& target);

}  // namespace onnxc
