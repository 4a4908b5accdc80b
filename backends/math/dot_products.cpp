#include <numeric>

#include "backends/math/expansions.h"

namespace onnxc {

Expr expand_dot_add(const Expr& dot) {
  const int group = dot.operand(1).lanes() / dot.lanes();
  Expr sum = dot.operand(2);
  for (int k = 0; k < group; ++k) {
    const auto factors = [&](const Expr& groups) {
      std::vector<int> lanes;
      for (int lane = k; lane < groups.lanes(); lane += group) lanes.push_back(lane);
      return cast(shuffle({groups}, std::move(lanes)), ElementType::Int32);
    };
    sum = mul_add(factors(dot.operand(0)), factors(dot.operand(1)), sum);
  }
  return sum;
}

Expr expand_pair_sums(const Expr& sums) {
  const auto factors = [&](int operand, int k) {
    const Expr& bytes = sums.operand(operand);
    std::vector<int> lanes(sums.lanes());
    for (int lane = 0; lane < sums.lanes(); ++lane) lanes[lane] = (2 * lane + k) % bytes.lanes();
    return cast(shuffle({bytes}, std::move(lanes)), ElementType::Int16);
  };
  return mul_add(factors(0, 1), factors(1, 1), factors(0, 0) * factors(1, 0));
}

std::optional<Expr> short_behind(const Expr& integer) {
  if (integer.is(Op::Splat)) {
    const std::optional<Expr> scalar = short_behind(integer.operand(0));
    return scalar ? std::optional(splat(*scalar, integer.lanes())) : std::nullopt;
  }
  if (!integer.is(Op::Cast) || integer.element() != ElementType::Int32) return std::nullopt;
  const ElementType from = integer.operand(0).element();
  if (from == ElementType::Int32 || accumulator_type(from) != ElementType::Int32)
    return std::nullopt;
  return cast(integer.operand(0), ElementType::Int16);
}

Expr split_dot_add(const Expr& dot) {
  const auto half = [&](int number) {
    const auto part = [&](const Expr& whole) {
      return slice(whole, number * whole.lanes() / 2, whole.lanes() / 2);
    };
    const Expr& a = dot.operand(0);
    return dot_add(a.lanes() == dot.operand(1).lanes() ? part(a) : a, part(dot.operand(1)),
                   part(dot.operand(2)));
  };
  std::vector<int> lanes(dot.lanes());
  std::iota(lanes.begin(), lanes.end(), 0);
  return shuffle({half(0), half(1)}, std::move(lanes));
}

}  // namespace onnxc
