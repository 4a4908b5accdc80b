#include "passes/quantized/weight_limits.h"

namespace onnxc {

std::optional<WeightLimits> weight_limits(const Target& target) {
  if (target.isa() == Isa::X86 && target.byte_dot() == ByteDot::None) return WeightLimits{};
  return std::nullopt;
}

}  // namespace onnxc
