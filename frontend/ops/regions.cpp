// The operators in this file pool regions of interest. How much a bin covers depends on the data,
// so its reduction is as long as the largest bin needs, and is ragged: see AnchorReduction.

#include <cmath>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/interpolation.h"
#include "frontend/ops/reducing.h"

namespace onnxc {
namespace {

ValueId read_planar_image(OpContext& op) {
  const ValueId image = op.image(0, Types::Float);
  const Shape shape = op.b.shape(image);
  require(shape.size() == 4, "the image must have rows and columns");
  for (const int axis : {2, 3})
    op.b.require(is_less(0, shape[axis]), {"the image must have rows and columns"});
  return image;
}

/// Spans holds a range of whole numbers, such as pixels, for each bin of each region on one axis.
class Spans {
 public:
  /// `ends` gives a bin's first number and the one after its last, as floats. No span may be longer
  /// than `limit`.
  Spans(OpBuilder& b, const Extent& regions, int64_t bins, const Extent& limit,
        const std::function<std::pair<Expr, Expr>(const Expr& region, const Expr& bin)>& ends)
      : b_(b) {
    constexpr int64_t kTypicalLength = 4;
    using enum ElementType;
    firsts_ = b.map({regions, bins},
                    [&](const Coordinates& at) { return cast(ends(at[0], at[1]).first, Int32); });
    lengths_ = b.map({regions, bins}, [&](const Coordinates& at) {
      const auto [first, end] = ends(at[0], at[1]);
      return clamp(cast(end - first, Int32), 0, limit);
    });
    const int64_t most = std::clamp<int64_t>(limit.bounds().max, 1, kLargestRunTimeIndex);
    const ValueId longest = reduced(b, Combiner::Max, lengths_, {{0, 1}, false});
    longest_ = b.size_of(clamp(b.read(longest, {}), 1, most),
                         {"span", {1, most}, std::min(kTypicalLength, most)});
  }

  const Extent& longest() const { return longest_; }
  /// Returns the Index of a bin's first number, which must lie below `extent` if the bin has any.
  Expr first(const Expr& region, const Expr& bin, const Extent& extent) const {
    return index_below(b_.read(firsts_, {region, bin}), extent);
  }
  Expr length(const Expr& region, const Expr& bin) const {
    return index_within(b_.read(lengths_, {region, bin}), 0, longest_.bounds().max);
  }

 private:
  OpBuilder& b_;
  ValueId firsts_{};
  ValueId lengths_{};
  Extent longest_ = 1;
};

/// Combines `term` over the rows and columns of each bin of [regions, channels, rows, columns].
ValueId reduce_bins(OpBuilder& b, Combiner combiner, const Shape& shape, const Spans& rows,
                    const Spans& columns, const GraphBuilder::ReducedFormula& term) {
  return b.reduce(
      combiner, shape, {rows.longest(), columns.longest()},
      [&](const Coordinates& at, const Coordinates& over) {
        const Expr element = term(at, over);
        return select(
            (over[0] < rows.length(at[0], at[2])) & (over[1] < columns.length(at[0], at[3])),
            element, literal(element.element(), identity_of(combiner, element.element())));
      });
}

/// BinSamples describes where one bin of a region is sampled along one axis.
struct BinSamples {
  Expr start;
  Expr spacing;  ///< If an adaptive count exceeds 1, the spacing is above 1/2.
  Expr count;

