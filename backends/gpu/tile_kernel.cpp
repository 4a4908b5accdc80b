#include "backends/gpu/tile_kernel.h"

#include "backends/gpu/shuffles.h"
#include "backends/gpu/thread_sums.h"
#include "backends/gpu/threads.h"
#include "ir/coordinates.h"

namespace onnxc::gpu {
namespace {

/// A cell, or a part of one, on its way from global to shared memory. It is converted only there,
/// so that nothing waits for it meanwhile.
struct Copy {
  Expr value;
  Expr cell;   ///< Of the step's terms.
  Expr place;  ///< Within that cell's plane.
  Expr part = 0;
  Expr is_wanted = boolean(true);
};

/// The two buffers of one side in shared memory.
class SharedSide {
 public:
  SharedSide(KernelBuilder& b, std::string name, ElementType element, const TileGeometry& tile,
             int64_t plane)
      : b_(b),
        element_(element),
        lanes_(tile.terms_in_cell()),
        plane_(plane),
        step_(tile.knobs.step),
        id_(b.add_buffer({std::move(name), element, tile.buffers * step_ * plane * lanes_,
                          MemorySpace::Shared, true})) {}

  Expr load(const Expr& buffer, const Expr& cell, const Expr& place) const {
    return b_.load(id_, ramp(start(buffer, cell, place), lanes_));
  }
  void store(const Expr& buffer, const Copy& copy) const {
    const Expr first = start(buffer, copy.cell, copy.place) + copy.part * copy.value.lanes();
    b_.store(id_, ramp(first, copy.value.lanes()), cast(copy.value, element_), copy.is_wanted);
  }

 private:
  Expr start(const Expr& buffer, const Expr& cell, const Expr& place) const {
    return (buffer * (step_ * plane_) + cell * plane_ + place) * lanes_;
  }

  KernelBuilder& b_;
  ElementType element_;
  int lanes_;
  int64_t plane_;
  int64_t step_;
  BufferId id_;
};

class TileKernel {
 public:
  TileKernel(TaskAccess& access, const Target& target, const Product& product,
             const TileGeometry& geometry)
      : access_(access),
        b_(access.builder()),
        target_(target),
        product_(product),
        tile_(geometry),
        knobs_(geometry.knobs),
        word_terms_(geometry.arithmetic.terms_in_word()),
        block_(b_.parallel(geometry.grid, geometry.threads())),
        batch_(block_.begin(), block_.end() - 3),
        right_(geometry.right_side(access, product)),
        shared_left_(b_, "left", geometry.arithmetic.left, geometry, geometry.left_plane()),
        shared_right_(b_, "right", geometry.arithmetic.right, geometry, geometry.right_plane()),
        sums_(b_, geometry.arithmetic, geometry.thread_rows() * knobs_.quads, kQuad) {}

  void write(const StoreOfSplit& store) {
    place_thread();
    const Expr first = split() * tile_.steps_in_split;
    const int64_t steps_in_last_split = tile_.steps - (knobs_.splits - 1) * tile_.steps_in_split;
    const Expr further_steps =
        b_.let("further_steps", min(tile_.steps - first, tile_.steps_in_split) - 1,
               {steps_in_last_split - 1, tile_.steps_in_split - 1});
    copy_to_shared(fetch(first), 0);
    b_.loop("step", further_steps, [&](const Expr& done) {
      const Fetched next = fetch(b_.let("next", first + done + 1, Interval::below(tile_.steps)));
      multiply(done % 2);
      copy_to_shared(next, (done + 1) % 2);
    });
    multiply(further_steps % 2);
    sums_.mend_overflows(
        [&](const Expr& number) { return sum_alone(number, first, further_steps + 1); });
    store_sums(store);
  }

 private:
  struct Fetched {
    std::vector<Copy> left;
    std::vector<Copy> right;
  };

