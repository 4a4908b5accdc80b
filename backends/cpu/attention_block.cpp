#include "backends/cpu/attention_block.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "backends/common/lanes.h"
#include "backends/cpu/hidden_keys.h"
#include "backends/cpu/run_time_panels.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

constexpr int64_t kUnrolledFeatures = 8;
/// With more rows, their formulas no longer fit the 16 registers of AVX2.
constexpr int64_t kRowsWeighedTogether = 3;

/// Returns the greater of two floats, by one instruction on x86, and need not pass on a NaN.
Expr greater_of(const Target& target, const Expr& a, const Expr& b) {
  return target.isa() == Isa::X86 ? select(b > a, b, a) : max(a, b);
}

class AttentionBlockWriter {
 public:
  AttentionBlockWriter(TaskAccess& access, const AttentionAccess& attention,
                       const Microkernel& microkernel, const AttentionTiles& tiles,
                       Coordinates batch, const Expr& chunk)
      : access_(access),
        b_(access.builder()),
        attention_(attention),
        microkernel_(microkernel),
        tiles_(tiles),
        batch_(std::move(batch)),
        lanes_(microkernel.lanes()),
        features_(attention.scores().channels.fixed()),
        value_vectors_(ceil_div(attention.mixing().n.fixed(), lanes_)),
        most_rows_(std::max<int64_t>(tiles.chunks.size.bounds().max, 1) * tiles.queries.largest()),
        block_keys_(tiles.block_vectors * lanes_),
        first_tile_(tiles.chunks.begin(chunk)),
        end_tile_(tiles.chunks.end(chunk)),
        first_query_(b_.let("first_query", tiles.queries.start_of(first_tile_))),
        rows_(b_.let("rows", tiles.queries.start_of(end_tile_) - first_query_, {0, most_rows_})),
        shrinking_(b_.let("shrinking", 1 / attention.headroom())),
        queries_(add_buffer("queries", most_rows_ * padded_features())),
        keys_(add_buffer("keys", block_keys_ * padded_features())),
        values_(add_buffer("values", value_vectors_ * value_stride() * lanes_)),
        weights_(add_buffer("weights", block_keys_ * tiles.queries.largest())),
        tops_(add_buffer("tops", most_rows_ * lanes_)),
        totals_(add_buffer("totals", most_rows_ * lanes_)),
        sums_(add_buffer("sums", most_rows_ * value_vectors_ * lanes_)),
        maxima_(add_buffer("maxima", tiles.queries.largest() * lanes_)),
        factors_(add_buffer("factors", tiles.queries.largest() * lanes_)) {
    if (may_hide_keys(access.task(), attention)) hidden_.emplace(access, attention, batch_, lanes_);
  }

  void write() {
    start_rows();
    b_.loop("key_block", ceil_div(attention_.keys(), block_keys_), [&](const Expr& number) {
      const Expr first = number * block_keys_;
      const KeyBlock block{
          first, b_.let("keys", min(attention_.keys() - first, block_keys_), {1, block_keys_})};
      if (hidden_) hidden_->start_block();
      pack_keys(block);
      pack_values(block);
      if (hidden_) hidden_->end_block();
      tiles_.queries.for_tiles(b_, first_tile_, end_tile_,
                               [&](const Tile& queries) { attend(queries, block); });
    });
    finish_rows();
  }

 private:
  struct KeyBlock {
    Expr first;
    Expr count;
  };

  /// The queries of one tile, and the keys that they are taking.
  struct Step {
    Coordinates queries;
    Expr first_row;  ///< This counts from the chunk's first query.
    KeyBlock block;

    int64_t rows() const { return std::ssize(queries); }
  };

  BufferId add_buffer(std::string name, int64_t size) const {
    return b_.add_buffer({std::move(name), ElementType::Float32, size, MemorySpace::Scratch, true});
  }

