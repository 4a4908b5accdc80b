#include "backends/gpu/winograd_transforms.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace onnxc::gpu {
namespace {

constexpr int kTaps = 3;

}  // namespace

std::vector<Expr> WinogradTransforms::transform(Transform along_axis,
                                                const std::vector<Expr>& tile) const {
  std::vector<std::vector<Expr>> columns;
  for (auto row = tile.begin(); row != tile.end(); row += side()) {
    const std::vector<Expr> values = (axis_.*along_axis)({row, row + side()});
    columns.resize(values.size());
    for (size_t column = 0; column < values.size(); ++column)
      columns[column].push_back(values[column]);
  }
  std::vector<Expr> result(columns.size() * columns.size(), 0);
  for (size_t column = 0; column < columns.size(); ++column)
    for (size_t row = 0; const Expr& value : (axis_.*along_axis)(columns[column]))
      result[row++ * columns.size() + column] = value;
  return result;
}

std::vector<Expr> WinogradTransforms::combine_rows(KernelBuilder& b,
                                                   const std::vector<double>& coefficients,
                                                   const TileElement& tile) {
  std::vector<Expr> combined;
  for (int64_t column = 0; column < std::ssize(coefficients); ++column) {
    std::vector<Expr> elements(coefficients.size(), 0);
    for (int64_t row = 0; row < std::ssize(coefficients); ++row)
      if (coefficients[row] != 0) elements[row] = tile(row, column);
    // A variable has the sum computed here, before the next column is loaded.
    combined.push_back(b.read(b.variable("column", weighted_sum(coefficients, elements))));
  }
  return combined;
}

int64_t WinogradTransforms::row_reads(const WinogradAxis::Matrix& matrix) {
  int64_t reads = 0;
  for (const std::vector<double>& row : matrix)
    reads += (std::ssize(row) - std::ranges::count(row, 0.0)) * std::ssize(row);
  return reads;
}

double WinogradTransforms::input_gain() const {
  double most = 0;
  for (const std::vector<double>& row : axis_.input_matrix()) {
    double gain = 0;
    for (const double coefficient : row) gain += std::abs(coefficient);
    most = std::max(most, gain);
  }
  return most * most;
}

Tensor WinogradTransforms::transform_weights(const Tensor& weights, ElementType element) const {
  const int64_t filters = weights.shape()[0];
  const int64_t channels = weights.shape()[1];
  const TensorType type{element, {side() * side(), channels, filters}};
  Bytes bytes(type.bytes());
  const auto write = [&](int64_t offset, double value) {
    if (element == ElementType::Float16) {
      reinterpret_cast<uint16_t*>(bytes.data())[offset] = to_half_bits(value);
    } else {
      reinterpret_cast<float*>(bytes.data())[offset] = static_cast<float>(value);
    }
  };
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t filter = 0; filter < filters; ++filter) {
      std::array<double, size_t{kTaps} * kTaps> taps{};
      for (int64_t offset = (filter * channels + channel) * std::ssize(taps); double& tap : taps)
        tap = weights.real_at(offset++);
      for (int64_t position = 0; const std::vector<double>& down : axis_.weight_matrix()) {
        std::array<double, kTaps> row{};
        for (int tap = 0; tap < kTaps * kTaps; ++tap)
          row[tap % kTaps] += down[tap / kTaps] * taps[tap];
        for (const std::vector<double>& across : axis_.weight_matrix())
          write((position++ * channels + channel) * filters + filter,
                across[0] * row[0] + across[1] * row[1] + across[2] * row[2]);
      }
    }
  }
  return {type, std::move(bytes)};
}

}  // namespace onnxc::gpu