  const Expr& split() const { return block_[batch_.size()]; }
  const Expr& row_tile() const { return block_[batch_.size() + 1]; }
  const Expr& column_tile() const { return block_.back(); }
  Expr lane() const { return b_.thread_index() % kWarp; }
  Expr first_row_of_warp() const {
    return b_.thread_index() / kWarp % knobs_.warps_down * tile_.warp_rows();
  }
  bool sums_half_pairs() const { return tile_.arithmetic.method == Arithmetic::Method::HalfPairs; }

  /// Without tensor cores, threads 2k and 2k + 1 share their rows, and threads k and k + 2 their
  /// columns. Either pairing lets shared memory serve a warp's cells in half the passes.
  void place_thread() {
    const Expr down = tile_.on_tensor_cores() ? lane() % 4 : lane() / 2 % 8;
    const Expr across = tile_.on_tensor_cores() ? lane() / 4 : lane() / 16 * 2 + lane() % 2;
    const Expr warp_across = b_.thread_index() / kWarp / knobs_.warps_down;
    first_row_ = b_.let("first_row", first_row_of_warp() + down);
    first_quad_ =
        b_.let("first_quad", warp_across * (tile_.threads_across() * knobs_.quads) + across);
  }

  // Of this thread's sums: the first in the product, the second in the block's tile.
  Expr own_row(const Expr& row) const {
    return row_tile() * tile_.rows() + first_row_ + row * tile_.threads_down();
  }
  Expr own_quad(const Expr& quad) const { return first_quad_ + quad * tile_.threads_across(); }

  /// A tensor core gives thread `t` of four the rows at places `2t` and `2t + 1`. Those are made
  /// rows `t` and `t + 4`, so that neighbouring threads store neighbouring rows.
  Expr row_at(const Expr& place) const {
    return tile_.on_tensor_cores() ? place / 8 * 8 + place % 8 / 2 + place % 2 * 4 : place;
  }

  /// Deals `outer x inner` items to the threads, and calls `fetch` for each of this thread's. A
  /// thread that is left over fetches the last item again, which costs less than a branch.
  std::vector<Copy> deal(int64_t outer, int64_t inner,
                         const std::function<Copy(const Expr& outer, const Expr& inner)>& fetch) {
    std::vector<Copy> copies;
    const int64_t threads = tile_.threads();
    for (int64_t first = 0; first < outer * inner; first += threads) {
      const Expr item = min(b_.thread_index() + first, outer * inner - 1);
      // In this form a thread's items plainly share their inner index, and so its arithmetic.
      const bool is_regular = threads % inner == 0 && first + threads <= outer * inner;
      copies.push_back(
          is_regular ? fetch(b_.thread_index() / inner + first / inner, b_.thread_index() % inner)
                     : fetch(item / inner, item % inner));
      copies.back().is_wanted = b_.thread_index() + first < outer * inner;
    }
    return copies;
  }

  Fetched fetch(const Expr& step) {
    const auto fetch_left = [&](const Expr& cell, const Expr& place) {
      const Expr row =
          b_.let("row", min(row_tile() * tile_.rows() + row_at(place), product_.rows - 1));
      const TermQuad terms{step, knobs_.step * word_terms_, cell * word_terms_, word_terms_};
      return Copy{product_.lhs(access_, batch_, row, terms), cell, place};
    };
    Fetched fetched;
    if (const int64_t together = tile_.cells_side_by_side(); together > 1) {
      for (int64_t first = 0; first < knobs_.step; first += together)
        std::ranges::move(deal(tile_.rows(), together,
                               [&](const Expr& place, const Expr& cell) {
                                 return fetch_left(cell + first, place);
                               }),
                          std::back_inserter(fetched.left));
    } else {
      fetched.left = deal(knobs_.step, tile_.rows(), fetch_left);
    }
    const int words = tile_.words_at_once;
    const auto fetch_right = [&](const Expr& group, const Expr& item) {
      const Expr word = (step * knobs_.step * kQuad) + group * words + item % words;
      return Copy{right_.load(batch_, column_tile(), word, item / words), 0,
                  right_place(group * words, item / words), item % words};
    };
    fetched.right = deal(knobs_.step * kQuad / words, tile_.quads() * words, fetch_right);
    return fetched;
  }

