#pragma once

// These functions make the targets of OpenCL devices. A Mali has two: `g610` under Arm's driver,
// and `g610-mesa` under Mesa's. Their compilers differ too much to share tuning records.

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
/// An OpenCL target may have these features. A module uses each only under `#ifdef`, so it also
/// runs on a driver without them.
inline constexpr std::array kOpenClFeatures{kHalfExtension, kKhronosDotExtension, kArmDotExtension};

/// A target depends on these parts of an OpenCL device's description.
struct OpenClDevice {
  std::string name;
  std::string platform;
  bool is_gpu = true;
  int compute_units = 1;
  int64_t largest_work_group = 256;
  int64_t local_bytes = 32 << 10;
  bool has_local_memory = true;  ///< Local memory is dedicated, and not a part of global memory.
  std::vector<std::string> extensions;
};

/// Returns the target of `kind`, "opencl" or "mali", for a device, with the device's limits and
/// extensions. A known Mali gets its preset's name under "mali": `t860`, `t860x2` if its cores are
/// not the preset's, and `t860x2-mesa` under Mesa. Any other model is named after the device and
/// its cores, so that different devices never share tuning records.
Target opencl_target(std::string_view kind, const OpenClDevice& device);

/// Returns the target for a name such as `t860x2-mesa`, with the limits and extensions that its
/// driver usually has.
std::optional<Target> find_mali_model(std::string_view model);

/// Returns the name of the same Mali under Mesa, which may be the target's own name.
std::string name_under_mesa(const Target& mali);

/// Returns `target` with the extensions and limits that a driver decides taken from `other`.
Target with_driver_of(Target target, const Target& other);

/// Tells whether an OpenCL device of this name is a Mali or an Immortalis.
bool is_mali(std::string_view device_name);

}  // namespace onnxc
