#include "backends/math/expansions.h"

namespace onnxc {
namespace {

using enum ElementType;

constexpr int kDroppedBits = 23 - 10;
/// This is the difference of the Float32 and Float16 exponent biases, as a Float32 exponent field.
constexpr int32_t kRebias = (127 - 15) << 23;

Expr half_to_float(const Expr& half) {
  const Expr bits = cast(bitcast(half, UInt16), Int32);
  const Expr magnitude = bits & 0x7FFF;
  // Rebiasing twice keeps the all-ones exponent of infinity and NaN all ones.
  const Expr rebiased = (magnitude << kDroppedBits) + kRebias;
  const Expr large = select(magnitude < 0x7C00, rebiased, rebiased + kRebias);
  const Expr subnormal = bitcast(cast(magnitude, Float32) * 0x1p-24, Int32);
  return bitcast(select(magnitude < 0x400, subnormal, large) | ((bits ^ magnitude) << 16), Float32);
}

Expr float_to_half(const Expr& x) {
  const Expr bits = bitcast(x, Int32);
  const Expr magnitude = bits & INT32_MAX;
  const Expr is_odd = (magnitude >> kDroppedBits) & 1;
  const Expr normal = (magnitude - kRebias + 0xFFF + is_odd) >> kDroppedBits;
  // The last bit of 0.5f equals the smallest Float16, so adding 0.5 rounds to a multiple of that.
  const Expr subnormal = bitcast(abs(x) + 0.5, Int32) - 0x3F000000;
  const Expr number = select(abs(x) < 0x1p-14, subnormal, min(normal, 0x7C00));
  const Expr sign = (bits >> 16) & 0x8000;
  return bitcast(cast(select(is_nan(x), 0x7E00, number) | sign, UInt16), Float16);
}

}  // namespace

std::optional<Expr> expand_half_cast(const Expr& expr) {
  if (!expr.is(Op::Cast)) return std::nullopt;
  if (expr.element() == Float16) return float_to_half(expr.operand(0));
  if (expr.operand(0).element() == Float16) return half_to_float(expr.operand(0));
  return std::nullopt;
}

}  // namespace onnxc
