#pragma once

namespace onnxc::runtime {

inline constexpr const char* kVersion = "0.1.0";

}  // namespace onnxc::runtime
