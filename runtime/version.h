#pragma once

namespace onnxc::runtime {

inline constexpr const char* kVersion = "0.2.0";

}  // namespace onnxc::runtime
