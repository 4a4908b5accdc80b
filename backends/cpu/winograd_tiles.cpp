#include "backends/cpu/winograd_tiles.h"

#include <algorithm>

#include "backends/common/reduction.h"
#include "ir/coordinates.h"
#include "support/parallel_for.h"

namespace onnxc::cpu {
namespace {

/// With this, a layer's error stays near 1e-5 of its largest output.
constexpr double kMostErrorGrowth = 50;
constexpr int64_t kMostTapsOfPhase = 7;
/// With fewer terms, the transforms cost more than they save.
constexpr int64_t kFewestTerms = 8;
constexpr int64_t kMostUnrolledTermVectors = 4;

WinogradAxis make_axis(const WindowAxis& axis, int64_t outputs) {
  const int64_t taps = WinogradTiles::taps_along(axis);
  return {taps == 1 ? 1 : std::min(outputs, WinogradAxis::kLongestSide + 1 - taps), taps};
}

/// The transformed taps of one phase, as a matrix of positions by the window's own taps.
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

/// Multiplies each of the `outer` matrices in `values`, whose rows have `inner` elements, by
/// `matrix`.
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

}  // namespace

bool WinogradTiles::accepts(const Task& task) {
  if (!is_dense_conv(task) || !suits_winograd(task.body, *task.anchor())) return false;
  if (factor_type(task, 0) != ElementType::Float32 || factor_type(task, 1) != ElementType::Float32)
    return false;
  const ConvGeometry conv(task);
  const WindowAxis& down = window_of(task)[0];
  const WindowAxis& across = window_of(task)[1];
  return std::max(taps_along(down), taps_along(across)) <= kMostTapsOfPhase &&
         conv.channels * phases_of(down) * phases_of(across) >= kFewestTerms;
}

WinogradTiles::WinogradTiles(const Task& task, int lanes, int64_t height, int64_t width)
    : task_(task),
      conv_(task),
      window_(window_of(task)),
      lanes_(lanes),
      is_blocked_(task.body.values[conv_.image].layout.is_blocked()),
      phases_down_(phases_of(window_[0])),
      phases_across_(phases_of(window_[1])),
      channels_(is_blocked_ && phases_down_ * phases_across_ > 1 ? round_up(conv_.channels, lanes)
                                                                 : conv_.channels),
      down_(make_axis(window_[0], height)),
      across_(make_axis(window_[1], width)) {
  while (down_.error_growth() * across_.error_growth() > kMostErrorGrowth) {
    WinogradAxis& worse = down_.error_growth() > across_.error_growth() ? down_ : across_;
    worse = {worse.outputs() - 1, worse.taps()};
  }
  const Shape& output = task.result().type.shape;
  tiles_ = {conv_.images, ceil_div(output[2], down_.outputs()),
            ceil_div(output[3], across_.outputs())};
}

BufferId WinogradTiles::add_half_done(KernelBuilder& b) const {
  return b.add_buffer(
      {"half_done", ElementType::Float32, positions() * lanes_, MemorySpace::Scratch, true});
}

Expr WinogradTiles::half_done_at(const Expr& row, const Expr& column) const {
  return ramp((row * across_.side() + column) * lanes_, lanes_);
}

void WinogradTiles::for_term_vectors(KernelBuilder& b, const KernelBuilder::LoopBody& body) const {
  const int64_t vectors = ceil_div(terms(), lanes_);
  // Unrolled, each gathered lane has a known channel and phase.
  if (is_blocked_ || vectors > kMostUnrolledTermVectors) return b.loop("terms", vectors, body);
  for (int64_t vector = 0; vector < vectors; ++vector) body(vector);
}

void WinogradTiles::transform_inputs(TaskAccess& access, BufferId half_done, const Expr& tile,
                                     const Expr& term_vector, const Place& to) const {
  KernelBuilder& b = access.builder();
  const Shape& image = task_.body.shape(conv_.image);
  Expr channels = ramp(term_vector * lanes_, lanes_);
  Expr phase = 0;
  if (!is_blocked_) channels = min(channels, terms() - 1);
  if (terms() > channels_) {
    phase = is_blocked_ ? term_vector / (channels_ / lanes_) : channels / channels_;
    channels = is_blocked_ ? ramp(term_vector % (channels_ / lanes_) * lanes_, lanes_)
                           : channels % channels_;
  }

  const Coordinates at = unflatten(tile, tiles_);
  const Expr number = b.let("image", at[0]);
  const Expr top = b.let("top", window_[0].input_at<Expr>(at[1] * down_.outputs(), 0));
  const Expr left = b.let("left", window_[1].input_at<Expr>(at[2] * across_.outputs(), 0));
  // Where a row of the tile can start and lie wholly inside the image.
  const Interval inner_rows{0, image[2] - phases_down_};
  const Interval inner_columns{
      0, image[3] - phases_across_ - (across_.side() - 1) * window_[1].stride};

  const VariableId largest = b.variable("largest", splat(literal(ElementType::Int32, 0), lanes_));
  b.loop("row", down_.side(), [&](const Expr& row) {
    const auto transform_row = [&](const Expr& y, const Expr& x) {
      std::vector<Expr> pixels;
      pixels.reserve(across_.side());
      for (int64_t column = 0; column < across_.side(); ++column)
        pixels.push_back(
            access.load(conv_.image, {number, channels, y + phase / phases_across_,
                                      x + column * window_[1].stride + phase % phases_across_}));
      for (int64_t column = 0; const Expr& value : across_.transform_inputs(pixels))
        b.store(half_done, half_done_at(row, column++), value);
      b.assign(largest, max(b.read(largest), largest_magnitude(pixels)));
    };
    const Expr y = top + row * window_[0].stride;
    b.branch((y >= 0) & (y <= inner_rows.max) & (left >= 0) & (left <= inner_columns.max),
             [&] { transform_row(b.let("y", y, inner_rows), b.let("x", left, inner_columns)); },
             [&] { transform_row(y, left); });
  });
  b.store(to.buffer, to.offsets(positions()), bitcast(b.read(largest), ElementType::Float32));
  b.loop("column", across_.side(), [&](const Expr& column) {
    std::vector<Expr> values;
    values.reserve(down_.side());
    for (int64_t row = 0; row < down_.side(); ++row)
      values.push_back(b.load(half_done, half_done_at(row, column)));
    for (int64_t row = 0; const Expr& value : down_.transform_inputs(values))
      b.store(to.buffer, to.offsets(column + row++ * across_.side()), value);
  });
}

void WinogradTiles::transform_products(TaskAccess& access, BufferId half_done, const Expr& tile,
                                       const Expr& filter_vector, const Place& from) const {
  KernelBuilder& b = access.builder();
  const Shape& output = task_.result().type.shape;
  b.loop("column", across_.side(), [&](const Expr& column) {
    std::vector<Expr> products;
    products.reserve(down_.side());
    for (int64_t row = 0; row < down_.side(); ++row)
      products.push_back(b.load(from.buffer, from.offsets(column + row * across_.side())));
    for (int64_t row = 0; const Expr& value : down_.transform_products(products))
      b.store(half_done, half_done_at(row++, column), value);
  });

  const Coordinates at = unflatten(tile, tiles_);
  const Expr number = b.let("image", at[0]);
  const Expr top = b.let("top", at[1] * down_.outputs());
  const Expr left = b.let("left", at[2] * across_.outputs());
  b.loop("row", min(output[2] - top, down_.outputs()), [&](const Expr& row) {
    const Expr y = b.let("y", top + row, Interval::below(output[2]));
    std::vector<Expr> values;
    values.reserve(across_.side());
    for (int64_t column = 0; column < across_.side(); ++column)
      values.push_back(b.load(half_done, half_done_at(row, column)));
    for (int64_t column = 0; const Expr& value : across_.transform_products(values)) {
      const Expr x = left + column++;
      b.branch(x < output[3], [&] {
        access.store({number, ramp(filter_vector * lanes_, lanes_), y,
                      b.let("x", x, Interval::below(output[3]))},
                     value);
      });
    }
  });
}

WinogradGuard::GuardedTile WinogradTiles::guarded(const Expr& tile,
                                                  const Verdicts& verdicts) const {
  const Coordinates at = unflatten(tile, tiles_);
  const Expr first = (tile - verdicts.first_tile) * guard().verdict_count();
  return {at[0], at[1] * down_.outputs(), at[2] * across_.outputs(), verdicts.buffer,
          [first](const Expr& number) { return first + number; }};
}

void WinogradTiles::judge(TaskAccess& access, const Expr& tile, const Verdicts& verdicts,
                          const std::function<Expr(const Expr& term_vector)>& largest_of) const {
  KernelBuilder& b = access.builder();
  const auto largest_over = [&](int64_t vectors, int lanes, const auto& vector_at) {
    const VariableId largest = b.variable("largest", splat(literal(ElementType::Int32, 0), lanes));
    b.loop("vector", vectors, [&](const Expr& vector) {
      accumulate(b, Combiner::Max, largest, magnitude_of(vector_at(vector)));
    });
    return combine_lanes(Op::Max, b.read(largest));
  };
  const WinogradGuard::GuardedTile where = guarded(tile, verdicts);
  const int channels_in_load = is_blocked_ ? lanes_ : 1;
  guard().judge(b, where, largest_over(ceil_div(terms(), lanes_), lanes_, largest_of),
                [&](const Expr& y, const Expr& x) {
                  return largest_over(
                      ceil_div(conv_.channels, channels_in_load), channels_in_load,
                      [&](const Expr& load) {
                        const Expr channels = ramp(load * channels_in_load, channels_in_load);
                        return access.load(conv_.image, {where.image, channels, y, x});
                      });
                });
}

void WinogradTiles::repair(TaskAccess& access, const Expr& tile, const Verdicts& verdicts,
                           const Expr& filter_vector, const Weights& weights) const {
  guard().repair(access, guarded(tile, verdicts), 0, down_.outputs(),
                 ramp(filter_vector * lanes_, lanes_),
                 [&](int64_t position, const Expr& phase, const Expr& channel) {
                   return weights(position, phase * channels_ + channel);
                 });
}

Packing WinogradTiles::weight_transform(int64_t filters_in_group) const {
  std::vector<std::pair<WinogradAxis::Matrix, WinogradAxis::Matrix>> phases;
  phases.reserve(phases_down_ * phases_across_);
  for (int64_t phase = 0; phase < phases_down_ * phases_across_; ++phase)
    phases.emplace_back(phase_matrix(down_, window_[0], phase / phases_across_),
                        phase_matrix(across_, window_[1], phase % phases_across_));
  const TensorType type{
      ElementType::Float32,
      {ceil_div(conv_.filters, filters_in_group), positions(), terms(), filters_in_group}};

  return [=, conv = conv_, channels = channels_](const Tensor& weights) {
    const std::span<const float> source = weights.elements<float>();
    const int64_t width = weights.shape()[3];
    const int64_t taps = weights.shape()[2] * width;
    Bytes bytes(type.bytes());
    auto* result = reinterpret_cast<float*>(bytes.data());
    // A group's filters are transformed side by side, as they lie in the result.
    parallel_for(type.shape[0], [&](size_t group) {
      const int64_t first = static_cast<int64_t>(group) * filters_in_group;
      std::vector<double> window(taps * filters_in_group);
      for (int64_t channel = 0; channel < conv.channels; ++channel) {
        for (int64_t filter = first; filter < std::min(first + filters_in_group, conv.filters);
             ++filter)
          for (int64_t tap = 0; tap < taps; ++tap)
            window[tap * filters_in_group + filter - first] =
                source[(filter * conv.channels + channel) * taps + tap];
        for (int64_t term = channel; const auto& [down, across] : phases) {
          const std::vector<double> tile =
              times_each(across, times_each(down, window, 1, width * filters_in_group), down.size(),
                         filters_in_group);
          for (int64_t position = 0; position < type.shape[1]; ++position)
            std::copy_n(&tile[position * filters_in_group], filters_in_group,
                        result + ((group * type.shape[1] + position) * type.shape[2] + term) *
                                     filters_in_group);
          term += channels;
        }
      }
    });
    return Tensor(type, std::move(bytes));
  };
}

}  // namespace onnxc::cpu