  int64_t padded_features() const { return round_up(features_, lanes_); }
  /// The gap keeps the vectors of one value out of each other's sets in the cache.
  int64_t value_stride() const { return block_keys_ + 2; }
  bool has_one_block() const { return attention_.keys().bounds().max <= block_keys_; }

  // The functions of this group give offsets in the buffers of their names.

  Expr vector_at(const Expr& number) const { return ramp(number * lanes_, lanes_); }
  Expr in_keys(const Expr& key_vector, const Expr& feature) const {
    return vector_at(key_vector * padded_features() + feature);
  }
  Expr in_values(const Expr& key, const Expr& vector) const {
    return vector_at(vector * value_stride() + key);
  }
  Expr in_sums(const Expr& row, const Expr& vector) const {
    return vector_at(row * value_vectors_ + vector);
  }

  /// The rows that pad the last tile of an open number of queries repeat the last query.
  Expr existing(const Expr& query) const {
    return b_.let_within("query", min(query, attention_.queries() - 1),
                         Range::below(attention_.queries()));
  }
  Expr existing_key(const Expr& key) const {
    return b_.let_within("key", min(key, attention_.keys() - 1), Range::below(attention_.keys()));
  }

  Expr widened(const Expr& loaded) const {
    return splat(cast(loaded, ElementType::Float32), lanes_);
  }
  Expr load_values(const Expr& key, const Expr& vector) const {
    return widened(attention_.mixing().load_b(access_, batch_, key, vector_at(vector)));
  }

  /// Emits `body` for each vector of a row of `elements`. Those of a usual head are unrolled.
  void for_vectors(int64_t elements, const KernelBuilder::LoopBody& body) const {
    constexpr int64_t kUnrolledVectors = 8;
    for_tiles_then_tail(b_, "vectors", elements, kUnrolledVectors * lanes_, [&](const Tile& tile) {
      for (int64_t i = 0; i * lanes_ < tile.size; ++i) body(tile.number * kUnrolledVectors + i);
    });
  }

  /// A top starts as the lowest finite float, so that keys whose logit is -infinity weigh nothing
  /// even if there are no others yet.
  void start_rows() {
    b_.loop("row", rows_, [&](const Expr& row) {
      const Expr query = existing(first_query_ + row);
      for_vectors(features_, [&](const Expr& vector) {
        const Expr features =
            widened(attention_.scores().load_a(access_, batch_, query, 0, vector_at(vector)));
        if (hidden_) hidden_->note_query(features);
        b_.store(queries_, row * padded_features() + vector_at(vector), features);
      });
      b_.store(tops_, vector_at(row), splat(literal(ElementType::Float32, -FLT_MAX), lanes_));
      b_.store(totals_, vector_at(row), zeros(lanes_));
      if (has_one_block() && !hidden_ && attention_.keys().is_fixed()) return;  // `mix` sets them.
      for_vectors(value_vectors_ * lanes_, [&](const Expr& vector) {
        b_.store(sums_, in_sums(row, vector), zeros(lanes_));
      });
    });
  }

  /// The lanes past the last key may hold anything, since their logits are replaced.
  void pack_keys(const KeyBlock& block) {
    const Contraction& scores = attention_.scores();
    const auto store = [&](const Expr& vector, const Expr& feature, const Expr& keys) {
      if (hidden_) hidden_->note_key(keys);
      b_.store(keys_, in_keys(vector, feature), keys);
    };
    const bool is_k_major = has_k_major_b(scores, lanes_, access_.task());
    b_.loop("key_vector", (block.count + (lanes_ - 1)) / lanes_, [&](const Expr& vector) {
      const Expr first = block.first + vector * lanes_;
      if (!is_k_major) {
        return b_.loop("feature", features_, [&](const Expr& feature) {
          store(vector, feature,
                widened(scores.load_b(access_, batch_, feature, ramp(first, lanes_))));
        });
      }
      Coordinates keys;
      for (int lane = 0; lane < lanes_; ++lane) keys.push_back(existing_key(first + lane));
      for_tiles_then_tail(b_, "features", features_, lanes_, [&](const Tile& features) {
        std::vector<Expr> square;
        for (const Expr& key : keys)
          square.push_back(
              widened(scores.load_b(access_, batch_, ramp(features.start, lanes_), key)));
        square = transposed_square(std::move(square));
        for (int64_t i = 0; i < features.size; ++i) store(vector, features.start + i, square[i]);
      });
    });
  }