  Expr position(const Expr& sample) const { return start + (sample + 0.5) * spacing; }
  /// Returns the number of the last sample at or before `coordinate`, clamped to those that exist.
  Expr sample_before(const Expr& coordinate) const {
    return select(count > 1, clamp(floor((coordinate - start) / spacing - 0.5), 0, count - 1), 0);
  }
};

/// RegionSampler lowers RoiAlign. Axis 0 is the image's height, and axis 1 its width.
class RegionSampler {
 public:
  explicit RegionSampler(OpContext& op)
      : b_(op.b),
        image_(read_planar_image(op)),
        regions_(op.input_like(1, image_)),
        image_numbers_(op.input(2, Types::Integer)),
        type_(b_.type(image_).element),
        extents_{b_.shape(image_)[2], b_.shape(image_)[3]},
        bins_{op.integer("output_height", 1), op.integer("output_width", 1)},
        samples_(op.integer("sampling_ratio", 0)),
        scale_(op.floating("spatial_scale", 1)),
        has_half_pixels_(op.opset() >= 16 &&
                         op.choice("coordinate_transformation_mode",
                                   {"half_pixel", "output_half_pixel"}) == "half_pixel") {
    const Shape numbers = b_.shape(image_numbers_);
    const Message mismatch("each region must have four coordinates and one batch index");
    b_.require(numbers.size() == 1 && b_.type(regions_).rank() == 2 ? 1 : 0, mismatch);
    const Extent count = b_.equate(numbers[0], b_.shape(regions_)[0], mismatch);
    regions_ = b_.conform(regions_, {count, 4}, mismatch);
    image_numbers_ = b_.conform(image_numbers_, {count}, mismatch);
    require(element_count(bins_) > 0 && samples_ <= 1 << 10,
            "the output must have bins, with at most 1024 samples along an axis");
    op.check_indices(image_numbers_, {"batch indices", {0, b_.shape(image_)[0] - 1}});
    shape_ = {count, b_.shape(image_)[kChannelAxis], bins_[0], bins_[1]};
  }

  ValueId average() { return samples_ > 0 ? average_of_fixed_samples() : average_of_any_samples(); }

  /// In max mode, ONNX takes the largest weighted pixel, not the largest interpolated sample.
  ValueId maximum() {
    const auto largest_at = [&](const Coordinates& at, const Coordinates& over) {
      std::vector<WeightedPixels> taps;
      for (const int axis : {0, 1}) {
        const BinSamples bin = bin_samples(at[0], axis, at[kFirstSpatialAxis + axis]);
        taps.push_back(
            taps_at(bin.position(first_sample(bin) + number_of(over[axis], type_)), axis));
      }
      const Elements terms = weighted_pixels(at, taps[0], taps[1]);
      return max(max(terms[0], terms[1]), max(terms[2], terms[3]));
    };
    if (samples_ > 0) return b_.reduce(Combiner::Max, shape_, {samples_, samples_}, largest_at);

    const Spans rows = samples_near_image(0);
    const Spans columns = samples_near_image(1);
    const ValueId maxima = reduce_bins(b_, Combiner::Max, shape_, rows, columns, largest_at);
    return b_.map(shape_, [&](const Coordinates& at) {
      const Expr has_samples = (rows.length(at[0], at[2]) > 0) & (columns.length(at[0], at[3]) > 0);
      return select(has_samples, b_.read(maxima, at), 0);
    });
  }

 private:
  BinSamples bin_samples(const Expr& region, int axis, const Expr& bin) const {
    const auto corner = [&](int entry) {
      return b_.read(regions_, {region, entry - axis}) * scale_ - (has_half_pixels_ ? 0.5 : 0);
    };
    const Expr length = has_half_pixels_ ? corner(3) - corner(1) : max(corner(3) - corner(1), 1);
    const Expr size = length / bins_[axis];
    const Expr count = samples_ > 0 ? literal(type_, samples_) : ceil(size);
    return {corner(1) + number_of(bin, type_) * size, size / max(count, 1), count};
  }

  /// Samples outside the image are all 0, so one on each side stands for all of them.
  Expr first_sample(const BinSamples& bin) const {
    return samples_ > 0 ? literal(type_, 0) : bin.sample_before(literal(type_, -1.5));
  }

