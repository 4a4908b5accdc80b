#include "backends/cpu/traversal.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/cost_model.h"
#include "backends/cpu/merge_loads.h"
#include "backends/cpu/vector_reduction.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

/// A Segment is some consecutive tiles of rows that share their code.
struct Segment {
  Extent first_tile;
  Extent tiles;
  Extent start;
  int64_t size = 1;

  Tile tile(KernelBuilder& b, const Expr& number_within) const {
    const Expr number = b.let_within("tile", number_within, Range::below(tiles));
    return {number, number * size + start, size};
  }
};

/// A Dimension is an outer loop over one axis, or over neighbouring ones that are merged.
struct Dimension {
  int first_axis = 0;
  Shape shape;
  int lanes = 1;  ///< If this is more than 1, a step is a vector of channels.
  std::vector<Segment> segments;

  Extent tiles() const { return segments.back().first_tile + segments.back().tiles; }

  void add_segment(const Extent& start, const Extent& count, int64_t size) {
    if (count != 0) segments.push_back({segments.empty() ? 0 : tiles(), count, start, size});
  }

  void add_piece(const Extent& start, const Extent& length, int64_t tile_size) {
    const Extent whole_tiles = length / tile_size;
    const Extent rest = length - whole_tiles * tile_size;
    add_segment(start, whole_tiles, tile_size);
    if (rest.is_open()) add_segment(start + length - rest, rest, 1);
    if (rest.is_fixed() && rest != 0) add_segment(start + length - rest, 1, rest.fixed());
  }

  /// Drops all segments but the largest, and returns how many times more the whole is.
  double keep_largest_segment() {
    const auto steps_in = [](const Segment& one) {
      return static_cast<double>(one.tiles.typical() * one.size);
    };
    double all = 0;
    for (const Segment& segment : segments) all += steps_in(segment);
    segments = {*std::ranges::max_element(segments, {}, steps_in)};
    segments[0].first_tile = 0;
    return all / steps_in(segments[0]);
  }

  void set_coordinates(Coordinates& at, const Expr& step) const {
    std::ranges::copy(lanes > 1 ? Coordinates{ramp(step * lanes, lanes)} : unflatten(step, shape),
                      at.begin() + first_axis);
  }
};

/// Open chunks are not evened out, which keeps their formulas short.
Chunks chunks_of(const Extent& extent, const Extent& limit) {
  Chunks chunks(extent, limit);
  if (chunks.size.is_open()) chunks.size = limit;
  return chunks;
}

class LoopNest {
 public:
  LoopNest(const Task& task, const AccessPattern& pattern, const Traversal& traversal)
      : pattern_(pattern),
        traversal_(traversal),
        access_(b_, task),
        inner_(pattern.shape().begin() + traversal.first_inner_axis, pattern.shape().end()),
        step_(traversal.direction == Lanes::AlongInnerLoop ? traversal.lanes : 1),
        at_(pattern.shape().size(), 0) {
    if (task.anchor() != nullptr) reduction_ = as_reduction(task);
    const bool unrolls_rows = traversal.unrolled_rows > 1;
    for (int axis = 0; axis < traversal.first_inner_axis; ++axis) {
      const bool is_unrolled =
          unrolls_rows && traversal.first_row_axis <= axis && axis < traversal.end_of_row_axes;
      const bool has_lanes = traversal.direction == Lanes::AcrossChannels && axis == kChannelAxis;
      if (!is_unrolled && (has_lanes || pattern.shape()[axis] != 1))
        outer_.push_back(dimension(axis, axis + 1, 1));
    }
    if (unrolls_rows)
      outer_.push_back(
          dimension(traversal.first_row_axis, traversal.end_of_row_axes, traversal.unrolled_rows));
    if (outer_.empty()) outer_.push_back(dimension(0, 0, 1));
    rows_ = std::move(outer_.back());
    outer_.pop_back();
  }