  void pack_values(const KeyBlock& block) {
    b_.loop("key", block.count, [&](const Expr& key) {
      const Expr source = b_.let_within("key", block.first + key, Range::below(attention_.keys()));
      for_vectors(attention_.mixing().n.fixed(), [&](const Expr& vector) {
        const Expr values = load_values(source, vector);
        if (hidden_) hidden_->note_value(values);
        b_.store(values_, in_values(key, vector), values * shrinking_);
      });
    });
    b_.loop("key", block.count, (block.count + (lanes_ - 1)) / lanes_ * lanes_,
            [&](const Expr& key) {
              b_.loop("vector", value_vectors_, [&](const Expr& vector) {
                b_.store(values_, in_values(key, vector), zeros(lanes_));
              });
            });
  }

  void attend(const Tile& queries, const KeyBlock& block) {
    Step step{
        {}, b_.let("row", queries.start - first_query_, {0, most_rows_ - queries.size}), block};
    for (int64_t row = 0; row < queries.size; ++row)
      step.queries.push_back(existing(queries.start + row));
    Expr vectors = (block.count + (lanes_ - 1)) / lanes_;
    if (hidden_) {
      const auto top_of = [&](int64_t row) {
        return b_.load(tops_, (step.first_row + row) * lanes_);
      };
      vectors = hidden_->visible_vectors(step.queries, top_of, block.first, vectors);
    }
    b_.branch(vectors > 0, [&] {
      score(step, vectors);
      exponentiate(step, vectors);
      mix(step, vectors);
    });
  }

  /// Leaves the logits in `weights_`, and in each lane of `maxima_` the greatest that it has seen.
  void score(const Step& step, const Expr& vectors) {
    for (int64_t row = 0; row < step.rows(); ++row)
      b_.store(maxima_, vector_at(row), b_.load(tops_, vector_at(step.first_row + row)));
    const int64_t width = tiles_.vectors;
    const Expr whole = b_.let("panels", min(vectors, step.block.count / lanes_) / width);
    b_.loop("panel", whole, [&](const Expr& panel) {
      const Expr key = b_.let_within("key", step.block.first + panel * (width * lanes_),
                                     {0, attention_.keys() - width * lanes_});
      score_tile(step, panel * width, key, width);
    });
    b_.loop("key_vector", whole * width, vectors, [&](const Expr& vector) {
      score_tile(step, vector, step.block.first + vector * lanes_, 1);
    });
  }

  void score_tile(const Step& step, const Expr& first_vector, const Expr& key, int64_t width) {
    Accumulators scores = microkernel_.accumulators(b_, {step.rows(), width});
    for_tiles_then_tail(b_, "k_tile", features_, kUnrolledFeatures, [&](const Tile& features) {
      microkernel_.multiply(
          b_, scores, features.size,
          [&](int64_t row, const Expr& k) {
            return b_.load(queries_,
                           (step.first_row + row) * padded_features() + (features.start + k));
          },
          [&](int64_t k, int64_t vector) {
            return b_.load(keys_, in_keys(first_vector + vector, features.start + k));
          });
    });
    for (int64_t row = 0; row < step.rows(); ++row) {
      Expr greatest = b_.load(maxima_, vector_at(row));
      for (int64_t vector = 0; vector < width; ++vector) {
        const Expr logits =
            quick_logits(attention_, access_,
                         {batch_, step.queries[row], ramp(key + vector * lanes_, lanes_),
                          scores.read(row, vector)});
        b_.store(weights_, vector_at((first_vector + vector) * step.rows() + row), logits);
        // A NaN need not become the top, since it makes the total NaN anyway.
        greatest = greater_of(microkernel_.target(), greatest, logits);
      }
      b_.store(maxima_, vector_at(row), greatest);
    }
  }

