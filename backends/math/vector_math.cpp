// Literal coefficients in this file are fitted; computed ones come from Taylor series.

#include "backends/math/vector_math.h"

#include <cmath>
#include <numbers>

#include "backends/math/float_parts.h"
#include "backends/math/trigonometry.h"

namespace onnxc {
namespace {

/// Splits ln 2 in two. The first part has so few bits that its product with an exponent is exact.
std::pair<double, double> ln2_parts(const Expr& x) {
  if (is_single(x)) return {0.693359375, std::numbers::ln2 - 0.693359375};
  return {0x1.62e42feep-1, 1.9082149292705878e-10};
}

/// Returns r = x - n ln 2, so that e^x = 2^n e^r with |r| <= ln(2) / 2.
Expr rest_of_exponent(const Expr& x, const Expr& n) {
  const auto [ln2_high, ln2_low] = ln2_parts(x);
  return mul_add(n, -ln2_low, mul_add(n, -ln2_high, x));
}

Expr expand_exp(const Expr& unbounded) {
  // Outside these bounds e^x is 0 or infinity anyway.
  const Expr x = is_single(unbounded) ? clamp(unbounded, -104, 89) : clamp(unbounded, -746, 710);
  // The low bits of the sum are n = round(x / ln 2), plus the exponent's bias twice.
  const FloatFormat format = format_of(x);
  const double rounder = std::ldexp(1.5, format.mantissa_bits) + 2 * format.exponent_bias;
  const Expr shifted = mul_add(x, std::numbers::log2e, rounder);
  const Expr r = rest_of_exponent(x, shifted - rounder);
  const Expr e_to_r =
      is_single(x)
          ? polynomial(r, {1, 1, 0.5, 0.166665182, 0.041666204, 0.00836896329, 0.00139506153})
          : series(r, 14, [](int k) { return 1 / factorial(k); });
  // The scaling takes two steps, since 2^n itself may not be a normal float. Each has half of n.
  const int64_t exponent_mask = int64_t{2 * format.exponent_bias + 1} << format.mantissa_bits;
  const Expr first = (bits_of(shifted) << (format.mantissa_bits - 1)) &
                     literal(format.bits, Scalar::from_integer(exponent_mask));
  const Expr second = (bits_of(shifted) << format.mantissa_bits) - first;
  return e_to_r * bitcast(first, x.element()) * bitcast(second, x.element());
}

/// Adding this to a float32 n leaves in the low bits the biased exponent of 2^round(n).
constexpr double kRounder = 0x1.8p23 + 127;

/// Computes e^r in float32, for |r| <= ln(2) / 2.
Expr exp_near_zero(const Expr& r) {
  return polynomial(r, {1, 0.999999707, 0.499991492, 0.166676365, 0.0418979716, 0.00829030935});
}

/// A Decay is e^-x as `scale * e^-rest`, for a float32 x from -89 to 87. That takes half the
/// instructions of `expand_exp`. The scale overflows slightly early, below -88.4.
struct Decay {
  static Decay of(const Expr& x) {
    const Expr shifted = mul_add(x, -std::numbers::log2e, kRounder);
    return {bitcast(bits_of(shifted) << 23, x.element()), rest_of_exponent(x, kRounder - shifted)};
  }

  /// Returns the e for which e^-rest = (e - rest) / (e + rest). A function that divides anyway gets
  /// this quotient for nothing, and it needs fewer terms than a polynomial does.
  Expr even_part() const { return polynomial(rest * rest, {2, 0.16666617, -0.00276589}); }

