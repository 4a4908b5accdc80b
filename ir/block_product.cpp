#include "ir/block_product.h"

#include <algorithm>
#include <numeric>

#include "ir/coordinates.h"

namespace onnxc {
namespace {

constexpr int kShortestAlignedRun = 4;

/// Returns whether a formula in the axes of [K, N] is the same throughout each block along K.
bool is_even_in_blocks(const Expr& formula, const Shape& shape, int64_t block) {
  const Coordinates at =
      axis_symbols(Shape{ceil_div(shape[0], block), shape[1], kShortestAlignedRun});
  const auto at_step = [&](const Expr& within) {
    return rewrite(formula, [&](const Expr& expr, const Coordinates&) {
      const auto* axis = expr.as<Symbol>();
      return axis != nullptr && axis->id == 0 ? std::optional(at[0] * block + within)
                                              : std::nullopt;
    });
  };
  const Expr first = at_step(0);
  for (int64_t run = 0; run < block; run += kShortestAlignedRun)
    if (at_step(at[2] + run) != first) return false;
  return true;
}

/// Splits `code - zero_point`, which may be computed in integers or in floats.
std::pair<Expr, Expr> code_and_zero_point(const Expr& centred) {
  const auto without_cast = [](const Expr& expr) {
    return expr.is(Op::Cast) ? expr.operand(0) : expr;
  };
  const Expr difference = without_cast(centred);
  if (!difference.is(Op::Sub)) return {difference, literal(ElementType::Float32, 0)};
  return {without_cast(difference.operand(0)), cast(difference.operand(1), ElementType::Float32)};
}

}  // namespace

Expr block_number(Expr k, int64_t block) {
  for (const int64_t factor : {kShortestAlignedRun, 2, 2, 2}) {
    const int64_t divisor = std::gcd(block, factor);
    k = k / divisor;
    block /= divisor;
  }
  return k / block;
}

Expr entry_of_word(const Expr& word, const Expr& k, int bits, bool is_signed) {
  const Expr below = k % (32 / bits) * bits;
  if (is_signed) return (word << cast(32 - bits - below, word.element())) >> (32 - bits);
  return (word >> cast(below, word.element())) & ((1 << bits) - 1);
}

std::optional<BlockWeights> block_weights_of(const Graph& graph, const Uses& uses,
                                             const Node& product) {
  const Node* decoder = uses.producer(product.inputs[1]);
  const Shape& shape = graph.shape(product.inputs[1]);
  if (decoder == nullptr || !is_decoder(graph, *decoder) || shape.size() != 2 ||
      !decoder->body()->is(Op::Mul) || decoder->body()->element() != ElementType::Float32)
    return std::nullopt;
  const auto [code, zero_point] = code_and_zero_point(decoder->body()->operand(0));
  BlockWeights weights{decoder, {}, 0, zero_point, decoder->body()->operand(1)};

  const Coordinates at = axis_symbols(shape);
  for (int input = 0; input < std::ssize(decoder->inputs); ++input) {
    for (const int bits : {2, 4, 8}) {
      const int64_t entries = 32 / bits;
      const Shape stored{ceil_div(shape[1], kColumnsInGroup), ceil_div(shape[0], entries),
                         kColumnsInGroup};
      const Expr word =
          element(input, ElementType::Int32,
                  {at[1] / kColumnsInGroup, block_number(at[0], entries), at[1] % kColumnsInGroup});
      if (code != entry_of_word(word, at[0], bits, false) ||
          graph.shape(decoder->inputs[input]) != stored)
        continue;
      weights.codes = decoder->inputs[input];
      weights.bits = bits;
    }
  }
  for (const int64_t block : {16, 32})
    if (is_even_in_blocks(weights.zero_point, shape, block) &&
        is_even_in_blocks(weights.scale, shape, block))
      weights.block = block;
  return weights.bits > 0 && weights.block > 0 ? std::optional(weights) : std::nullopt;
}

Expr rounded_element(int codes, int scales, int64_t block, const Coordinates& at) {
  Coordinates of_block = at;
  of_block.back() = at.back() / block;
  const Expr code = element(codes, ElementType::Int8, joined(of_block, {at.back() % block}));
  return cast(code, ElementType::Float32) * element(scales, ElementType::Float32, of_block);
}

std::optional<BlockProduct> as_block_product(const Graph& graph, const Uses& uses,
                                             const Node& node) {
  const Node* left = node.is<MatMul>() ? uses.producer(node.inputs[0]) : nullptr;
  if (left == nullptr || !left->is<Map>() || left->inputs.size() != 2) return std::nullopt;
  const std::optional<BlockWeights> weights = block_weights_of(graph, uses, node);
  if (!weights || *left->body() != rounded_element(0, 1, weights->block,
                                                   axis_symbols(graph.shape(left->output()))))
    return std::nullopt;
  return BlockProduct{*weights, left->inputs[0], left->inputs[1]};
}

}  // namespace onnxc
