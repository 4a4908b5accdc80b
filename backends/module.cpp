#include "backends/module.h"

#include "backends/llvm/module.h"
#include "backends/opencl/opencl_module.h"

namespace onnxc {

Module compile_module(const std::vector<const Kernel*>& kernels, const Target& target,
                      bool with_listings) {
  return target.backend() == Backend::OpenCl ? opencl::write_module(kernels, target)
                                             : compile_with_llvm(kernels, target, with_listings);
}

std::vector<Listing> listings_of(const Module& module, const Target& target) {
  if (target.backend() == Backend::OpenCl)
    return {{"module.cl", {module.bytes.begin(), module.bytes.end()}}};
  return {{"module.ll", module.llvm_ir}, {target.gpu ? "module.ptx" : "module.s", module.assembly}};
}

}  // namespace onnxc