  Spans samples_near_image(int axis) {
    const Extent most = 2 * extents_[axis] + 6;
    return {b_, shape_[0], bins_[axis], most, [&](const Expr& region, const Expr& number) {
              const BinSamples bin = bin_samples(region, axis, number);
              return std::pair(first_sample(bin), bin.count);
            }};
  }

  /// Returns the pixels from which each bin's samples are interpolated.
  Spans pixels_of_bins(int axis) {
    return {b_, shape_[0], bins_[axis], extents_[axis],
            [&](const Expr& region, const Expr& number) {
              const BinSamples bin = bin_samples(region, axis, number);
              const auto pixel_before = [&](const Expr& sample) {
                return floor(clamp(as_position(bin.position(sample)), 0, extents_[axis] - 1));
              };
              const Expr first = pixel_before(literal(type_, 0));
              const Expr end = min(pixel_before(bin.count - 1) + 2, extents_[axis]);
              return std::pair(first, select(bin.count > 0, end, first));
            }};
  }

  /// A position up to one pixel outside the image reads its edge, and one further out reads zero.
  WeightedPixels taps_at(const Expr& position, int axis) const {
    WeightedPixels taps = linear_taps(clamp(position, 0, extents_[axis] - 1));
    for (auto& [index, weight] : taps) {
      index = min(index, extents_[axis] - 1);
      weight = select((position >= -1) & (position <= extents_[axis]), weight, 0);
    }
    return taps;
  }

  Expr pixel(const Coordinates& at, const Expr& row, const Expr& column) const {
    const Expr number = cast(b_.read(image_numbers_, {at[0]}), ElementType::Int32);
    return b_.read(image_, {index_below(number, b_.shape(image_)[0]), at[1], row, column});
  }

  Elements weighted_pixels(const Coordinates& at, const WeightedPixels& rows,
                           const WeightedPixels& columns) const {
    Elements terms;
    for (const WeightedPixel& row : rows)
      for (const WeightedPixel& column : columns)
        terms.push_back(row.weight * column.weight * pixel(at, row.index, column.index));
    return terms;
  }

  ValueId average_of_fixed_samples() {
    const ValueId sums =
        b_.reduce(Combiner::Sum, shape_, {samples_, samples_},
                  [&](const Coordinates& at, const Coordinates& over) {
                    const auto taps = [&](int axis) {
                      const BinSamples bin = bin_samples(at[0], axis, at[kFirstSpatialAxis + axis]);
                      return taps_at(bin.position(number_of(over[axis], type_)), axis);
                    };
                    const Elements terms = weighted_pixels(at, taps(0), taps(1));
                    return terms[0] + terms[1] + terms[2] + terms[3];
                  });
    return unary(b_, sums, [&](const Expr& sum) { return sum / (samples_ * samples_); });
  }

  /// Returns each pixel's weight in each bin's average along one axis, as [regions, bins, pixels].
  ValueId pixel_shares(int axis, const Spans& pixels) {
    // Samples are at least 1/2 apart, so this many cover all within one pixel of a pixel.
    constexpr int kSamplesNearAPixel = 6;
    const Shape shape = {shape_[0], bins_[axis], pixels.longest()};
    return b_.reduce(Combiner::Sum, shape, {kSamplesNearAPixel},
                     [&](const Coordinates& at, const Coordinates& over) {
                       const BinSamples bin = bin_samples(at[0], axis, at[1]);
                       const Expr pixel = pixels.first(at[0], at[1], extents_[axis]) + at[2];
                       const Expr sample = bin.sample_before(number_of(pixel - 1, type_)) +
                                           number_of(over[0], type_);
                       Expr share = literal(type_, 0);
                       for (const auto& [index, weight] : taps_at(bin.position(sample), axis))
                         share = share + select(equal(index, pixel), weight, 0);
                       return select(sample < bin.count, share / bin.count, 0);
                     });
  }

