#include "backends/dot_products.h"

namespace onnxc {

Expr expand_dot_add(const Expr& dot) {
  const int group = dot.operand(1).lanes() / dot.lanes();
  Expr sum = dot.operand(2);
  for (int term = 0; term < group; ++term) {
    const auto factors = [&](const Expr& groups) {
      std::vector<int> lanes;
      for (int lane = term; lane < groups.lanes(); lane += group) lanes.push_back(lane);
      return cast(shuffle({groups}, std::move(lanes)), ElementType::Int32);
    };
    sum = mul_add(factors(dot.operand(0)), factors(dot.operand(1)), sum);
  }
  return sum;
}

}  // namespace onnxc
