// The IR has only sin, cos, atan, tanh, exp and log. This file writes the other functions as
// formulas that neither cancel near 0 or 1 nor overflow before their result does.

#include "frontend/ops/trigonometry.h"

#include <cmath>
#include <numbers>

#include "frontend/ops/elementwise.h"

namespace onnxc {
namespace {

template <Expr (*Formula)(const Expr& x)>
Results float_function(OpContext& op) {
  return unary(op.b, op.input(0, Types::Float), Formula);
}

/// Completes an odd function whose value at |x| is `magnitude`. Signed zeros and NaN are preserved.
Expr with_sign_of(const Expr& x, const Expr& magnitude) {
  return select(x > 0, magnitude, select(x < 0, -magnitude, x));
}

Expr tangent(const Expr& x) { return sin(x) / cos(x); }

/// In Float32, asin and acos come from the arc sine of a number of at most 1/2. That is |x| itself,
/// or else the sine of half of acos |x|. It saves the divisions of the way through atan.
struct SmallArcSine {
  explicit SmallArcSine(const Expr& x) : is_direct(abs(x) <= 0.5), angle(x) {
    const Expr squared = select(is_direct, square(x), (1 - abs(x)) * 0.5);
    const Expr sine = select(is_direct, abs(x), sqrt(squared));
    // This is a least-squares fit, with a relative error under 1e-8.
    Expr series = literal(x.element(), 0.042147365);
    for (const double coefficient : {0.0241886496, 0.0454691882, 0.0749529794, 0.166667529})
      series = mul_add(series, squared, coefficient);
    angle = mul_add(sine * squared, series, sine);
  }

  Expr is_direct;
  Expr angle;
};

Expr arc_sine(const Expr& x) {
  if (x.element() == ElementType::Float64) return atan(x / sqrt((1 - x) * (1 + x)));
  const auto [is_direct, angle] = SmallArcSine(x);
  return with_sign_of(x, select(is_direct, angle, mul_add(angle, -2, std::numbers::pi / 2)));
}

Expr arc_cosine(const Expr& x) {
  using std::numbers::pi;
  if (x.element() == ElementType::Float64) return 2 * atan(sqrt((1 - x) / (1 + x)));
  const auto [is_direct, angle] = SmallArcSine(x);
  const Expr of_magnitude = select(is_direct, pi / 2 - angle, 2 * angle);
  return select(x < 0, pi - of_magnitude, of_magnitude);
}

Expr hyperbolic_cosine(const Expr& x) {
  const Expr root = exp(abs(x) * 0.5);
  return root * 0.5 * root + 0.5 / square(root);
}

Expr hyperbolic_sine(const Expr& x) { return tanh(x) * hyperbolic_cosine(x); }

/// Computes log(1 + x). The quotient corrects for the rounding error of the sum.
Expr log_of_one_plus(const Expr& x) {
  const Expr sum = 1 + x;
  return select(equal(sum, 1) | equal(sum, INFINITY), x, log(sum) * (x / (sum - 1)));
}

Expr exp_minus_one(const Expr& x) { return tanh(x * 0.5) * (exp(x) + 1); }

/// Above this, asinh(x) and acosh(x) equal log(2 x) even in float64, and x * x may overflow.
constexpr double kHugeArgument = 1 << 28;

Expr area_sine(const Expr& x) {
  const Expr size = abs(x);
  const Expr moderate = log_of_one_plus(size + square(x) / (1 + sqrt(1 + square(x))));
  return with_sign_of(x, select(size > kHugeArgument, log(size) + std::numbers::ln2, moderate));
}

Expr area_cosine(const Expr& x) {
  const Expr moderate = log_of_one_plus(x - 1 + sqrt(x - 1) * sqrt(x + 1));
  return select(x > kHugeArgument, log(x) + std::numbers::ln2, moderate);
}

Expr area_tangent(const Expr& x) {
  return with_sign_of(x, 0.5 * log_of_one_plus(2 * abs(x) / (1 - abs(x))));
}

/// If a Map gives `value` by one operation, returns the tensors that its operands read. A literal
/// operand must be zero, and is left out.
std::vector<ValueId> operands_of(const KnownValues& known, ValueId value, Op operation) {
  const Node* node = known.producer(value);
  if (node == nullptr || !node->is<Map>() || !node->body()->is(operation)) return {};
  std::vector<ValueId> tensors;
  for (const Expr& operand : node->body()->operands()) {
    if (const auto* read = operand.as<Element>()) {
      tensors.push_back(node->inputs[read->input]);
    } else if (tensors.empty() || operand.constant() != Scalar{}) {
      return {};
    }
  }
  return tensors;
}

}  // namespace

ValueId with_angle_at_origin(OpContext& op, ValueId result, ValueId condition, ValueId otherwise) {
  const KnownValues& known = op.region().known;
  const std::vector<ValueId> slope = operands_of(known, otherwise, Op::Atan);
  if (slope.empty()) return result;
  const std::vector<ValueId> sides = operands_of(known, slope[0], Op::Div);
  if (sides.size() != 2 || operands_of(known, condition, Op::Less) != std::vector{sides[1]})
    return result;
  return op.b.elementwise({result, sides[0], sides[1]}, [](const Elements& x) {
    return select(equal(x[1], 0) & equal(x[2], 0), 0, x[0]);
  });
}

OperatorFamily trigonometric_operators() {
  return {"Trigonometry, and functions that keep their digits near zero",
          {
              {"Acos", 7, float_function<arc_cosine>},
              {"Acosh", 9, float_function<area_cosine>},
              {"Asin", 7, float_function<arc_sine>},
              {"Asinh", 9, float_function<area_sine>},
              {"Atan", 7, float_function<atan>},
              {"Atanh", 9, float_function<area_tangent>},
              {"Cos", 7, float_function<cos>},
              {"Cosh", 9, float_function<hyperbolic_cosine>},
              {"Expm1", 29, float_function<exp_minus_one>},
              {"Log1p", 29, float_function<log_of_one_plus>},
              {"Sin", 7, float_function<sin>},
              {"Sinh", 9, float_function<hyperbolic_sine>},
              {"Tan", 7, float_function<tangent>},
          }};
}

}  // namespace onnxc
