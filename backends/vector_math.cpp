#include "backends/vector_math.h"

#include <initializer_list>
#include <limits>
#include <numbers>

#include "ir/error.h"

namespace onnxc {
namespace {

using enum ElementType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

/// `coefficients` go from the constant term up. Those below are minimax fits, unless said
/// otherwise.
Expr polynomial(const Expr& x, std::initializer_list<double> coefficients) {
  auto coefficient = std::rbegin(coefficients);
  Expr sum = literal(Float32, *coefficient);
  while (++coefficient != std::rend(coefficients)) sum = mul_add(sum, x, *coefficient);
  return sum;
}

Expr with_sign_of(const Expr& magnitude, const Expr& x) {
  const ElementType bits = x.element() == Float32 ? Int32 : Int64;
  return bitcast(bitcast(magnitude, bits) | (bitcast(x, bits) & literal(bits, lowest(bits))),
                 x.element());
}

Expr power_of_two(const Expr& exponent) {
  return bitcast((exponent + kExponentBias) << kMantissaBits, Float32);
}

/// e^x = 2^n e^r, with |r| <= ln(2) / 2.
Expr expand_exp(const Expr& unbounded) {
  // Beyond these the result is 0 or infinity anyway.
  const Expr x = clamp(unbounded, -104.0, 89.0);
  // Adding this rounds to an integer, which then stands in the low bits.
  const Expr rounder = literal(Float32, 0x1.8p23);
  const Expr shifted = mul_add(x, std::numbers::log2e, rounder);
  const Expr n = shifted - rounder;
  const Expr r = mul_add(n, -kLn2Low, mul_add(n, -kLn2High, x));
  const Expr e_to_r =
      polynomial(r, {1, 1, 0.5, 0.166665182, 0.041666204, 0.00836896329, 0.00139506153});
  // In two steps, since 2^n itself may be no normal float.
  const Expr exponent = bitcast(shifted, Int32) - bitcast(rounder, Int32);
  const Expr half = exponent >> 1;
  return e_to_r * power_of_two(half) * power_of_two(exponent - half);
}

/// log x = e ln 2 + 2 atanh((m - 1) / (m + 1)), with m between sqrt(1/2) and sqrt(2).
Expr expand_log(const Expr& x) {
  const Expr is_subnormal = x < std::numeric_limits<float>::min();
  const Expr bits = bitcast(select(is_subnormal, x * 0x1p23, x), Int32);
  const Expr exponent =
      (bits - bitcast(literal(Float32, std::numbers::sqrt2 / 2), Int32)) >> kMantissaBits;
  const Expr m = bitcast(bits - (exponent << kMantissaBits), Float32);
  const Expr e = cast(select(is_subnormal, exponent - kMantissaBits, exponent), Float32);

  // With f = m - 1, which is exact, 2s = f - s f; so the leading term carries no rounding error.
  const Expr f = m - 1;
  const Expr s = f / (m + 1);
  const Expr series = s * s * polynomial(s * s, {2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9});  // Taylor's.
  const Expr finite = mul_add(e, kLn2High, mul_add(e, kLn2Low, mul_add(s, series - f, f)));
  const Expr positive = select(x < kInfinity, finite, x);
  return select(x > 0, positive, select(equal(x, 0), literal(Float32, -kInfinity), kNaN));
}

Expr expand_tanh(const Expr& x) {
  const Expr a = abs(x);
  const Expr square = x * x;
  const Expr near_zero = mul_add(
      a * square,
      polynomial(square, {-0.333332851, 0.133315152, -0.0537451466, 0.020655224, -0.00572163538}),
      a);
  return with_sign_of(select(a < 0.625, near_zero, 1 - 2 / (expand_exp(a + a) + 1)), x);
}

Expr expand_erf(const Expr& x) {
  const Expr a = min(abs(x), 4);  // erf(4) rounds to 1.
  const Expr near_zero =
      a * polynomial(a * a, {1.12837917, -0.376126271, 0.112836002, -0.0268544447, 0.00518953549,
                             -0.000802084244, 7.88912296e-05});
  const Expr log_of_rest = polynomial(a, {-0.0005703934, -1.12613237, -0.639782217, -0.101640074,
                                          0.0211134391, -0.00276059238, 0.000166680066});
  return with_sign_of(select(a < 1, near_zero, 1 - expand_exp(log_of_rest)), x);
}

Expr expand_pow(const Expr& x, const Expr& y) {
  const Expr is_one = equal(y, 0) | equal(x, 1) | (equal(x, -1) & !is_nan(y));
  const Expr magnitude = select(is_one, 1, expand_exp(y * expand_log(abs(x))));
  const Expr is_whole = equal(round(y), y);
  const Expr is_odd = is_whole & !equal(round(y * 0.5), y * 0.5);
  const Expr has_no_real_value = (x < 0) & (x > -kInfinity) & !is_whole;
  return select(has_no_real_value, kNaN, select(is_odd, with_sign_of(magnitude, x), magnitude));
}

}  // namespace

std::optional<Expr> expand_math(Op op, const std::vector<Expr>& operands) {
  if (op != Op::Exp && op != Op::Log && op != Op::Tanh && op != Op::Erf && op != Op::Pow)
    return std::nullopt;
  if (operands[0].element() != Float32)
    throw UserError(
        "exp, log, tanh, erf and pow are compiled only for float32, and this is float64; export "
        "the model in float32");
  switch (op) {
    case Op::Exp: return expand_exp(operands[0]);
    case Op::Log: return expand_log(operands[0]);
    case Op::Tanh: return expand_tanh(operands[0]);
    case Op::Erf: return expand_erf(operands[0]);
    default: return expand_pow(operands[0], operands[1]);
  }
}

Expr round_by_addition(const Expr& x) {
  // From here on every value is an integer, so the sum has no room for a fraction.
  const double whole = x.element() == Float32 ? 0x1p23 : 0x1p52;
  return select(abs(x) < whole, with_sign_of(abs(x) + whole - whole, x), x);
}

}  // namespace onnxc