  KernelLaunch build() {
    // A transposition takes its next rows while their cache lines and pages are still at hand.
    constexpr int64_t kStepsInTransposition = 32;
    const Extent k = reduction_ ? max(element_count(reduction_->extents), 1) : 1;
    const Extent budget = ceil_div(kVectorsInBlock / traversal_.unrolled_rows, k);
    const bool transposes = step_ > 1 && traversal_.unrolled_rows > step_;
    const Extent all_steps = ceil_div(element_count(inner_), step_);
    const Extent in_row = transposes ? min(all_steps, kStepsInTransposition) : all_steps;
    const Chunks steps(all_steps, transposes ? kStepsInTransposition : budget);
    const Chunks rows = chunks_of(rows_.tiles(), ceil_div(budget, in_row));
    const Chunks planes =
        chunks_of(element_count(plane_shape()), ceil_div(budget, in_row * rows_.tiles()));
    const Coordinates block = b_.parallel({planes.count, rows.count, steps.count});
    return emit({planes.begin(block[0]), planes.end(block[0]), rows.begin(block[1]),
                 rows.end(block[1]), steps.count, steps.count - 1 - block[2]});
  }

  double estimate() {
    double scale = rows_.keep_largest_segment();
    for (Dimension& dimension : outer_) scale *= dimension.keep_largest_segment();
    b_.parallel({1});
    return scale * count_instructions(
                       emit({0, element_count(plane_shape()), 0, rows_.tiles(), 1, 0}).kernel);
  }

 private:
  /// A Share is the work of one block. A plane is a point of the outer dimensions.
  struct Share {
    Expr first_plane;
    Expr end_of_planes;
    Expr first_row_tile;
    Expr end_of_row_tiles;
    /// Each piece of the inner loop is cut into this many chunks, of which the block has one.
    Extent chunks;
    Expr chunks_after;
  };

  /// Returns the cuts of merged axes, which have inner ones only if a single axis is longer than 1.
  std::vector<Extent> cuts_of(int first_axis, const Shape& shape) const {
    const auto is_long = [](const Extent& extent) { return extent != 1; };
    if (std::ranges::count_if(shape, is_long) != 1) return {0, element_count(shape)};
    return pattern_[first_axis +
                    static_cast<int>(std::ranges::find_if(shape, is_long) - shape.begin())]
        .cuts;
  }

  /// A vector of channels that has a cut or padding within it is a piece by itself.
  std::vector<Extent> in_vectors(const std::vector<Extent>& cuts, int lanes) const {
    if (reduction_ || !is_fixed(cuts)) return {0, ceil_div(cuts.back(), lanes)};
    std::vector<Extent> vectors{0};
    for (const int64_t cut : fixed(cuts))
      for (const int64_t vector : {cut / lanes, ceil_div(cut, lanes)})
        if (vector > vectors.back().fixed()) vectors.emplace_back(vector);
    return vectors;
  }

  Dimension dimension(int first_axis, int end_of_axes, int64_t tile_size) const {
    const Shape& whole = pattern_.shape();
    Dimension result{first_axis, Shape(whole.begin() + first_axis, whole.begin() + end_of_axes)};
    std::vector<Extent> cuts = cuts_of(first_axis, result.shape);
    if (traversal_.direction == Lanes::AcrossChannels && first_axis == kChannelAxis) {
      result.lanes = traversal_.lanes;
      cuts = in_vectors(cuts, result.lanes);
    }
    for (size_t piece = 0; piece + 1 < cuts.size(); ++piece)
      result.add_piece(cuts[piece], cuts[piece + 1] - cuts[piece], tile_size);
    return result;
  }

  Shape plane_shape() const {
    Shape shape;
    for (const Dimension& dimension : outer_) shape.push_back(dimension.tiles());
    return shape;
  }

  KernelLaunch emit(const Share& share) {
    b_.loop("plane", share.first_plane, share.end_of_planes,
            [&](const Expr& plane) { emit_plane(share, unflatten(plane, plane_shape()), 0); });
    KernelLaunch launch = access_.finish();
    merge_loads(launch.kernel);
    hoist_loads(launch.kernel);
    return launch;
  }

  /// Branches to the segment of each outer dimension from `next` on.
  void emit_plane(const Share& share, const Coordinates& plane, size_t next) {
    if (next == outer_.size()) return emit_rows(share);
    const Dimension& dimension = outer_[next];
    for (const Segment& segment : dimension.segments) {
      const Expr number = plane[next] - segment.first_tile;
      const Expr is_chosen = (number >= 0) & (number < segment.tiles);
      b_.branch(dimension.segments.size() == 1 ? boolean(true) : is_chosen, [&] {
        dimension.set_coordinates(at_, segment.tile(b_, number).start);
        emit_plane(share, plane, next + 1);
      });
    }
  }