  /// From the start of a plane, for a word of that cell of terms or of a later one.
  Expr right_place(const Expr& word, const Expr& quad) const {
    const int64_t skew = tile_.right_plane() - kQuad * tile_.quads();
    return word * tile_.quads() + word / kQuad * skew + quad;
  }

  void copy_to_shared(const Fetched& fetched, const Expr& buffer) {
    for (const Copy& copy : fetched.left) shared_left_.store(buffer, copy);
    for (const Copy& copy : fetched.right) copy_right(copy, buffer);
    b_.barrier();
  }

  /// Leaves the lanes in the order in which an instruction takes its registers.
  void copy_right(Copy copy, const Expr& buffer) {
    if (tile_.words_at_once == 2) {
      // The cells of two words become one of the first two columns, and one of the last two.
      Copy last_columns = copy;
      last_columns.value = slice(copy.value, 4, 4);
      last_columns.place = copy.place + tile_.quads();
      shared_right_.store(buffer, last_columns);
      copy.value = slice(copy.value, 0, 4);
    } else if (sums_half_pairs()) {
      // A pair is two columns of one term.
      copy.value = transposed(copy.value, kQuad);
    }
    shared_right_.store(buffer, copy);
  }

  void multiply(const Expr& buffer) {
    if (tile_.on_tensor_cores()) {
      for (int64_t first = 0; first < knobs_.step; first += kCellsInTensorStep)
        multiply_on_tensor_cores(buffer, first + lane() % kCellsInTensorStep);
      return;
    }
    for (int64_t cell = 0; cell < knobs_.step; ++cell) {
      multiply_in_thread(buffer, cell);
      if (cell + 1 == knobs_.step || (cell + 1) * tile_.terms_in_cell() % kLongestHalfRun == 0)
        sums_.end_run();
    }
  }

  void multiply_in_thread(const Expr& buffer, int64_t cell) {
    std::vector<Expr> left;
    left.reserve(knobs_.rows);
    for (int64_t row = 0; row < knobs_.rows; ++row)
      left.push_back(shared_left_.load(buffer, cell, first_row_ + row * tile_.threads_down()));
    for (int word = 0; word < kQuad; ++word) {
      for (int64_t quad = 0; quad < knobs_.quads; ++quad) {
        const Expr right = shared_right_.load(buffer, cell, right_place(word, own_quad(quad)));
        for (int64_t row = 0; row < knobs_.rows; ++row)
          add_word(row * knobs_.quads + quad, slice(left[row], word * word_terms_, word_terms_),
                   right);
      }
    }
  }

  void add_word(int64_t number, const Expr& left, const Expr& right) {
    if (!sums_half_pairs()) return sums_.add_terms(number, left, right);
    for (int term = 0; term < word_terms_; ++term)
      sums_.add(number, lane_of(left, term), slice(right, term * kQuad, kQuad));
  }

  /// A tensor core computes the transpose of 8 rows by 16 columns, those being two from each of 8
  /// quads. It may take the terms in any order that is the same on both sides, so each of the four
  /// threads that share its terms reads whole cells, and no load has to shuffle lanes.
  void multiply_on_tensor_cores(const Expr& buffer, const Expr& cell) {
    const int words = tile_.words_at_once;
    std::vector<Expr> left;
    left.reserve(knobs_.rows);
    for (int64_t eight = 0; eight < knobs_.rows; ++eight)
      left.push_back(shared_left_.load(buffer, cell, first_row_of_warp() + lane() / 4 + 8 * eight));
    for (int first = 0; first < kQuad; first += words) {
      for (int64_t quad = 0; quad < knobs_.quads; ++quad) {
        const auto load = [&](int word) {
          return shared_right_.load(buffer, cell, right_place(word, own_quad(quad)));
        };
        const Expr right = load(first);
        const Expr first_columns = words == 2 ? right : slice(right, 0, 4);
        const Expr last_columns = words == 2 ? load(first + 1) : slice(right, 4, 4);
        for (int64_t eight = 0; eight < knobs_.rows; ++eight)
          add_tiles(2 * eight * knobs_.quads + quad, slice(left[eight], 2 * first, 2 * words),
                    first_columns, last_columns);
      }
    }
  }

