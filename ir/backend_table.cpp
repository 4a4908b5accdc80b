#include "ir/backend_table.h"

#include <algorithm>

#include "support/error.h"
#include "support/quote.h"

namespace onnxc {
namespace {

constexpr BackendTraits kBackends[] = {
    {.backend = Backend::Cpu, .name = "cpu", .module_file = "module.so"},
    {.backend = Backend::Cuda,
     .name = "cuda",
     .module_file = "module.ptx",
     .is_gpu = true,
     .is_assembled_by_ptxas = true,
     .is_precompiled_on_device = true},
    {.backend = Backend::OpenCl,
     .name = "opencl",
     .module_file = "module.cl",
     .is_gpu = true,
     .driver_compiles_source = true,
     .compile_timeout_seconds = 60,
     .driver_describes_target = true,
     .driver_decides_half_arithmetic = true,
     .runs_oversized_kernels = true,
     .has_flat_launches = true,
     // OpenCL's full profile promises this much.
     .largest_arena_bytes = 128 << 20},
};

constexpr KindTraits kKinds[] = {
    {.name = "x86-64",
     .backend = Backend::Cpu,
     .isa = Isa::X86,
     .templates = TemplateFamily::Cpu,
     .has_int16_pair_dot = true},
    {.name = "aarch64",
     .backend = Backend::Cpu,
     .isa = Isa::Aarch64,
     .templates = TemplateFamily::Cpu},
    {.name = "armv7",
     .backend = Backend::Cpu,
     .isa = Isa::Armv7,
     .templates = TemplateFamily::Cpu,
     .has_32_bit_offsets = true},
    {.name = "cuda",
     .backend = Backend::Cuda,
     .isa = Isa::Ptx,
     .templates = TemplateFamily::Gpu,
     .has_32_bit_offsets = true},
    {.name = "opencl",
     .backend = Backend::OpenCl,
     .isa = Isa::OpenClC,
     .templates = TemplateFamily::Gpu,
     .has_32_bit_offsets = true},
    {.name = "mali",
     .backend = Backend::OpenCl,
     .isa = Isa::OpenClC,
     .templates = TemplateFamily::Mali,
     .has_32_bit_offsets = true,
     .has_several_drivers = true},
};

}  // namespace

const BackendTraits& traits_of(Backend backend) {
  return *std::ranges::find(kBackends, backend, &BackendTraits::backend);
}

const BackendTraits& backend_named(std::string_view name) {
  const BackendTraits* found = std::ranges::find(kBackends, name, &BackendTraits::name);
  if (found == std::end(kBackends))
    throw UserError("this onnxc has no back end {}; use the one that built the artifact",
                    quote(name));
  return *found;
}

const KindTraits& traits_of_kind(std::string_view kind) {
  const KindTraits* found = std::ranges::find(kKinds, kind, &KindTraits::name);
  check(found != std::end(kKinds), "a target is of a known kind");
  return *found;
}

}  // namespace onnxc
