#include "backends/opencl/half_prelude.h"

#include <fmt/format.h>

namespace onnxc::opencl {
namespace {

constexpr std::string_view kInHalves = R"(typedef half{0} Half{0};
#define from_bits{0} as_half{0}
#define to_bits{0} as_ushort{0}
#define to_half{0} convert_half{0}_rte
#define select_half{0}(no, yes, mask) select(no, yes, convert_short{0}(mask))
)";

// These two built-in functions need no extension.
constexpr std::string_view kInFloats = R"(typedef float{0} Half{0};
Half{0} from_bits{0}(ushort{0} bits) {{ return vload_half{0}(0, (const half*)&bits); }}
ushort{0} to_bits{0}(Half{0} x) {{ ushort{0} bits; vstore_half{0}_rte(x, 0, (half*)&bits); return bits; }}
#define to_half{0}(x) from_bits{0}(to_bits{0}(x))
#define select_half{0} select
)";

std::string for_each_length(std::string_view definitions) {
  std::string text;
  for (const char* length : {"", "2", "4", "8", "16"})
    text += fmt::format(fmt::runtime(definitions), length);
  return text;
}

}  // namespace

std::string half_prelude(bool with_arithmetic) {
  if (!with_arithmetic) return "\n" + for_each_length(kInFloats);
  return fmt::format(
      "\n#ifdef cl_khr_fp16\n#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n{}#else\n{}#endif\n",
      for_each_length(kInHalves), for_each_length(kInFloats));
}

}  // namespace onnxc::opencl