  /// Adds to the sums with this number and to those of the thread's next row.
  void add_tiles(int64_t number, const Expr& left, const Expr& first_columns,
                 const Expr& last_columns) {
    const int64_t below = number + knobs_.quads;
    const std::vector<Expr> rows{sums_.read(number), sums_.read(below)};
    const std::vector<Expr> columns{b_.mma(first_columns, left, shuffle(rows, {0, 4, 1, 5})),
                                    b_.mma(last_columns, left, shuffle(rows, {2, 6, 3, 7}))};
    sums_.advance(number, shuffle(columns, {0, 2, 4, 6}));
    sums_.advance(below, shuffle(columns, {1, 3, 5, 7}));
  }

  /// One of this thread's quads of sums, in Float32 and straight from global memory.
  Expr sum_alone(const Expr& number, const Expr& first_step, const Expr& steps) {
    const int64_t quads_in_step = knobs_.step * word_terms_;
    const Expr row = b_.let("row", min(own_row(number / knobs_.quads), product_.rows - 1));
    ThreadSums sum(b_, Arithmetic(product_.types, target_, HalfMath::Widened), 1, kQuad);
    const auto add_quad = [&](const Expr& done) {
      const Expr terms = b_.let("terms", first_step * quads_in_step + done,
                                Interval::below(tile_.steps * quads_in_step));
      const Expr left = product_.lhs(access_, batch_, row, {terms, 1, 0});
      const int words = kQuad / word_terms_;
      for (int word = 0; word < words; ++word)
        sum.add_terms(0, slice(left, word * word_terms_, word_terms_),
                      right_.load(batch_, column_tile(), terms * words + word,
                                  own_quad(number % knobs_.quads)));
    };
    b_.loop("terms", 0, steps * quads_in_step, add_quad, Unrolling::Forbidden);
    return sum.read(0);
  }

  /// Sums past the edge run the epilogue at the edge, and only their write is left out. With no
  /// branch around them, all the epilogue's loads can be in flight together.
  void store_sums(const StoreOfSplit& store) {
    for (int64_t quad = 0; quad < knobs_.quads; ++quad) {
      const Expr column_quad = column_tile() * tile_.quads() + own_quad(quad);
      const Expr stored_quad = b_.let("quad", min(column_quad, product_.column_quads() - 1));
      for (int64_t row = 0; row < tile_.thread_rows(); ++row) {
        const Expr is_wanted =
            (column_quad < product_.column_quads()) & (own_row(row) < product_.rows);
        store(split(), batch_, min(own_row(row), product_.rows - 1), stored_quad,
              sums_.read(row * knobs_.quads + quad), is_wanted);
      }
    }
  }

  TaskAccess& access_;
  KernelBuilder& b_;
  const Target& target_;
  const Product& product_;
  const TileGeometry& tile_;
  const TileKnobs& knobs_;
  /// The terms in a word, and so the quads of them in a cell.
  int word_terms_;
  Coordinates block_;
  Coordinates batch_;
  RightSide right_;
  SharedSide shared_left_;
  SharedSide shared_right_;
  ThreadSums sums_;
  // Within the block's tile.
  Expr first_row_ = 0;
  Expr first_quad_ = 0;
};

}  // namespace

void write_tile_kernel(TaskAccess& access, const Target& target, const Product& product,
                       const TileGeometry& geometry, const StoreOfSplit& store) {
  TileKernel(access, target, product, geometry).write(store);
  if (product.add_side_job) product.add_side_job(access);
}

}  // namespace onnxc::gpu
