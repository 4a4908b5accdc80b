#pragma once

#include <string>
#include <vector>

namespace onnxc::runtime {

/// This runtime was built for this architecture, which is spelled as in artifacts.
#if defined(__x86_64__)
inline constexpr const char* kArchitecture = "x86-64";
#elif defined(__aarch64__)
inline constexpr const char* kArchitecture = "aarch64";
#elif defined(__arm__)
inline constexpr const char* kArchitecture = "armv7";
#else
#error "onnxc's runtime supports x86-64, aarch64 and armv7"
#endif

/// Returns the features that both the CPU and the operating system support, as LLVM spells them.
std::vector<std::string> cpu_features();

}  // namespace onnxc::runtime
