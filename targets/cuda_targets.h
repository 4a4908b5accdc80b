#pragma once

// The targets of NVIDIA's GPUs. A model is named after its compute capability and its
// multiprocessors alone, so that a name means one target with the GPU and without it.

#include <optional>
#include <string_view>

#include "ir/target.h"

namespace onnxc {

/// The target for a GPU of any generation from sm_52 on; 0 `cores` means those of the preset. Its
/// model is `sm_75`, or `sm_75x68` if its cores are not the preset's, so that different GPUs never
/// share tuning records. A generation without a preset gets the code of the one before.
std::optional<Target> cuda_target(int compute_capability, int cores);

/// From such a model's name, if there are GPUs of its compute capability.
std::optional<Target> find_cuda_model(std::string_view model);

/// The compute capability that a model's name gives, or 0. That of its code may be older.
int named_capability(const Target& target);

}  // namespace onnxc
