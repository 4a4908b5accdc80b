#pragma once

// Templates for GPUs whose local memory is ordinary cached memory, as Mali's is. None of Mali's own
// has a barrier in a loop, and all their arithmetic is on vectors, since a Midgard does not
// vectorise by itself. Each is defined in the file of its name, unless a comment here says
// otherwise.

#include "backends/gpu/gpu_templates.h"

namespace onnxc::mali {

KernelTemplate spatial_conv();
KernelTemplate implicit_gemm_conv();  ///< See register_gemm.h.
KernelTemplate matmul();              ///< See register_gemm.h.
KernelTemplate winograd_conv();
KernelTemplate depthwise_conv();
KernelTemplate pointwise_depthwise();
KernelTemplate prologue_conv();          ///< See register_gemm.cpp.
KernelTemplate prologue_spatial_conv();  ///< See spatial_conv.cpp.

inline std::vector<KernelTemplate> own_templates() {
  return {spatial_conv(),   implicit_gemm_conv(),  matmul(),        winograd_conv(),
          depthwise_conv(), pointwise_depthwise(), prologue_conv(), prologue_spatial_conv()};
}

/// A Mali also takes the general GPU templates that stage no tiles in shared memory.
inline TemplateSet templates() {
  TemplateSet set{own_templates(), gpu::generic()};
  set.special.insert(
      set.special.begin(),
      {gpu::direct_conv(), gpu::channelwise(), gpu::row_reduction(), gpu::split_reduction(),
       gpu::squeeze_excite(), gpu::prologue_direct_conv(), gpu::fused_rows(), gpu::attention()});
  return set;
}

}  // namespace onnxc::mali
