#include "backends/winograd/tiles.h"

#include <algorithm>

#include "ir/coordinates.h"
#include "support/parallel_for.h"

namespace onnxc {
namespace {

/// This limits a tile's rounding error, relative to a direct convolution's, so that a layer's error
/// stays near 1e-5 of its largest output.
constexpr double kMostErrorGrowth = 50;
constexpr int64_t kMostTapsInPhase = 7;
/// With a shorter K, the transforms cost more than they save.
constexpr int64_t kShortestK = 8;

FixedShape phases_of(const Window& window) {
  return {std::min(window[0].stride, window[0].taps), std::min(window[1].stride, window[1].taps)};
}

bool has_tiles(const Task& task, int64_t most_taps_in_phase) {
  if (!is_dense_conv(task) || !suits_winograd(task.body, *task.anchor())) return false;
  const Window& window = window_of(task);
  return std::max(WinogradTiles::taps_in_phase(window[0]),
                  WinogradTiles::taps_in_phase(window[1])) <= most_taps_in_phase &&
         ConvGeometry(task).channels * element_count(phases_of(window)) >= kShortestK;
}

/// Returns the largest magnitude of a narrow factor. One of Int16 is a byte less a zero point.
int64_t largest_factor(ElementType type) { return type == ElementType::Int8 ? 128 : UINT8_MAX; }

/// Returns the matrix that takes all the window's taps along an axis to one phase's positions.
WinogradAxis::Matrix phase_matrix(const WinogradAxis& winograd, const WindowAxis& axis,
                                  int64_t phase) {
  WinogradAxis::Matrix matrix;
  for (const std::vector<double>& row : winograd.weight_matrix()) {
    matrix.emplace_back(axis.taps);
    for (int64_t tap = phase; tap < axis.taps; tap += axis.stride)
      matrix.back()[tap] = row[tap / axis.stride];
  }
  return matrix;
}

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
  return has_tiles(task, kMostTapsInPhase) && is_float(operand_types(task).c);
}

bool WinogradTiles::accepts_integers(const Task& task) {
  if (!has_tiles(task, WinogradAxis::kLongestExactSide - 1)) return false;
  const OperandTypes types = operand_types(task);
  if (types.c != ElementType::Int32 || byte_size(types.a) > 2 || byte_size(types.b) > 2)
    return false;
  // Each axis shifts one bit out of the sum. The proof rests on the types alone, because all the
  // tasks of a workload share one kernel.
  const int64_t products = ConvGeometry(task).channels * tap_count(window_of(task));
  return products * largest_factor(types.a) * largest_factor(types.b) <= INT32_MAX >> 2;
}

WinogradAxis WinogradTiles::make_axis(int64_t outputs, int64_t taps) const {
  const int64_t side = is_exact_ ? WinogradAxis::kLongestExactSide : WinogradAxis::kLongestSide;
  outputs = taps == 1 ? 1 : std::min(outputs, side + 1 - taps);
  return is_exact_ ? WinogradAxis::exact(outputs, taps) : WinogradAxis(outputs, taps);
}

/// Returns what limits the size of a tile. Over two axes the factors multiply.
double WinogradTiles::growth_of(const WinogradAxis& axis) const {
  return is_exact_ ? axis.weight_gain() : axis.error_growth();
}

WinogradTiles::WinogradTiles(const Task& task, int64_t height, int64_t width)
    : task_(task),
      is_exact_(!is_float(operand_types(task).c)),
      phases_(phases_of(window_of(task))),
      padded_channels_(ConvGeometry(task).channels),
      down_(make_axis(height, taps_in_phase(window_of(task)[0]))),
      across_(make_axis(width, taps_in_phase(window_of(task)[1]))) {
  // A vector of a blocked image must not straddle two phases.
  if (element_count(phases_) > 1)
    padded_channels_ =
        round_up(padded_channels_, task.body.values[ConvGeometry(task).image].layout.channel_block);
  const double most_growth =
      is_exact_ ? INT16_MAX / static_cast<double>(largest_factor(operand_types(task).b))
                : kMostErrorGrowth;
  while (growth_of(down_) * growth_of(across_) > most_growth) {
    WinogradAxis& worse = growth_of(down_) > growth_of(across_) ? down_ : across_;
    worse = make_axis(worse.outputs() - 1, worse.taps());
  }
  const Shape& output = task.result().type.shape;
  tiles_ = {output[0], ceil_div(output[2], down_.outputs()),
            ceil_div(output[3], across_.outputs())};
  count_ = element_count(tiles_);
}

Coordinates WinogradTiles::corner(const Expr& tile, const Expr& channels) const {
  const Coordinates at = unflatten(tile, tiles_);
  return {at[0], channels, at[1] * down_.outputs(), at[2] * across_.outputs()};
}

Contraction WinogradTiles::contraction(ElementType operand_type, int64_t filters_in_group) const {
  const ConvGeometry conv(task_);
  const Shape batch{ceil_div(conv.filters, filters_in_group), positions()};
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
  const auto element = [&](int64_t column) { return read(row, column); };
  for (int64_t column = 0; const Expr& value : across_.transform(transform, element))
    write(row, column++, value);
}

void WinogradTiles::transform_column(WinogradTransform transform, const Expr& column,
                                     const Reader& read, const Writer& write) const {
  const auto element = [&](int64_t row) { return read(row, column); };
  for (int64_t row = 0; const Expr& value : down_.transform(transform, element))
    write(row++, column, value);
}

/// `type` is [groups, positions, K, filters of a group]. The transform is computed in double.
Packing WinogradTiles::weight_transform(const TensorType& type) const {
  const Window& window = window_of(task_);
  std::vector<std::pair<WinogradAxis::Matrix, WinogradAxis::Matrix>> phases;
  phases.reserve(element_count(phases_));
  for (int64_t phase = 0; phase < element_count(phases_); ++phase)
    phases.emplace_back(phase_matrix(down_, window[0], phase / phases_[1]),
                        phase_matrix(across_, window[1], phase % phases_[1]));

  return [=, shape = fixed(type.shape), conv = ConvGeometry(task_),
          padded = padded_channels_](const Tensor& weights) {
    const int64_t width = weights.shape()[3];
    const int64_t taps = weights.shape()[2] * width;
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
      for (int64_t k = channel; const auto& [down, across] : phases) {
        const std::vector<double> tile = times_each(
            across, times_each(down, taps_by_filter, 1, width * filters), down.size(), filters);
        for (int64_t position = 0; position < shape[1]; ++position)
          write_floats(bytes, type.element,
                       ((group * shape[1] + position) * shape[2] + k) * filters,
                       std::span(tile).subspan(position * filters, filters));
        k += padded;
      }
    });
    return Tensor(type, std::move(bytes));
  };
}

}  // namespace onnxc
