#include "backends/math/expansions.h"
#include "backends/math/float_parts.h"

namespace onnxc {

std::optional<Expr> expand_wide_integer_cast(const Expr& expr) {
  using enum ElementType;
  if (!expr.is(Op::Cast) || expr.element() != Int64 || expr.operand(0).element() != Float32)
    return std::nullopt;
  // A float of 2^30 or more is its leading bits, which an Int32 holds, times a power of two.
  constexpr int kExponentOfLimit = 127 + 30;
  const Expr& x = expr.operand(0);
  const Expr shift = clamp(exponent_field(x) - kExponentOfLimit, 0, 32);
  const Expr leading = cast(bitcast(bits_of(x) - (shift << 23), Float32), Int32);
  const Expr whole = cast(select(is_nan(x), 0, leading), Int64) << cast(shift, Int64);
  // From 2^63 on, `leading` has saturated, and the positive limit still lacks its lower half.
  return whole | cast(bitcast(select(x >= 0x1p63, literal(Int32, -1), 0), UInt32), Int64);
}

}  // namespace onnxc
