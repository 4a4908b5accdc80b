// The two products of a single query with a cache, which `branch_on_single_query` has made Reduces:
//
//     scores[row, key]      = sum over features of  query[row, feature] * keys[key, ..., feature]
//     result[row, feature]  = sum over keys of      weights[row, key] * values[key, ..., feature]
//
// Memory sets their pace, and is fastest if it is read strictly in order. A cache holds
// all heads of a key side by side, so a block takes one key at a time through its rows, and keeps
// its sums in the L1 cache. Heads that share their keys are taken together, as a group. Blocks
// share out the keys, so the second product leaves partial sums, which a further launch adds up.

#include <array>

#include "backends/common/lanes.h"
#include "backends/common/reduction.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

constexpr int64_t kKeysInBlock = 64;
constexpr int64_t kGroupsInBlock = 8;

class CacheProduct {
 public:
  struct Knobs {};
  static constexpr std::array<Knob<Knobs>, 0> kKnobs{};

  static bool accepts(const Task& task) {
    const Reduce* reduce = task.anchor() != nullptr ? task.anchor()->as<Reduce>() : nullptr;
    const Shape& shape = task.result().type.shape;
    if (reduce == nullptr || reduce->combiner != Combiner::Sum || reduce->extents.size() != 1 ||
        !reduce->body.is(Op::Mul) || reduce->body.element() != ElementType::Float32 ||
        shape.size() < 3 || shape.back().is_open() == reduce->extents[0].is_open())
      return false;
    const auto is_unusual = [&](ValueId id) {
      return task.body.values[id].layout.is_blocked() || task.body.type(id).size() == 0;
    };
    if (std::ranges::any_of(task.body.value_ids(), is_unusual)) return false;
    constexpr int kFewestFeatures = 8;
    const CacheProduct product(task, kFewestFeatures);
    return product.features_ >= kFewestFeatures &&
           product.count_loads(1, kFewestFeatures) == product.count_loads(1, 1);
  }

  CacheProduct(const Task& task, const Target& target)
      : CacheProduct(task, target.lanes(ElementType::Float32)) {
    // A group has the size with which its rows share the most loads.
    constexpr int64_t kLargestGroup = 8;
    const Extent& heads = row_shape_[head_axis_];
    for (int64_t size = 2; size <= kLargestGroup; ++size)
      if (heads.is_fixed() && heads.is_multiple_of(size) &&
          count_loads(size, lanes_) * group_size_ < count_loads(group_size_, lanes_) * size)
        group_size_ = size;
  }

  static std::vector<Knobs> candidates() { return {Knobs{}}; }

  double cycles(const Knobs&, int threads) const {
    const double bytes = 1.0 * (groups(group_size_) * keys_).typical() * features_ * sizeof(float);
    return shared_cycles(bytes / kMemoryBandwidth,
                         std::max<int64_t>(element_count(grid()).typical(), 1), threads);
  }

  LoweredTask lower(const Knobs&) const {
    if (gives_scores_) return {{score_keys()}};
    return {{sum_values_of_blocks(), add_partial_sums()},
            partial_count() * byte_size(ElementType::Float32)};
  }

 private:
  /// These are the coordinates of each row of a group.
  using GroupRows = std::vector<Coordinates>;

  CacheProduct(const Task& task, int lanes)
      : task_(task),
        reduction_(as_reduction(task)),
        row_shape_(task.result().type.shape.begin(), task.result().type.shape.end() - 1),
        head_axis_(row_shape_.size() - 1),
        gives_scores_(reduction_.extents[0].is_fixed()),
        keys_(gives_scores_ ? task.result().type.shape.back() : reduction_.extents[0]),
        features_(
            (gives_scores_ ? reduction_.extents[0] : task.result().type.shape.back()).fixed()),
        lanes_(lanes) {
    while (head_axis_ > 0 && row_shape_[head_axis_] == 1) --head_axis_;
  }

