#include "backends/opencl/opencl_module.h"

#include <algorithm>

#include "backends/opencl/kernel_writer.h"
#include "backends/opencl/prelude.h"
#include "support/parallel_for.h"

namespace onnxc::opencl {

Module write_module(const std::vector<const Kernel*>& kernels, const Target& target) {
  std::vector<KernelText> texts(kernels.size());
  parallel_for(kernels.size(),
               [&](size_t i) { texts[i] = write_kernel(*kernels[i], target.is_midgard()); });

  Module module;
  std::string program = common_prelude();
  const auto is_used = [&](ElementType type) {
    return std::ranges::any_of(texts,
                               [&](const KernelText& one) { return one.types.contains(type); });
  };
  if (is_used(ElementType::Float16)) program += half_prelude(target.computes_halves());
  if (is_used(ElementType::Int8) && target.byte_dot() != ByteDot::None) program += dot_prelude();
  if (target.subgroup_size() > 0) program += shuffle_prelude(target.subgroup_size());
  if (is_used(ElementType::Float64)) {
    module.extensions.emplace_back("cl_khr_fp64");
    program += "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n";
  }
  for (const KernelText& kernel : texts) program += "\n" + kernel.text;
  module.bytes.assign(program.begin(), program.end());
  return module;
}

}  // namespace onnxc::opencl
