// The mappings and loops from which templates are built.

#include "backends/common/tiling.h"

#include <gmock/gmock.h>

#include <set>

#include "backends/common/mapping.h"
#include "ir/sizes.h"
#include "tests/support/graphs.h"

namespace onnxc::test {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(Mapping, PutsACopyOfTheInnerGridAtEachPointOfTheOuter) {
  const Mapping mapping = Mapping::row_major({1, 2}) * Mapping::row_major({2, 2});
  FixedShape numbers(8);
  for (int64_t number = 0; number < 8; ++number)
    numbers[mapping(number)[0] * 4 + mapping(number)[1]] = number;
  EXPECT_THAT(numbers, ElementsAre(0, 1, 4, 5, 2, 3, 6, 7));
  EXPECT_THAT(Mapping::column_major({4, 8})(int64_t{6}), ElementsAre(2, 1));
}

TEST(Mapping, VisitsEachPointOnceAndAlikeForIntegersAndExpressions) {
  for (unsigned seed = 0; seed < case_count(); ++seed) {
    Random random(seed);
    const auto random_mapping = [&] {
      const Shape shape{random.between(1, 3), random.between(1, 3), random.between(1, 3)};
      return random.one_in(2) ? Mapping::row_major(shape) : Mapping::column_major(shape);
    };
    const Mapping mapping = random_mapping() * random_mapping();
    std::set<FixedShape> points;
    for (int64_t number = 0; number < mapping.size().fixed(); ++number) {
      const FixedShape point = mapping(number);
      points.insert(point);
      for (size_t axis = 0; axis < point.size(); ++axis) {
        ASSERT_LT(point[axis], mapping.shape()[axis].fixed()) << "seed " << seed;
        ASSERT_TRUE(mapping(Expr(number))[axis].is_integer(point[axis])) << "seed " << seed;
      }
    }
    ASSERT_EQ(std::ssize(points), mapping.size().fixed()) << "seed " << seed;
  }
}

using Values = std::unordered_map<Expr, int64_t>;
using Ranges = std::vector<std::pair<int64_t, int64_t>>;

Extent open_extent() { return Extent(SizeSymbol{.name = "n"}); }

int64_t value_with(const Values& values, const Expr& expr) {
  const auto substitute = [&](const Expr& part, const auto&) -> std::optional<Expr> {
    if (values.contains(part)) return values.at(part);
    if (const auto* size = part.as<Size>())
      return onnxc::substitute(size->atom, {{0, values.at(open_extent())}});
    return std::nullopt;
  };
  return rewrite(expr, substitute).constant().value().integer();
}

/// Runs loops and branches, and notes the start and the width of each store.
void run_stores(const Block& block, Values& values, Ranges& stores) {
  for (const Statement& statement : block) {
    if (const auto* loop = std::get_if<Loop>(&statement.kind)) {
      for (int64_t i = value_with(values, loop->begin); i < value_with(values, loop->end); ++i) {
        values[loop->counter] = i;
        run_stores(loop->body, values, stores);
      }
    } else if (const auto* branch = std::get_if<Branch>(&statement.kind)) {
      if (value_with(values, branch->condition) != 0) run_stores(branch->then, values, stores);
    } else if (const auto* let = std::get_if<Let>(&statement.kind)) {
      const int64_t value = value_with(values, let->value);
      const Range promised = let->symbol.range();
      EXPECT_LE(value_with(values, promised.least), value);
      EXPECT_GE(value_with(values, promised.greatest), value);
      values[let->symbol] = value;
    } else {
      const auto& store = std::get<Store>(statement.kind);
      stores.emplace_back(value_with(values, store.offset), store.value.lanes());
    }
  }
}

/// Returns the tiles of 4 that cover `extent`, which the kernel may know only at run time.
Ranges tiles_of(int64_t extent, bool is_constant) {
  KernelBuilder b;
  b.parallel({100});
  const BufferId buffer = b.add_buffer({"output", ElementType::Float32, 128});
  for_tiles_then_tail(b, "tile", is_constant ? extent : b.block_index(), 4, [&](const Tile& tile) {
    b.store(buffer, ramp(tile.start, static_cast<int>(tile.size)),
            literal(ElementType::Float32, 0));
  });
  Values values{{b.block_index(), extent}};
  Ranges stores;
  run_stores(b.finish().body, values, stores);
  return stores;
}

TEST(Tiling, TheTailOfAConstantExtentHasItsExactSize) {
  EXPECT_THAT(tiles_of(0, true), ElementsAre());
  EXPECT_THAT(tiles_of(1, true), ElementsAre(Pair(0, 1)));
  EXPECT_THAT(tiles_of(8, true), ElementsAre(Pair(0, 4), Pair(4, 4)));
  EXPECT_THAT(tiles_of(10, true), ElementsAre(Pair(0, 4), Pair(4, 4), Pair(8, 2)));
}

TEST(Tiling, TheTailOfARunTimeExtentRunsOnlyIfThereIsOneAndCoversAnyRest) {
  EXPECT_THAT(tiles_of(0, false), ElementsAre());
  EXPECT_THAT(tiles_of(1, false), ElementsAre(Pair(0, 3)));
  EXPECT_THAT(tiles_of(8, false), ElementsAre(Pair(0, 4), Pair(4, 4)));
  EXPECT_THAT(tiles_of(11, false), ElementsAre(Pair(0, 4), Pair(4, 4), Pair(8, 3)));
}

/// Returns a kernel body that stores each tile which `emit` visits.
Block stores_of(const std::function<void(KernelBuilder&, const TileBody&)>& emit) {
  KernelBuilder b;
  const BufferId buffer = b.add_buffer({"output", ElementType::Float32, open_extent()});
  emit(b, [&](const Tile& tile) {
    b.store(buffer, ramp(tile.start, static_cast<int>(tile.size)),
            literal(ElementType::Float32, 0));
  });
  return b.finish().body;
}

Ranges tiles_at(const Block& body, int64_t extent) {
  Values values{{open_extent(), extent}};
  Ranges stores;
  run_stores(body, values, stores);
  return stores;
}

TEST(Tiling, AShortTailOfAnOpenExtentTakesInTheLastWholeTile) {
  const Block body = stores_of([](KernelBuilder& b, const TileBody& store) {
    Tiling(open_extent(), 6).for_tiles(b, store);
  });
  EXPECT_THAT(tiles_at(body, 0), ElementsAre());
  EXPECT_THAT(tiles_at(body, 1), ElementsAre(Pair(0, 1)));
  EXPECT_THAT(tiles_at(body, 16), ElementsAre(Pair(0, 6), Pair(6, 6), Pair(12, 4)));
  EXPECT_THAT(tiles_at(body, 19), ElementsAre(Pair(0, 6), Pair(6, 6), Pair(12, 4), Pair(16, 3)));
}

TEST(Tiling, TheTilesOfAnOpenExtentCoverItOnceAndKeepToTheirPlaces) {
  for (int64_t limit = 1; limit <= 16; ++limit) {
    const Tiling tiling(open_extent(), limit, limit % 3 == 0 ? limit : Tiling::kLargestPiece);
    const Block body = stores_of([&](KernelBuilder& b, const TileBody& store) {
      b.loop("number", tiling.count(), [&](const Expr& number) {
        b.let_within("length", tiling.start_of(number + 1) - tiling.start_of(number),
                     {1, min(open_extent(), limit)});
        tiling.with_tile(b, number, [&](const Tile& tile) {
          b.let_within("in_place", tile.start - tiling.start_of(number),
                       {0, min(open_extent(), limit) - tile.size});
          store(tile);
        });
      });
    });
    for (int64_t extent = 0; extent <= 3 * limit; ++extent) {
      int64_t covered = 0;
      for (const auto& [start, size] : tiles_at(body, extent))
        ASSERT_EQ(start, std::exchange(covered, covered + size)) << extent << " by " << limit;
      ASSERT_EQ(covered, extent) << " by " << limit;
    }
  }
}

}  // namespace
}  // namespace onnxc::test
