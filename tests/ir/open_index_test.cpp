// Seeded random formulas in open sizes. Whatever the builders simplify or prove about them must
// hold at the sizes of any run.

#include <gtest/gtest.h>

#include <unordered_map>

#include "ir/printer.h"
#include "ir/sizes.h"
#include "tests/support/graphs.h"

namespace onnxc::test {
namespace {

/// An index, with the value that plain integer arithmetic gives it.
struct KnownIndex {
  Expr index;
  int64_t value;
};

/// Draws indices from a few sizes, and from counters of loops up to formulas in those.
class RandomIndices {
 public:
  explicit RandomIndices(unsigned seed) : random_(seed) {
    for (int id = 0; id < 2; ++id) {
      const int64_t least = random_.between(0, 2);
      const Extent size(SizeSymbol{
          .id = id, .name = fmt::format("n{}", id), .bounds = {least, kLargestOpenExtent}});
      sizes_[id] = least + random_.between(0, random_.pick<int64_t>({2, 40}));
      add_extent(size);
      add_extent((size + random_.between(0, 7)) / random_.between(2, 8));
      add_extent(min(size, random_.between(1, 9)));
    }
  }

  /// Combines two earlier indices.
  const KnownIndex& next() {
    const KnownIndex a = any();
    const KnownIndex b = any();
    const auto add = [&](const Expr& index, int64_t value) -> const KnownIndex& {
      return known_.emplace_back(index, value);
    };
    const bool is_small = std::abs(a.value) < 1000 && std::abs(b.value) < 1000;
    switch (random_.between(is_small ? 0 : 2, 8)) {
      case 0:
      case 1: return add(a.index * b.index, a.value * b.value);
      case 2:
      case 3: return add(a.index + b.index, a.value + b.value);
      case 4: return add(a.index - b.index, a.value - b.value);
      case 5: return add(min(a.index, b.index), std::min(a.value, b.value));
      case 6: return add(max(a.index, b.index), std::max(a.value, b.value));
      case 7: return add(a.index / b.index, b.value == 0 ? 0 : a.value / b.value);
      default: return add(a.index % b.index, b.value == 0 ? 0 : a.value % b.value);
    }
  }

  KnownIndex any() {
    const int64_t constant = random_.between(-2, 8);
    return random_.one_in(4) ? KnownIndex{constant, constant} : random_.pick(known_);
  }

  int64_t value_of(const Extent& extent) const { return substitute(extent, sizes_).fixed(); }

  int64_t value_of(const Expr& root) const {
    const auto leaf = [&](const Expr& part,
                          const std::vector<Expr>& operands) -> std::optional<Expr> {
      if (const auto* size = part.as<Size>()) return value_of(size->atom);
      if (counters_.contains(part)) return counters_.at(part);
      if (!part.is(Op::Div) && !part.is(Op::Rem)) return std::nullopt;
      const int64_t a = operands[0].bounds().min;
      const int64_t b = operands[1].bounds().min;
      if (b == 0) return 0;
      return part.is(Op::Div) ? a / b : a % b;
    };
    return rewrite(root, leaf).constant().value().integer();
  }

 private:
  void add_extent(const Extent& extent) {
    const int64_t value = value_of(extent);
    known_.push_back({extent, value});
    if (value == 0) return;
    const Expr counter = index_symbol({"i", static_cast<int>(known_.size())}, Range::below(extent));
    known_.push_back(
        {counter, random_.pick<int64_t>({0, value - 1, random_.between(0, value - 1)})});
    counters_.emplace(counter, known_.back().value);
  }

  Random random_;
  SizeValues sizes_;
  std::unordered_map<Expr, int64_t> counters_;
  std::vector<KnownIndex> known_;
};

TEST(OpenIndex, KeepsItsValueAndStaysWithinItsRange) {
  for (unsigned seed = 0; seed < 20 * case_count(); ++seed) {
    RandomIndices indices(seed);
    for (int step = 0; step < 25; ++step) {
      const auto [index, value] = indices.next();
      const KnownIndex other = indices.any();
      const auto trace = [&, &index = index] {
        return fmt::format("seed {}: {} beside {}", seed, print(index), print(other.index));
      };
      ASSERT_EQ(indices.value_of(index), value) << trace();
      ASSERT_TRUE(index.bounds().contains({value, value})) << trace();
      ASSERT_LE(indices.value_of(index.range().least), value) << trace();
      ASSERT_GE(indices.value_of(index.range().greatest), value) << trace();
      ASSERT_EQ(indices.value_of(index < other.index) != 0, value < other.value) << trace();
      ASSERT_EQ(indices.value_of(equal(index, other.index)) != 0, value == other.value) << trace();
    }
  }
}

TEST(OpenIndex, APixelOfARowLiesInsideTheImage) {
  const Extent height = (Extent(SizeSymbol{.id = 0, .name = "h", .bounds = {1, 1 << 20}}) + 3) / 4;
  const Extent width = (Extent(SizeSymbol{.id = 1, .name = "w", .bounds = {1, 1 << 20}}) + 3) / 4;
  const Expr y = index_symbol({"y", 0}, Range::below(height));
  const Expr x = index_symbol({"x", 1}, Range::below(width));
  EXPECT_TRUE((y * width + x < height * width).is_integer(1));
  EXPECT_TRUE((y * width + x) / width == y);
  EXPECT_TRUE((y * width + x) % width == x);
  EXPECT_FALSE((y * width + x + 1 < height * width).constant());
  EXPECT_TRUE(always_at_most(min(width - 6, 0) + 6, width));
}

}  // namespace
}  // namespace onnxc::test