  /// Turns the logits into weights, and leaves in `factors_` how much the older sums must shrink.
  void exponentiate(const Step& step, const Expr& vectors) {
    std::vector<Expr> tops;
    for (int64_t row = 0; row < step.rows(); ++row) {
      Expr greatest = b_.load(maxima_, vector_at(row));
      for (int half = lanes_ / 2; half > 0; half /= 2)
        greatest = greater_of(microkernel_.target(), slice(greatest, 0, half),
                              slice(greatest, half, half));
      tops.push_back(b_.let("top", splat(greatest, lanes_)));
    }
    const auto own = [&](int64_t row) { return vector_at(step.first_row + row); };
    if (!has_one_block()) {
      std::vector<Expr> factors;
      factors.reserve(step.rows());
      for (int64_t row = 0; row < step.rows(); ++row)
        factors.push_back(exp_of_difference(b_.load(tops_, own(row)) - tops[row]));
      for (int64_t row = 0; row < step.rows(); ++row) {
        b_.store(factors_, vector_at(row), factors[row]);
        b_.store(tops_, own(row), tops[row]);
      }
    }
    // Several rows go together, so that their long chains of operations overlap.
    const Tiling groups(step.rows(), kRowsWeighedTogether);
    for (const TileRun& run : groups.runs())
      for (int64_t group = 0; group < run.count; ++group)
        weigh_rows(step, vectors, run.start + group * run.size,
                   std::span(tops).subspan(run.start + group * run.size, run.size));
  }

  /// Takes a row for each of `tops`, from the tile's row `first` on.
  void weigh_rows(const Step& step, const Expr& vectors, int64_t first,
                  std::span<const Expr> tops) {
    const int64_t count = std::ssize(tops);
    std::vector<VariableId> totals(count);
    for (VariableId& total : totals) total = b_.variable("total", zeros(lanes_));
    b_.loop("key_vector", vectors, [&](const Expr& vector) {
      const auto place = [&](int64_t i) { return vector_at(vector * step.rows() + first + i); };
      std::vector<Expr> weights;
      weights.reserve(count);
      for (int64_t i = 0; i < count; ++i)
        weights.push_back(exp_of_difference(b_.load(weights_, place(i)) - tops[i]));
      for (int64_t i = 0; i < count; ++i) {
        b_.store(weights_, place(i), weights[i]);
        b_.assign(totals[i], b_.read(totals[i]) + weights[i]);
      }
    });
    for (int64_t i = 0; i < count; ++i) {
      const Expr own = vector_at(step.first_row + first + i);
      Expr total = b_.read(totals[i]);
      if (!has_one_block())
        total = mul_add(b_.load(totals_, own), b_.load(factors_, vector_at(first + i)), total);
      b_.store(totals_, own, total);
    }
  }

  void mix(const Step& step, const Expr& vectors) {
    // The weights past the last key are zero, but are left out where that takes no test.
    const Expr keys = !hidden_ && step.block.count.constant() ? step.block.count : vectors * lanes_;
    Tiling(value_vectors_, tiles_.vectors).for_tiles(b_, [&](const Tile& columns) {
      Accumulators sums = microkernel_.accumulators(b_, {step.rows(), columns.size});
      for_tiles_then_tail(b_, "k_tile", keys, lanes_, [&](const Tile& steps) {
        microkernel_.multiply(
            b_, sums, steps.size,
            [&](int64_t row, const Expr& k) {
              return b_.load(weights_, (steps.number * step.rows() + row) * lanes_ + k);
            },
            [&](int64_t k, int64_t vector) {
              return b_.load(values_, in_values(steps.start + k, columns.start + vector));
            });
      });
      for (int64_t row = 0; row < step.rows(); ++row) {
        for (int64_t vector = 0; vector < columns.size; ++vector) {
          const Expr offsets = in_sums(step.first_row + row, columns.start + vector);
          Expr sum = sums.read(row, vector);
          if (!has_one_block())
            sum = mul_add(b_.load(sums_, offsets), b_.load(factors_, vector_at(row)), sum);
          b_.store(sums_, offsets, sum);
        }
      }
    });
  }