  Expr scale;
  Expr rest;
};

/// Computes 1 / (1 + e^-x) in float32.
Expr single_sigmoid(const Expr& x) {
  const Decay decay = Decay::of(clamp(x, -89, 87));
  const Expr above = decay.even_part() + decay.rest;
  return above / mul_add(decay.even_part() - decay.rest, decay.scale, above);
}

/// This uses log x = e ln 2 + 2 atanh((m - 1) / (m + 1)), with m between sqrt(1/2) and sqrt(2).
Expr expand_log(const Expr& x) {
  const ElementType type = x.element();
  const int mantissa_bits = format_of(x).mantissa_bits;
  const Expr is_subnormal = x < std::ldexp(1.0, 1 - format_of(x).exponent_bias);
  const Expr bits = bits_of(select(is_subnormal, x * std::ldexp(1.0, mantissa_bits), x));
  const Expr exponent = (bits - bits_of(literal(type, std::numbers::sqrt2 / 2))) >> mantissa_bits;
  const Expr m = bitcast(bits - (exponent << mantissa_bits), type);
  const Expr e = cast(
      cast(select(is_subnormal, exponent - mantissa_bits, exponent), ElementType::Int32), type);

  // With f = m - 1, which is exact, 2s = f - s f; so the leading term carries no rounding error.
  const Expr f = m - 1;
  const Expr s = f / (m + 1);
  const Expr tail =
      s * s * series(s * s, is_single(x) ? 4 : 10, [](int k) { return 2.0 / (2 * k + 3); });
  const auto [ln2_high, ln2_low] = ln2_parts(x);
  const Expr finite = mul_add(e, ln2_high, mul_add(e, ln2_low, mul_add(s, tail - f, f)));
  const Expr positive = select(x < kFloatInfinity, finite, x);
  return select(x > 0, positive, select(equal(x, 0), literal(type, -kFloatInfinity), kFloatNaN));
}

/// This uses tanh x = (1 - e^-2x) / (1 + e^-2x), grouped so that nothing cancels near zero.
Expr single_tanh(const Expr& x) {
  const Expr a = min(abs(x), 10);  // tanh(10) rounds to 1.
  const Decay decay = Decay::of(a + a);
  const Expr less = 1 - decay.scale;
  const Expr more = 1 + decay.scale;
  return with_sign_of(mul_add(decay.even_part(), less, decay.rest * more) /
                          mul_add(decay.even_part(), more, decay.rest * less),
                      x);
}

Expr double_tanh(const Expr& x) {
  const Expr a = abs(x);
  // (tanh x - x) / x^3 is the series of (sinh x - x cosh x) / x^3, divided by that of cosh x.
  const Expr tail = series(x * x, 8, [](int k) { return -(2 * k + 2) / factorial(2 * k + 3); }) /
                    series(x * x, 9, [](int k) { return 1 / factorial(2 * k); });
  const Expr near_zero = mul_add(a * (x * x), tail, a);
  return with_sign_of(select(a < 0.625, near_zero, 1 - 2 / (expand_exp(a + a) + 1)), x);
}

Expr single_erf(const Expr& x) {
  const Expr a = min(abs(x), 4);  // erf(4) rounds to 1.
  const Expr near_zero =
      a * polynomial(a * a, {1.12837917, -0.376126271, 0.112836002, -0.0268544447, 0.00518953549,
                             -0.000802084244, 7.88912296e-05});
  const Decay to_one = Decay::of(polynomial(a, {0.0005703934, 1.12613237, 0.639782217, 0.101640074,
                                                -0.0211134391, 0.00276059238, -0.000166680066}));
  return with_sign_of(
      select(a < 1, near_zero, mul_add(-exp_near_zero(-to_one.rest), to_one.scale, 1)), x);
}

Expr double_erf(const Expr& x) {
  const Expr a = min(abs(x), 6);  // erf(6) rounds to 1.
  const Expr near_zero = a * series(-(a * a), 18, [](int k) {
                           return 2 * std::numbers::inv_sqrtpi / (factorial(k) * (2 * k + 1));
                         });
  const Expr scaled_rest = polynomial(
      (a - 3) / (a + 3),
      {0.17900115118138907, -0.32623356004299003, 0.24560380171289325, -0.1501159365078385,
       0.07166583713850745, -0.02439249905225781, 0.004269138643318906, 0.0007077436205791401,
       -0.0005971019299440755, 4.523670628663236e-05, 6.436074396760298e-05,
       -1.2383892608514314e-05, -8.668536150153648e-06});
  return with_sign_of(select(a < 1, near_zero, 1 - scaled_rest * expand_exp(-(a * a))), x);
}

Expr expand_pow(const Expr& x, const Expr& y) {
  const Expr is_one = equal(y, 0) | equal(x, 1) | (equal(x, -1) & !is_nan(y));
  const Expr is_whole = equal(round(y), y);
  const Expr estimate = expand_exp(y * expand_log(abs(x)));
  // Rounding keeps 2^3 from falling just short of 8, which a Floor or a Cast would turn into 7.
  const Expr has_whole_value = is_whole & (y > 0) & equal(round(x), x);
  const Expr magnitude = select(is_one, 1, select(has_whole_value, round(estimate), estimate));
  const Expr is_odd = is_whole & !equal(round(y * 0.5), y * 0.5);
  const Expr has_no_real_value = (x < 0) & (x > -kFloatInfinity) & !is_whole;
  return select(has_no_real_value, kFloatNaN,
                select(is_odd, with_sign_of(magnitude, x), magnitude));
}

/// Computes the remainder by long division, one quotient bit at a time. The running remainder is
/// always below twice what is subtracted from it, so no subtraction rounds.
Expr expand_remainder(KernelBuilder& b, const Expr& x, const Expr& y) {
  const int lanes = std::max(x.lanes(), y.lanes());
  const Expr is_defined = (abs(x) < kFloatInfinity) & (abs(y) > 0);
  const Expr least_exponent =
      select(equal(exponent_field(y), 0), -format_of(y).mantissa_bits, exponent_field(y));
  const Expr gap = select(is_defined, max(exponent_field(x) - least_exponent, 0), 0);
  const Expr doublings = b.let("doublings", cast(across_lanes(Op::Max, gap), ElementType::Index));

  const VariableId multiple = b.variable("multiple", splat(abs(y), lanes));
  b.loop("doubling", doublings, [&](const Expr&) {
    const Expr part = b.read(multiple);
    b.assign(multiple, select(part + part <= abs(x), part + part, part));
  });
  const VariableId rest = b.variable("rest", splat(abs(x), lanes));
  b.loop("halving", doublings + 1, [&](const Expr&) {
    const Expr part = b.read(multiple);
    const Expr left = b.read(rest);
    b.assign(rest, select(left >= part, left - part, left));
    b.assign(multiple, max(part * 0.5, abs(y)));
  });
  return select(is_defined, with_sign_of(b.read(rest), x), kFloatNaN);
}

/// Computes 1 + erf(x) within an absolute error, which needs no second formula near zero. Its two
/// short polynomials and one division also have far less latency than `single_erf`.
Expr one_plus_erf(const Expr& x) {
  // Beyond the fitted range the quotient grows with x, until the clamp holds it at exactly 1.
  const Expr square = min(x * x, 3.75 * 3.75);
  const Expr above =
      polynomial(square, {1.12837791, 0.295052081, 0.0645539761, 0.00775209675, 0.000284204667});
  const Expr below = polynomial(
      square, {1, 0.594801664, 0.155530646, 0.0229532812, 0.00196614396, 1.69870927e-05});
  return clamp(mul_add(x, above / below, 1), 0, 2);
}

/// Turns GELU's division by sqrt(2) into a product, which is as good for an absolute error bound.
Expr without_division(const Expr& x) {
  const std::optional<Scalar> divisor = x.is(Op::Div) ? x.operand(1).constant() : std::nullopt;
  const bool is_moderate = divisor && divisor->floating() > 1e-9 && divisor->floating() < 1e9;
  return is_moderate ? x.operand(0) * (1 / divisor->floating()) : x;
}

Expr negated(const Expr& x) { return x.is(Op::Neg) ? x.operand(0) : -x; }

bool is_single_one(const Expr& x) { return is_single(x) && x.constant() == Scalar::from_float(1); }

std::optional<Expr> expand_function(KernelBuilder& b, Op op, const std::vector<Expr>& operands) {
  const Expr& x = operands[0];
  if (!is_float(x.element())) return std::nullopt;
  switch (op) {
    case Op::Exp: return expand_exp(x);
    case Op::Log: return expand_log(x);
    case Op::Tanh: return is_single(x) ? single_tanh(x) : double_tanh(x);
    case Op::Erf: return is_single(x) ? single_erf(x) : double_erf(x);
    case Op::Pow: return expand_pow(x, operands[1]);
    case Op::Sin: return expand_sin(b, x);
    case Op::Cos: return expand_cos(b, x);
    case Op::Atan: return expand_atan(x);
    case Op::Rem: return expand_remainder(b, x, operands[1]);
    default: return std::nullopt;
  }
}

}  // namespace

Expr exp_of_difference(const Expr& x) {
  // At the lower bound the scale's exponent is all zeros, which makes the scale zero.
  const Expr bounded = max(x, -88);
  const Expr shifted = mul_add(bounded, std::numbers::log2e, kRounder);
  const Expr rest = mul_add(shifted - kRounder, -std::numbers::ln2, bounded);
  return exp_near_zero(rest) * bitcast(bits_of(shifted) << 23, x.element());
}

std::optional<Expr> MathExpander::expand(Op op, const std::vector<Expr>& operands) {
  if (op == Op::Exp && leaves_exp_ && is_single(operands[0])) return exp(operands[0]);
  if (op == Op::Add && is_single_one(operands[0])) return expand_one_plus(operands[1]);
  if (op == Op::Add && is_single_one(operands[1])) return expand_one_plus(operands[0]);
  if (op == Op::Div && is_single_one(operands[0])) {
    const Meaning* divisor = meaning_of(operands[1]);
    if (divisor != nullptr && divisor->plus_one) return single_sigmoid(negated(divisor->argument));
  }
  std::optional<Expr> expanded = expand_function(b_, op, operands);
  if (expanded) meanings_.try_emplace(*expanded, Meaning{op, operands[0]});
  return expanded;
}

std::optional<Expr> MathExpander::expand_one_plus(const Expr& term) {
  const Meaning* meaning = meaning_of(term);
  if (meaning == nullptr || meaning->plus_one) return std::nullopt;
  const Expr x = meaning->argument;
  if (meaning->function == Op::Erf) return one_plus_erf(without_division(x));
  if (meaning->function == Op::Tanh) {
    const Expr half = single_sigmoid(x + x);
    return half + half;
  }
  if (meaning->function != Op::Exp) return std::nullopt;
  return meanings_.try_emplace(term + 1, Meaning{Op::Exp, x, true}).first->first;
}

const MathExpander::Meaning* MathExpander::meaning_of(const Expr& expanded) const {
  const auto found = meanings_.find(expanded);
  return found == meanings_.end() ? nullptr : &found->second;
}

}  // namespace onnxc