  Shape shape_of_groups(int64_t size) const {
    Shape shape = row_shape_;
    shape[head_axis_] = shape[head_axis_] / size;
    return shape;
  }
  Extent groups(int64_t size) const { return element_count(shape_of_groups(size)); }
  GroupRows rows_of(const Expr& group, int64_t size) const {
    GroupRows rows(size, unflatten(group, shape_of_groups(size)));
    for (int64_t i = 0; i < size; ++i) rows[i][head_axis_] = rows[i][head_axis_] * size + i;
    return rows;
  }

  /// Returns the product for a key and some features, or zero past the last of either.
  Expr term(TaskAccess& access, const Coordinates& row, const Expr& key,
            const Expr& features) const {
    const Expr product = reduction_.element(access, joined(row, {gives_scores_ ? key : features}),
                                            {gives_scores_ ? features : key});
    return select((key < keys_) & (features < features_), splat(product, features.lanes()), 0);
  }

  static Expr plus_term(const Expr& sum, const Expr& term) {
    return term.is(Op::Mul) ? mul_add(term.operand(0), term.operand(1), sum) : sum + term;
  }

  /// Counts the loads of a term for each row of a group. A vector of features takes more than a
  /// single one if they are not neighbours.
  int64_t count_loads(int64_t group_size, int lanes) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const Coordinates at = b.parallel({groups(group_size), keys_});
    access.remember_elements([&] {
      for (const Coordinates& row : rows_of(at[0], group_size))
        term(access, row, at[1], ramp(0, lanes));
    });
    return std::ranges::count_if(b.finish().body, [](const Statement& statement) {
      return std::holds_alternative<Load>(statement.kind);
    });
  }

  Shape grid() const {
    return {ceil_div(groups(group_size_), kGroupsInBlock), ceil_div(keys_, kKeysInBlock)};
  }

  /// Emits a loop over the groups of a block. `body` also gets a group's number within the block.
  void for_groups(KernelBuilder& b, const Expr& chunk,
                  const std::function<void(const GroupRows&, const Expr& number)>& body) const {
    const Extent count = groups(group_size_);
    const Expr first = chunk * kGroupsInBlock;
    b.loop("group", first, min(first + kGroupsInBlock, count), [&](const Expr& group) {
      body(rows_of(b.let_within("group", group, Range::below(count)), group_size_), group - first);
    });
  }

  /// Emits a loop over `count` keys from `first` on, as far as there are any.
  void for_keys(KernelBuilder& b, const Expr& first, int64_t count,
                const KernelBuilder::LoopBody& body) const {
    b.loop("key", first, min(first + count, keys_),
           [&](const Expr& key) { body(b.let_within("key", key, Range::below(keys_))); });
  }

  /// Emits `body` for each vector of features. Within a short run of them nothing is loaded twice.
  void for_vectors(TaskAccess& access, const KernelBuilder::LoopBody& body) const {
    constexpr int64_t kUnrolledVectors = 8;
    for_tiles_then_tail(access.builder(), "vectors", vectors(), kUnrolledVectors,
                        [&](const Tile& tile) {
                          access.remember_elements([&] {
                            for (int64_t i = 0; i < tile.size; ++i) body(tile.start + i);
                          });
                        });
  }

  int64_t vectors() const { return ceil_div(features_, lanes_); }
  Expr features_of(const Expr& vector) const { return ramp(vector * lanes_, lanes_); }

  KernelLaunch score_keys() const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    // Each row has a square here, with a vector of sums along the features for each of some keys.
    const int64_t square_count = kGroupsInBlock * group_size_;
    const BufferId squares =
        b.add_buffer({"squares", ElementType::Float32, square_count * lanes_ * lanes_,
                      MemorySpace::Scratch, true});
    const auto in_square = [&](const Expr& group, int64_t row, const Expr& key) {
      return ramp(((group * group_size_ + row) * lanes_ + key) * lanes_, lanes_);
    };
    const Coordinates block = b.parallel(grid());
    const auto sum_features = [&](const Expr& key, const Expr& within) {
      for_groups(b, block[0], [&](const GroupRows& rows, const Expr& group) {
        std::vector<VariableId> sums(group_size_);
        for (VariableId& sum : sums) sum = b.variable("sum", zeros(lanes_));
        for_vectors(access, [&](const Expr& vector) {
          for (int64_t row = 0; row < group_size_; ++row)
            b.assign(
                sums[row],
                plus_term(b.read(sums[row]), term(access, rows[row], key, features_of(vector))),
                Update::AddProduct);
        });
        for (int64_t row = 0; row < group_size_; ++row)
          b.store(squares, in_square(group, row, within), b.read(sums[row]));
      });
    };
    const auto score_tile = [&](const Tile& tile) {
      const Expr first = tile.start * lanes_;
      for_keys(b, first, lanes_, [&](const Expr& key) { sum_features(key, key - first); });
      for_groups(b, block[0], [&](const GroupRows& rows, const Expr& group) {
        for (int64_t row = 0; row < group_size_; ++row) {
          std::vector<Expr> square;
          square.reserve(lanes_);
          for (int key = 0; key < lanes_; ++key)
            square.push_back(b.load(squares, in_square(group, row, key), first + key < keys_));
          access.store(joined(rows[row], {ramp(first, lanes_)}), sums_of_square(std::move(square)));
        }
      });
    };
    const Tiling tiles = Tiling::of_vectors(keys_, lanes_, 1);
    const int64_t tiles_in_block = kKeysInBlock / lanes_;
    const Expr first_tile = block[1] * tiles_in_block;
    tiles.for_tiles(b, first_tile, min(first_tile + tiles_in_block, tiles.count()), score_tile);
    return access.finish();
  }

  // The partial sums are [blocks along the keys][rows][features, in whole vectors].

  Extent partial_count() const {
    return grid()[1] * element_count(row_shape_) * (vectors() * lanes_);
  }
  Expr partial_offsets(const Expr& part, const Coordinates& row, const Expr& vector) const {
    const Expr line = part * element_count(row_shape_) + flatten(row, row_shape_);
    return ramp((line * vectors() + vector) * lanes_, lanes_);
  }

  KernelLaunch sum_values_of_blocks() const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const BufferId partials = access.scratch("partials", 0, partial_count(), true);
    const Coordinates block = b.parallel(grid());
    for_groups(b, block[0], [&](const GroupRows& rows, const Expr&) {
      b.loop("vector", vectors(), [&](const Expr& vector) {
        for (const Coordinates& row : rows)
          b.store(partials, partial_offsets(block[1], row, vector), zeros(lanes_));
      });
    });
    for_keys(b, block[1] * kKeysInBlock, kKeysInBlock, [&](const Expr& key) {
      for_groups(b, block[0], [&](const GroupRows& rows, const Expr&) {
        for_vectors(access, [&](const Expr& vector) {
          for (const Coordinates& row : rows) {
            const Expr offsets = partial_offsets(block[1], row, vector);
            const Expr product = term(access, row, key, features_of(vector));
            b.store(partials, offsets, plus_term(b.load(partials, offsets), product));
          }
        });
      });
    });
    return access.finish();
  }

  KernelLaunch add_partial_sums() const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const BufferId partials = access.scratch("partials", 0, partial_count(), false);
    for_groups(b, b.parallel({grid()[0]})[0], [&](const GroupRows& rows, const Expr&) {
      b.loop("vector", vectors(), [&](const Expr& vector) {
        for (const Coordinates& row : rows) {
          const VariableId total = b.variable("total", zeros(lanes_));
          b.loop("part", grid()[1], [&](const Expr& part) {
            accumulate(b, Combiner::Sum, total,
                       b.load(partials, partial_offsets(part, row, vector)));
          });
          access.store(joined(row, {features_of(vector)}), b.read(total));
        }
      });
    });
    return access.finish();
  }

  const Task& task_;
  AnchorReduction reduction_;
  Shape row_shape_;
  size_t head_axis_;  ///< The rows of a group are neighbours along this axis.
  bool gives_scores_;
  Extent keys_;
  int64_t features_;
  int lanes_;
  int64_t group_size_ = 1;
};

}  // namespace

KernelTemplate cache_product() { return make_template<CacheProduct>("cache_product", 1); }

}  // namespace onnxc::cpu
