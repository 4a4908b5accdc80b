#include "frontend/padded_ranks.h"

#include <algorithm>

#include "frontend/ops/control_flow.h"

namespace onnxc {
namespace {

bool broadcasts_all_inputs(const OnnxNode& node, int64_t opset) {
  static const std::set<std::string_view> operators = {
      "Add",  "And",         "Div", "Equal", "Greater", "GreaterOrEqual",
      "Less", "LessOrEqual", "Max", "Mean",  "Min",     "Mod",
      "Mul",  "Or",          "Pow", "Sub",   "Sum",     "Where",
      "Xor"};
  return node.domain.empty() && opset >= 8 && operators.contains(node.op_type);
}

}  // namespace

bool has_padded_rank(const Region& region, const OnnxValues& values) {
  return std::ranges::any_of(
      tensors_in(values), [&](ValueId tensor) { return region.padded_results.contains(tensor); });
}

bool depends_on_padded_rank(const Region& region, const OnnxNode& node, int64_t opset,
                            const Operands& operands) {
  if (region.padded_results.empty()) return false;
  // CastLike takes only the element type of its second input.
  const size_t read = node.op_type == "CastLike" ? 1 : operands.size();
  int padded_rank = 0;
  int true_rank = 0;
  for (size_t i = 0; i < std::min(read, operands.size()); ++i) {
    if (!operands[i]) continue;
    for (ValueId tensor : tensors_in({&*operands[i], 1})) {
      int& rank = region.padded_results.contains(tensor) ? padded_rank : true_rank;
      rank = std::max(rank, region.b.type(tensor).rank());
    }
  }
  return padded_rank > (broadcasts_all_inputs(node, opset) ? true_rank : 0);
}

}  // namespace onnxc
