#include "backends/cpu/block_dot.h"

#include <algorithm>

#include "backends/common/lanes.h"
#include "ir/block_product.h"

namespace onnxc::cpu {
namespace {

/// Repeats the four lanes from `first` on.
Expr repeated_for_columns(const Expr& bytes, int first, int columns) {
  std::vector<int> lanes(4 * static_cast<size_t>(columns));
  for (int lane = 0; lane < std::ssize(lanes); ++lane) lanes[lane] = first + lane % 4;
  return shuffle({bytes}, std::move(lanes));
}

Expr sums_of_neighbours(const Expr& vector) {
  return strided_lanes(vector, 0, 2) + strided_lanes(vector, 1, 2);
}

}  // namespace

BlockDot::Method BlockDot::method_for(const Target& target) {
  if (target.byte_dot() == ByteDot::OfUInt8) return Method::UnsignedBytes;
  if (target.byte_dot() == ByteDot::OfInt8) return Method::SignedBytes;
  return target.isa() == Isa::X86 ? Method::PairSums : Method::Widening;
}

BlockDot::BlockDot(const Target& target, int bits)
    : method_(method_for(target)),
      lanes_(std::min<int>(target.lanes(ElementType::Int32), kColumnsInGroup)),
      bits_(bits),
      plane_bits_(uses_shorts() ? std::min(bits, 4) : bits) {}

int BlockDot::registers() const {
  return (method_ == Method::Widening ? 2 : 1) * (splits_codes() ? 2 : 1);
}

int BlockDot::left_length() const {
  return method_ == Method::SignedBytes || method_ == Method::Widening ? 8 : 4;
}

Expr BlockDot::in_order_of_steps(const Expr& block) const {
  const int in_word = codes_in_word();
  std::vector<int> lanes(block.lanes());
  for (int lane = 0; lane < block.lanes(); ++lane) {
    const int step = lane % in_word / 4;
    lanes[lane] = lane / in_word * in_word + lane % 4 * (in_word / 4) + step;
  }
  return shuffle({block}, std::move(lanes));
}

Expr BlockDot::plane(const Expr& words, int number) const {
  const Expr shifted = number == 0 ? words : words >> (number * plane_bits_);
  if (number + 1 < planes()) return shifted & ((1 << plane_bits_) - 1);
  return offset() != 0 ? shifted ^ offset() : shifted;
}

BlockDot::Sum BlockDot::start(KernelBuilder& b) const {
  const int shorts_in_column = method_ == Method::Widening ? 4 : 2;
  const Expr zero = uses_shorts() ? zeros(shorts_in_column * lanes_, ElementType::Int16)
                                  : zeros(lanes_, ElementType::Int32);
  Sum sum(splits_codes() ? 2 : 1);
  for (VariableId& part : sum) part = b.variable("sum", zero);
  return sum;
}

void BlockDot::add(KernelBuilder& b, const Sum& sum, int number, const Expr& plane,
                   const Expr& left) const {
  using enum ElementType;
  const VariableId part = sum.at(splits_codes() ? number : 0);
  const Expr so_far = b.read(part);
  const int first = 4 * step_of(number) % left_length();
  const Expr for_columns = repeated_for_columns(left, first, lanes_);
  switch (method_) {
    case Method::UnsignedBytes: return b.assign(part, dot_add(plane, for_columns, so_far));
    case Method::SignedBytes:
      return b.assign(part, dot_add(for_columns, bitcast(plane, Int8), so_far));
    case Method::PairSums: return b.assign(part, so_far + pair_sums(plane, left));
    case Method::Widening:
      return b.assign(part, so_far + cast(bitcast(plane, Int8), Int16) * cast(for_columns, Int16));
  }
}

Expr BlockDot::total(KernelBuilder& b, const Sum& sum) const {
  using enum ElementType;
  if (!uses_shorts()) return b.read(sum.front());
  // An Int16 holds at most 16 products of at most 15 * 128.
  Expr total = zeros(lanes_, Int32);
  for (int part = 0; part < std::ssize(sum); ++part) {
    const int worth = 1 << (part * plane_bits_);
    const Expr shorts = b.read(sum[part]);
    total = method_ == Method::PairSums
                ? dot_add(splat(literal(Int16, worth), shorts.lanes()), shorts, total)
                : total + sums_of_neighbours(cast(sums_of_neighbours(shorts), Int32)) * worth;
  }
  return total;
}

}  // namespace onnxc::cpu
