#include "backends/module.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/llvm/module.h"
#include "backends/opencl/opencl_module.h"

namespace onnxc {
namespace {

using Kernels = std::vector<const Kernel*>;
using Listings = std::vector<Listing>;

struct Emitter {
  Backend backend;
  Module (*compile)(const Kernels&, const Target&, bool with_listings);
  Listings (*listings)(const Module&);
  ModuleNeeds (*needs)(const Module&, const Target&);
};

constexpr Emitter kEmitters[] = {
    {.backend = Backend::Cpu,
     .compile = compile_with_llvm,
     .listings =
         [](const Module& module) {
           return Listings{{"module.ll", module.llvm_ir}, {"module.s", module.assembly}};
         },
     .needs = [](const Module&,
                 const Target& target) { return ModuleNeeds{target.kind, target.features}; }},
    {.backend = Backend::Cuda,
     .compile = compile_with_llvm,
     .listings =
         [](const Module& module) {
           return Listings{{"module.ll", module.llvm_ir}, {"module.ptx", module.assembly}};
         },
     .needs =
         [](const Module&, const Target& target) {
           return ModuleNeeds{fmt::format("sm_{}", target.gpu->compute_capability)};
         }},
    {.backend = Backend::OpenCl,
     .compile = [](const Kernels& kernels, const Target& target,
                   bool) { return opencl::write_module(kernels, target); },
     .listings =
         [](const Module& module) {
           return Listings{{"module.cl", {module.bytes.begin(), module.bytes.end()}}};
         },
     .needs = [](const Module& module,
                 const Target&) { return ModuleNeeds{"opencl-1.1", module.extensions}; }},
};

const Emitter& emitter_of(const Target& target) {
  return *std::ranges::find(kEmitters, target.backend(), &Emitter::backend);
}

}  // namespace

Module compile_module(const Kernels& kernels, const Target& target, bool with_listings) {
  return emitter_of(target).compile(kernels, target, with_listings);
}

Listings listings_of(const Module& module, const Target& target) {
  return emitter_of(target).listings(module);
}

ModuleNeeds needs_of(const Module& module, const Target& target) {
  return emitter_of(target).needs(module, target);
}

}  // namespace onnxc
