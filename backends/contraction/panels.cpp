#include "backends/contraction/panels.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace onnxc {
namespace {

constexpr int64_t kPadding = -1;

/// Returns, for each k of the layout, where column 0 of a matrix has it, or else kPadding.
std::vector<int64_t> source_offsets(const Contraction& contraction, const PanelLayout& layout) {
  std::vector<int64_t> offsets(layout.padded_k().fixed(), kPadding);
  for (int64_t k = 0, end = layout.k_order.size().fixed(); k < end; ++k) {
    const std::vector<int64_t> point = layout.k_order(k);
    if (point.back() >= contraction.channels.fixed()) continue;
    offsets[k] =
        contraction.weights->are_filters ? point.back() : point.back() * contraction.n.fixed();
    for (size_t axis = 0; axis < contraction.taps.size(); ++axis)
      offsets[k] = offsets[k] * contraction.taps[axis] + point[axis];
  }
  return offsets;
}

/// `Bits` is the unsigned integer of the elements' size.
template <typename Bits>
Tensor pack_panels(const Tensor& weights, const Contraction& contraction,
                   const PanelLayout& layout) {
  const std::vector<int64_t> offsets = source_offsets(contraction, layout);
  const int64_t matrices = element_count(contraction.weights->batch).fixed();
  const int64_t rows = contraction.k().fixed();
  const int64_t n = contraction.n.fixed();
  const int64_t column_stride = contraction.weights->are_filters ? rows : 1;
  const int64_t interleave = layout.interleave;
  const TensorType type{weights.type().element, {matrices * layout.matrix_size()}};
  Bytes bytes(type.bytes().fixed());
  auto* panel = reinterpret_cast<Bits*>(bytes.data());

  const auto pack_panel = [&](const Bits* first_column, int64_t columns, int64_t width) {
    for (int64_t k = 0; k < std::ssize(offsets); ++k) {
      Bits* to = panel + (k - k % interleave) * width + k % interleave;
      // Pairing moves each of a vec4's columns by a distance that depends only on the pack.
      std::array<int64_t, 4> moves{};
      for (int64_t lane = 0; layout.pairing != Pairing::None && lane < 4; ++lane) {
        const int64_t pack = k / interleave % 2;
        const int64_t place = paired_place(layout.pairing, pack, lane);
        moves[lane] = (place / 4 - pack) * width + place % 4 - lane;
      }
      for (int64_t column = 0; offsets[k] != kPadding && column < columns; ++column)
        to[(column + moves[column % 4]) * interleave] =
            first_column[offsets[k] + column * column_stride];
    }
    panel += std::ssize(offsets) * width;
  };
  for (int64_t matrix = 0; matrix < matrices; ++matrix) {
    const Bits* source = &weights.elements<Bits>()[matrix * rows * n];
    for (const TileRun& run : layout.panels.runs()) {
      for (int64_t tile = 0; tile < run.count; ++tile) {
        const int64_t first = (run.start + tile * run.size) * layout.lanes;
        const int64_t width = run.size * layout.lanes;
        pack_panel(source + first * column_stride, std::min(width, n - first), width);
      }
    }
  }
  return {type, std::move(bytes)};
}

WeightMatrices matrices_of(const Contraction& contraction) {
  return {element_count(contraction.weights->batch).fixed(), contraction.n.fixed(),
          contraction.channels.fixed(), element_count(contraction.taps),
          contraction.weights->are_filters};
}

SplitWeights split_as_proven(const Tensor& weights, const WeightMatrices& matrices,
                             const Excess& excess) {
  std::optional<SplitWeights> split = split_weights(weights, matrices, excess.limits, excess.steps);
  check(split.has_value(), "weights have no more excess than was proven");
  return *std::move(split);
}

}  // namespace

Expr PanelLayout::offsets_anywhere(const Expr& k, const Expr& n) const {
  const Expr vector = lane_of(n, 0) / lanes;
  Expr width = 0;
  Expr in_panel = 0;
  for (const TileRun& run : panels.runs()) {
    width = select(vector >= run.start, run.size, width);
    in_panel = select(vector >= run.start, (vector - run.start) % run.size, in_panel);
  }
  Expr pack = k / interleave;
  Expr lane = n % lanes;
  if (pairing != Pairing::None) {
    const Expr place = paired_place(pairing, pack % 2, lane);
    pack = pack / 2 * 2 + place / lanes;
    lane = place % lanes;
  }
  const Expr first = (vector - in_panel) * padded_k() + pack * interleave * width;
  return first * lanes + (in_panel * lanes + lane) * interleave + k % interleave;
}

Packing packing_of(const Contraction& contraction, const PanelLayout& layout) {
  // The packing outlives the task, to which the contraction's callbacks may refer.
  const Contraction sizes{.n = contraction.n,
                          .taps = contraction.taps,
                          .channels = contraction.channels,
                          .weights = contraction.weights};
  return [=](const Tensor& constant) {
    Tensor weights = sizes.weights->prepare ? sizes.weights->prepare(constant) : constant;
    if (layout.excess)
      weights = split_as_proven(weights, matrices_of(sizes), *layout.excess).within_limits;
    switch (byte_size(weights.type().element)) {
      case 1: return pack_panels<uint8_t>(weights, sizes, layout);
      case 2: return pack_panels<uint16_t>(weights, sizes, layout);
      default: return pack_panels<uint32_t>(weights, sizes, layout);
    }
  };
}

Packing packing_of_excess_places(const Contraction& contraction, const Excess& excess) {
  return [=, matrices = matrices_of(contraction)](const Tensor& weights) {
    const int64_t vectors = matrices.count * ceil_div(matrices.columns, excess.limits.lanes);
    std::vector<int32_t> list(vectors + 1);
    for (const ExcessStep& step : split_as_proven(weights, matrices, excess).excess) {
      ++list[step.vector + 1];
      list.push_back(static_cast<int32_t>(step.tap));
      list.push_back(static_cast<int32_t>(step.pack));
    }
    std::partial_sum(list.begin(), list.begin() + vectors + 1, list.begin());
    list.resize(vectors + 1 + 2 * excess.steps);
    return Tensor::from({ElementType::Int32, {std::ssize(list)}}, list);
  };
}

Packing packing_of_excess_weights(const Contraction& contraction, const Excess& excess) {
  return [=, matrices = matrices_of(contraction)](const Tensor& weights) {
    std::vector<int8_t> all;
    for (const ExcessStep& step : split_as_proven(weights, matrices, excess).excess)
      all.insert(all.end(), step.weights.begin(), step.weights.end());
    all.resize(excess.steps * excess.limits.lanes * excess.limits.pack());
    return Tensor::from({ElementType::Int8, {std::ssize(all)}}, all);
  };
}

}  // namespace onnxc
