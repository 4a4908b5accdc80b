#pragma once

// Two tables describe the back ends and the kinds of target. Code asks them for the fact that it
// depends on, and never for a name. backends/module.cpp adds each back end's emitter, and
// backends/templates.cpp its templates.

#include <cstdint>
#include <string_view>

namespace onnxc {

/// A back end is a form of module together with the runtime's driver that runs it.
enum class Backend { Cpu, Cuda, OpenCl };

struct BackendTraits {
  Backend backend;
  /// Artifacts and `onnxc doctor` call the back end by this name.
  std::string_view name;
  /// An artifact stores the module as a member of this name.
  std::string_view module_file;
  bool is_gpu = false;

  /// The device's driver compiles source text, at the load or as late as a kernel's first launch.
  /// It builds one large program sooner than many small ones, and reports nothing about kernels.
  bool driver_compiles_source = false;
  /// A slow board's driver can compile one task's kernels in this time.
  double compile_timeout_seconds = 30;
  /// NVIDIA's ptxas can tell how many registers the module's kernels use.
  bool is_assembled_by_ptxas = false;
  /// `deploy` has the device compile the module, and stores the machine code beside the artifact.
  bool is_precompiled_on_device = false;
  /// A target's limits and extensions are whatever the device's driver reports, so devices without
  /// a preset are targets too.
  bool driver_describes_target = false;
  /// Only the driver knows whether it has float16 arithmetic, so a kernel that uses it must also
  /// hold a way in float32.
  bool driver_decides_half_arithmetic = false;
  /// A kernel that seems to need more registers or threads than the target has may still run,
  /// because the driver spills, and because we can only guess at the device's limits.
  bool runs_oversized_kernels = false;

  /// A launch has one dimension, and the kernel computes its three coordinates from that.
  bool has_flat_launches = false;
  /// Every device of the back end can allocate a buffer of this size.
  int64_t largest_arena_bytes = INT64_MAX;
};

const BackendTraits& traits_of(Backend backend);

/// Returns the back end that an artifact names. Throws UserError if there is none of that name.
const BackendTraits& backend_named(std::string_view name);

/// An emitter spells a kernel in one of these instruction sets or languages.
enum class Isa { X86, Aarch64, Armv7, Ptx, OpenClC };

/// Each family is a list of kernel templates for one sort of hardware.
enum class TemplateFamily {
  Cpu,
  Gpu,         ///< These templates stage their tiles in shared memory.
  Mali,        ///< These templates keep their tiles in registers.
  GpuAndMali,  ///< An unknown GPU without shared memory gets both, and trials tell which is faster.
};

/// A tensor has at most this many elements on a target that `has_32_bit_offsets`.
constexpr int64_t kMostElementsIn32Bits = int64_t{1} << 30;

/// A kind is the part of a target's name before the colon.
struct KindTraits {
  std::string_view name;
  Backend backend;
  Isa isa;
  TemplateFamily templates;
  /// Kernels compute element offsets in 32 bits, which limits the size of a tensor.
  bool has_32_bit_offsets = false;
  /// One instruction multiplies pairs of Int16 and adds each pair into an Int32, as pmaddwd does.
  bool has_int16_pair_dot = false;
  /// A GPU of this kind may run under Arm's driver or Mesa's. The driver decides the target's
  /// limits and extensions, and an untuned artifact must do well under both.
  bool has_several_drivers = false;
};

/// `kind` must be the kind of some preset.
const KindTraits& traits_of_kind(std::string_view kind);

}  // namespace onnxc