  void finish_rows() {
    b_.loop("row", min(rows_, attention_.queries() - first_query_), [&](const Expr& row) {
      const Expr query =
          b_.let_within("query", first_query_ + row, Range::below(attention_.queries()));
      const Expr total = combine_lanes(Op::Add, b_.load(totals_, vector_at(row)));
      const VariableId scale = b_.variable("scale", attention_.headroom() / total);
      b_.rare_branch(!(total > 0),
                     [&] { b_.assign(scale, scale_without_softmax(row, query, total)); });
      const Expr factor = b_.read(scale);
      for_vectors(attention_.mixing().n.fixed(), [&](const Expr& vector) {
        attention_.mixing().store(access_, batch_, query, vector_at(vector),
                                  b_.load(sums_, in_sums(row, vector)) * factor, boolean(true));
      });
    });
  }

  /// A row has no softmax if all its logits are -infinity, which leaves a total of zero, or if one
  /// is NaN or +infinity. All its weights are then NaN, unless the model replaces them by zero.
  /// Returns that weight, and leaves sums that are NaN where a value is not finite, and else zero.
  Expr scale_without_softmax(const Expr& row, const Expr& query, const Expr& total) {
    const Expr nan = literal(ElementType::Float32, NAN);
    const Expr zero = literal(ElementType::Float32, 0);
    b_.branch(is_nan(total), [&] {
      b_.loop("vector", value_vectors_, [&](const Expr& vector) {
        const VariableId sum = b_.variable("sum", zeros(lanes_));
        b_.loop("key", attention_.keys(), [&](const Expr& key) {
          b_.assign(sum, mul_add(load_values(key, vector), zero, b_.read(sum)));
        });
        b_.store(sums_, in_sums(row, vector), b_.read(sum));
      });
    });
    return attention_.weights(access_, {batch_, query, 0, zero},
                              select(is_nan(total), nan, -INFINITY), nan);
  }

  TaskAccess& access_;
  KernelBuilder& b_;
  const AttentionAccess& attention_;
  const Microkernel& microkernel_;
  const AttentionTiles& tiles_;
  Coordinates batch_;
  int lanes_;
  int64_t features_;
  int64_t value_vectors_;
  int64_t most_rows_;  ///< No chunk has more rows.
  int64_t block_keys_;
  Expr first_tile_;
  Expr end_tile_;
  Expr first_query_;
  Expr rows_;       ///< The rows of this chunk, with those that pad its last tile.
  Expr shrinking_;  ///< The values, and so the sums, are scaled by this.

  BufferId queries_;  ///< [row][feature]
  BufferId keys_;     ///< [vector of keys][feature][lane]
  BufferId values_;   ///< [vector of features][key][lane]
  BufferId weights_;  ///< [vector of keys][row of the tile][lane]
  BufferId tops_;     ///< [row][lane], the same in each lane.
  BufferId totals_;   ///< [row][lane], a part in each lane.
  BufferId sums_;     ///< [row][vector of features][lane]
  BufferId maxima_;   ///< [row of the tile][lane]
  BufferId factors_;  ///< [row of the tile][lane], the same in each lane.
  std::optional<HiddenKeys> hidden_;
};

}  // namespace

void write_attention_block(TaskAccess& access, const AttentionAccess& attention,
                           const Microkernel& microkernel, const AttentionTiles& tiles,
                           const Coordinates& batch, const Expr& chunk) {
  AttentionBlockWriter(access, attention, microkernel, tiles, batch, chunk).write();
}

}  // namespace onnxc::cpu
