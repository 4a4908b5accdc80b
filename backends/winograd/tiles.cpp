#include "backends/winograd/tiles.h"

#include <algorithm>
#include <cmath>

#include "ir/coordinates.h"
#include "support/parallel_for.h"

namespace onnxc {
namespace {

constexpr int64_t kMostTapsInPhase = 7;
/// Transforming the weights takes time and memory with the square of this.
constexpr int64_t kMostTapsInFolds = 128;
/// With a shorter K, the transforms cost more than they save.
constexpr int64_t kShortestK = 8;

/// Returns how many times a direct convolution's rounding error a tile may have. That error grows
/// with the root of the sum's length. The worst output is off by about `2^-23 * growth * sqrt(k)`
/// of the outputs' mean magnitude, which must stay below the 1e-4 that a trial of the tuner allows.
double most_error_growth(int64_t k) {
  constexpr double kMostError = 8e-5;
  constexpr double kGrowthOfSmallTiles = 9;
  constexpr double kMostGrowth = 50;
  return std::clamp(kMostError / 0x1p-23 / std::sqrt(k), kGrowthOfSmallTiles, kMostGrowth);
}

WindowAxis window_down(const Task& task) {
  return window_of(task).size() == 1 ? WindowAxis{} : window_of(task).front();
}

Shape with_rows(Shape shape) {
  if (shape.size() == kFirstSpatialAxis + 1) shape.insert(shape.begin() + kFirstSpatialAxis, 1);
  return shape;
}

int64_t taps_in_phase(const WindowAxis& axis) { return ceil_div(axis.taps, axis.stride); }

bool has_tiles(const Task& task) {
  if (!is_dense_conv(task) || !suits_winograd(task.body, *task.anchor())) return false;
  int64_t k = ConvGeometry(task).channels;
  // Phases that lie side by side add nothing to K.
  for (const WindowAxis& axis : window_of(task))
    if (axis.taps <= axis.stride || axis.taps >= 2 * axis.stride)
      k *= std::min(axis.stride, axis.taps);
  return k >= kShortestK;
}

/// Returns the largest magnitude of a narrow factor. One of Int16 is a byte less a zero point.
int64_t largest_factor(ElementType type) { return type == ElementType::Int8 ? 128 : UINT8_MAX; }

/// `values` holds `outer` matrices with rows of `inner` elements. This multiplies `matrix` by each.
std::vector<double> times_each(const WinogradAxis::Matrix& matrix,
                               const std::vector<double>& values, size_t outer, size_t inner) {
  std::vector<double> result(outer * matrix.size() * inner);
  double* to = result.data();
  for (size_t i = 0; i < outer; ++i) {
    for (const std::vector<double>& row : matrix) {
      for (size_t tap = 0; tap < row.size(); ++tap) {
        const double factor = row[tap];
        const double* from = &values[(i * row.size() + tap) * inner];
        for (size_t k = 0; factor != 0 && k < inner; ++k) to[k] += factor * from[k];
      }
      to += inner;
    }
  }
  return result;
}

/// Rounds `values` into the elements of `bytes` from `offset` on.
void write_floats(Bytes& bytes, ElementType type, int64_t offset, std::span<const double> values) {
  if (type == ElementType::Float16) {
    std::ranges::transform(values, reinterpret_cast<uint16_t*>(bytes.data()) + offset,
                           to_half_bits);
  } else {
    std::ranges::copy(values, reinterpret_cast<float*>(bytes.data()) + offset);
  }
}

}  // namespace

bool WinogradTiles::accepts(const Task& task) {
  const auto has_transform = [](const WindowAxis& axis) {
    return taps_in_phase(axis) <= (axis.stride == 1 ? kMostTapsInFolds : kMostTapsInPhase);
  };
  return has_tiles(task) && is_float(operand_types(task).c) &&
         std::ranges::all_of(window_of(task), has_transform);
}

bool WinogradTiles::accepts_integers(const Task& task) {
  if (!has_tiles(task) || window_of(task).size() != 2) return false;
  const Window& window = window_of(task);
  const int64_t taps = std::max(taps_in_phase(window[0]), taps_in_phase(window[1]));
  if (taps < 3 || taps >= WinogradAxis::kLongestExactSide || window[0].dilation > 1 ||
      window[1].dilation > 1)
    return false;
  const OperandTypes types = operand_types(task);
  if (types.c != ElementType::Int32 || byte_size(types.a) > 2 || byte_size(types.b) > 2)
    return false;
  // Each axis shifts one bit out of the sum. The proof rests on the types alone, because all the
  // tasks of a workload share one kernel.
  const int64_t products = ConvGeometry(task).channels * tap_count(window_of(task));
  return products * largest_factor(types.a) * largest_factor(types.b) <= INT32_MAX >> 2;
}

/// Returns what limits the size of a tile. Over two axes the factors multiply.
double WinogradTiles::growth_of(const TileAxis& axis) const {
  return is_exact_ ? axis.winograd().weight_gain() : axis.error_growth();
}

WinogradTiles::WinogradTiles(const Task& task, int64_t height, int64_t width)
    : task_(task),
      is_exact_(!is_float(operand_types(task).c)),
      image_shape_(with_rows(task.body.shape(ConvGeometry(task).image))),
      output_shape_(with_rows(task.result().type.shape)),
      padded_channels_(ConvGeometry(task).channels),
      down_(window_down(task), height, is_exact_),
      across_(window_of(task).back(), width, is_exact_) {
  // A vector of a blocked image must not straddle two folds.
  if (element_count(folds()) > 1)
    padded_channels_ =
        round_up(padded_channels_, task.body.values[ConvGeometry(task).image].layout.channel_block);
  const double most_growth =
      is_exact_ ? INT16_MAX / static_cast<double>(largest_factor(operand_types(task).b))
                : most_error_growth(k());
  while (growth_of(down_) * growth_of(across_) > most_growth) {
    TileAxis& worse = growth_of(down_) > growth_of(across_) ? down_ : across_;
    worse = TileAxis(worse.window(), worse.outputs() - 1, is_exact_);
  }
  tiles_ = {output_shape_[0], down_.tiles(output_shape_[2]), across_.tiles(output_shape_[3])};
  count_ = element_count(tiles_);
}

Coordinates WinogradTiles::place_of(const Expr& tile) const { return unflatten(tile, tiles_); }

Coordinates WinogradTiles::corner(const Expr& tile, const Expr& channels) const {
  const Coordinates at = place_of(tile);
  return {at[0], channels, down_.first_output(at[1]), across_.first_output(at[2])};
}

Coordinates WinogradTiles::in_task(Coordinates at) const {
  if (window_of(task_).size() == 1) at.erase(at.begin() + kFirstSpatialAxis);
  return at;
}

Expr WinogradTiles::load_pixel(TaskAccess& access, const Coordinates& at) const {
  return access.load(ConvGeometry(task_).image, in_task(at));
}

void WinogradTiles::store_output(TaskAccess& access, const Coordinates& at,
                                 const Expr& value) const {
  access.store(in_task(at), value);
}

void WinogradTiles::for_positions_of(KernelBuilder& b, const Expr& matrix,
                                     const KernelBuilder::LoopBody& body) const {
  if (matrices() == positions()) return body(matrix);
  const auto along = [&](const TileAxis& axis, const Expr& weight,
                         const KernelBuilder::LoopBody& inner) {
    if (axis.weights() == axis.side()) return inner(weight);
    b.loop("sharer", axis.first_position(weight), axis.first_position(weight + 1), inner);
  };
  along(down_, matrix / across_.weights(), [&](const Expr& row) {
    along(across_, matrix % across_.weights(),
          [&](const Expr& column) { body(row * across_.side() + column); });
  });
}

Contraction WinogradTiles::contraction(ElementType operand_type, int64_t filters_in_group) const {
  const ConvGeometry conv(task_);
  const Shape batch{ceil_div(conv.filters, filters_in_group), matrices()};
  const TensorType transformed{operand_type, {batch[0], batch[1], k(), filters_in_group}};
  return {.types = {operand_type, operand_type},
          .batch = batch,
          .m = count(),
          .n = filters_in_group,
          .channels = k(),
          .weights = Weights{conv.weights, batch, false, weight_transform(transformed)}};
}

void WinogradTiles::transform_row(WinogradTransform transform, const Expr& row, const Reader& read,
                                  const Writer& write) const {
  across_.transform(
      transform, [&](int64_t column) { return read(row, column); },
      [&](int64_t column, const Expr& value) { write(row, column, value); });
}

void WinogradTiles::transform_column(WinogradTransform transform, const Expr& column,
                                     const Reader& read, const Writer& write) const {
  down_.transform(
      transform, [&](int64_t row) { return read(row, column); },
      [&](int64_t row, const Expr& value) { write(row, column, value); });
}

/// `type` is [groups, matrices, K, filters of a group]. The transform is computed in double.
Packing WinogradTiles::weight_transform(const TensorType& type) const {
  std::vector<std::pair<WinogradAxis::Matrix, WinogradAxis::Matrix>> of_folds;
  of_folds.reserve(element_count(folds()));
  for (int64_t fold = 0; fold < element_count(folds()); ++fold)
    of_folds.emplace_back(down_.weight_matrix(fold / across_.folds()),
                          across_.weight_matrix(fold % across_.folds()));

  return [=, shape = fixed(type.shape), conv = ConvGeometry(task_), padded = padded_channels_,
          width = across_.window().taps,
          taps = tap_count(window_of(task_))](const Tensor& weights) {
    const int64_t filters = shape[3];
    Bytes bytes(type.bytes().fixed());
    // A group's filters are transformed side by side, as they lie in the result.
    parallel_for(shape[0] * conv.channels, [&](int64_t job) {
      const int64_t group = job / conv.channels;
      const int64_t channel = job % conv.channels;
      std::vector<double> taps_by_filter(taps * filters);
      for (int64_t i = 0; i < std::min(filters, conv.filters - group * filters); ++i)
        for (int64_t tap = 0; tap < taps; ++tap)
          taps_by_filter[tap * filters + i] =
              weights.float_at(((group * filters + i) * conv.channels + channel) * taps + tap);
      for (int64_t k = channel; const auto& [down, across] : of_folds) {
        const std::vector<double> tile = times_each(
            across, times_each(down, taps_by_filter, 1, width * filters), down.size(), filters);
        for (int64_t matrix = 0; matrix < shape[1]; ++matrix)
          write_floats(bytes, type.element, ((group * shape[1] + matrix) * shape[2] + k) * filters,
                       std::span(tile).subspan(matrix * filters, filters));
        k += padded;
      }
    });
    return Tensor(type, std::move(bytes));
  };
}

}  // namespace onnxc
