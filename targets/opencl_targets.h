#pragma once

// The targets of OpenCL devices. A Mali has two: `g610` under Arm's driver, and `g610-mesa` under
// Mesa's. Their compilers differ too much to share tuning records.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/target.h"

namespace onnxc {

inline constexpr const char* kHalfExtension = "cl_khr_fp16";
inline constexpr const char* kKhronosDotExtension = "cl_khr_integer_dot_product";
inline constexpr const char* kArmDotExtension = "cl_arm_integer_dot_product_int8";
/// The features that an OpenCL target may have. A module uses each only under `#ifdef`, so it also
/// runs on a driver without them.
inline constexpr std::array kOpenClFeatures{kHalfExtension, kKhronosDotExtension, kArmDotExtension};

/// What matters of an OpenCL device's description.
struct OpenClDevice {
  std::string name;
  std::string platform;
  bool is_gpu = true;
  int compute_units = 1;
  int64_t largest_work_group = 256;
  int64_t local_bytes = 32 << 10;
  bool has_local_memory = true;  ///< Of its own, rather than a part of global memory.
  std::vector<std::string> extensions;
};

/// The target of `kind`, "opencl" or "mali", for a device, with the device's limits and extensions.
/// A known Mali gets its preset's name under "mali": `t860`, `t860x2` if its cores are not the
/// preset's, and `t860x2-mesa` under Mesa. Any other model is named after the device and its cores,
/// so that different devices never share tuning records.
Target opencl_target(std::string_view kind, const OpenClDevice& device);

/// From such a name of a known Mali, with the limits and extensions that its driver usually has.
std::optional<Target> find_mali_model(std::string_view model);

/// The target's name for the same Mali under Mesa, which may be its own.
std::string name_under_mesa(const Target& mali);

/// `target` with the fields that a driver decides taken from `other`.
Target with_driver_of(Target target, const Target& other);

/// Whether an OpenCL device of this name is a Mali or an Immortalis.
bool is_mali(std::string_view device_name);

}  // namespace onnxc