  /// A bin has about a quarter as many pixels as its samples have taps, so this sums over those.
  ValueId average_of_any_samples() {
    const Spans rows = pixels_of_bins(0);
    const Spans columns = pixels_of_bins(1);
    const ValueId row_shares = pixel_shares(0, rows);
    const ValueId column_shares = pixel_shares(1, columns);
    return reduce_bins(
        b_, Combiner::Sum, shape_, rows, columns,
        [&](const Coordinates& at, const Coordinates& over) {
          return b_.read(row_shares, {at[0], at[2], over[0]}) *
                 b_.read(column_shares, {at[0], at[3], over[1]}) *
                 pixel(at, min(rows.first(at[0], at[2], extents_[0]) + over[0], extents_[0] - 1),
                       min(columns.first(at[0], at[3], extents_[1]) + over[1], extents_[1] - 1));
        });
  }

  OpBuilder& b_;
  ValueId image_;
  ValueId regions_;  ///< Each region is given as left, top, right and bottom.
  ValueId image_numbers_;
  ElementType type_;
  Shape extents_;
  FixedShape bins_;
  /// A bin has this many samples along each axis. If it is not positive, the count adapts to the
  /// region.
  int64_t samples_;
  float scale_;
  bool has_half_pixels_;
  Shape shape_;
};

Results roi_align(OpContext& op) {
  RegionSampler sampler(op);
  return op.choice("mode", {"avg", "max"}) == "avg" ? sampler.average() : sampler.maximum();
}

/// Each region is a batch index, left, top, right and bottom, with both ends included.
Results max_roi_pool(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId image = read_planar_image(op);
  const ValueId regions = op.input_like(1, image);
  const Shape source = b.shape(image);
  const auto bins = op.attribute<Integers>("pooled_shape");
  const float scale = op.floating("spatial_scale", 1);
  b.require(b.type(regions).rank() == 2 ? is_equal(b.shape(regions)[1], 5) : 0,
            {"each region must have five entries"});
  require(bins.size() == 2 && element_count(bins) > 0, "pooled_shape must be two positive extents");
  op.check_indices(regions, {.role = "batch indices", .allowed = {0, source[0] - 1}, .columns = 5});

  const Shape shape = {b.shape(regions)[0], source[kChannelAxis], bins[0], bins[1]};
  const auto pixels_along = [&](int axis) {
    const Extent& extent = source[kFirstSpatialAxis + axis];
    return Spans(b, shape[0], bins[axis], extent, [&](const Expr& region, const Expr& bin) {
      const auto corner = [&](int entry) {  // Ties round away from zero.
        const Expr x = as_position(b.read(regions, {region, entry - axis})) * scale;
        return select(x < 0, ceil(x - 0.5), floor(x + 0.5));
      };
      const Expr size = max(corner(4) - corner(2) + 1, 1) / bins[axis];
      const Expr number = number_of(bin, size.element());
      return std::pair(clamp(corner(2) + floor(number * size), 0, extent),
                       clamp(corner(2) + ceil((number + 1) * size), 0, extent));
    });
  };
  const Spans rows = pixels_along(0);
  const Spans columns = pixels_along(1);
  const ValueId maxima = reduce_bins(
      b, Combiner::Max, shape, rows, columns, [&](const Coordinates& at, const Coordinates& over) {
        const Expr number = cast(b.read(regions, {at[0], 0}), ElementType::Int32);
        return b.read(image,
                      {index_below(number, source[0]), at[1],
                       min(rows.first(at[0], at[2], source[2]) + over[0], source[2] - 1),
                       min(columns.first(at[0], at[3], source[3]) + over[1], source[3] - 1)});
      });
  return unary(b, maxima, [](const Expr& x) { return select(equal(x, -INFINITY), 0, x); });
}

}  // namespace

OperatorFamily region_operators() {
  return {"Regions of interest",
          {
              {"MaxRoiPool", 1, max_roi_pool},
              {"RoiAlign", 10, roi_align},
          }};
}

}  // namespace onnxc