  void emit_rows(const Share& share) {
    const std::vector<Extent> cuts = cuts_of(traversal_.first_inner_axis, inner_);
    for (const Segment& segment : rows_.segments)
      b_.loop("row", max(share.first_row_tile - segment.first_tile, 0),
              min(share.end_of_row_tiles - segment.first_tile, segment.tiles),
              [&](const Expr& number) {
                const Tile rows = segment.tile(b_, number);
                for (size_t piece = 0; piece + 1 < cuts.size(); ++piece)
                  emit_piece(share, rows, cuts[piece], cuts[piece + 1] - cuts[piece]);
              });
  }

  void emit_piece(const Share& share, const Tile& rows, const Extent& start, const Extent& length) {
    const auto step = static_cast<int>(
        std::bit_floor<uint64_t>(std::clamp<int64_t>(length.bounds().max, 1, step_)));
    const int64_t size = step * traversal_.unrolled_steps;
    const Segment whole{0, length / size, start, size};
    // The chunks are counted from the end, so that the tail overlaps a tile of its own block.
    const Extent in_chunk = ceil_div(whole.tiles, share.chunks);
    const Expr end = whole.tiles - share.chunks_after * in_chunk;
    b_.loop("step", max(end - in_chunk, 0), end, [&](const Expr& number) {
      const Tile tile = whole.tile(b_, number);
      Coordinates starts;
      for (int64_t done = 0; done < size; done += step) starts.push_back(tile.start + done);
      emit_tile(rows, starts, step);
    });
    if (length.is_multiple_of(size)) return;
    b_.branch(equal(share.chunks_after, 0), [&] {
      emit_tail(rows, start, length, whole.tiles * traversal_.unrolled_steps, step);
    });
  }

  void emit_tail(const Tile& rows, const Extent& start, const Extent& length,
                 const Extent& steps_done, int step) {
    if (length.is_fixed()) {
      Coordinates starts;
      for (int64_t done = steps_done.fixed() * step; done < length.fixed(); done += step)
        starts.emplace_back(start + std::min(done, length.fixed() - step));
      return emit_tile(rows, starts, step);
    }
    const auto by_vectors = [&] {
      b_.loop("tail", steps_done, ceil_div(length, step), [&](const Expr& number) {
        const Expr place =
            b_.let_within("place", min(number * step, length - step), {0, length - step});
        emit_tile(rows, {place + start}, step);
      });
    };
    const auto by_elements = [&] {
      b_.loops("element", {rows.size, length}, [&](const Coordinates& at) {
        emit_tile({0, rows.start + at[0], 1}, {at[1] + start}, 1);
      });
    };
    b_.branch(step == 1 ? boolean(true) : Expr(length) >= step, by_vectors, by_elements);
  }

  /// Computes `lanes` elements from each of `starts` along the inner loop, in each of the rows.
  void emit_tile(const Tile& rows, const Coordinates& starts, int lanes) {
    const auto store_all = [&] {
      for (int64_t row = 0; row < rows.size; ++row) {
        rows_.set_coordinates(at_, rows.start + row);
        for (const Expr& start : starts) {
          std::ranges::copy(unflatten(ramp(start, lanes), inner_),
                            at_.begin() + traversal_.first_inner_axis);
          store(pattern_.in_output(at_));
        }
      }
    };
    if (reduction_) return store_all();
    access_.remember_elements(store_all);
  }

  void store(const Coordinates& at) {
    if (!reduction_) return access_.store(at);
    const int k_lanes = traversal_.direction == Lanes::AlongReduction ? traversal_.lanes : 1;
    access_.store(at, reduce_in_turns(access_, *reduction_, at, k_lanes));
  }

  const AccessPattern& pattern_;
  Traversal traversal_;
  KernelBuilder b_;
  TaskAccess access_;
  std::optional<AnchorReduction> reduction_;
  std::vector<Dimension> outer_;
  Dimension rows_;
  Shape inner_;
  int step_;        ///< A step of the inner loop covers this many of its elements.
  Coordinates at_;  ///< The code that is being emitted is for these coordinates.
};

}  // namespace

KernelLaunch traverse(const Task& task, const AccessPattern& pattern, const Traversal& traversal) {
  return LoopNest(task, pattern, traversal).build();
}

double instructions_to_traverse(const Task& task, const AccessPattern& pattern,
                                const Traversal& traversal) {
  return LoopNest(task, pattern, traversal).estimate();
}

}  // namespace onnxc::cpu
