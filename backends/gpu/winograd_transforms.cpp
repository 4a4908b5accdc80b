#include "backends/gpu/winograd_transforms.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>

namespace onnxc::gpu {
namespace {

constexpr int kTaps = 3;

/// A sum in a variable is computed where it stands, before anything further is loaded.
void add_to(KernelBuilder& b, std::optional<VariableId>& sum, const Expr& term) {
  if (sum) return b.assign(*sum, b.read(*sum) + term);
  sum = b.variable("sum", term);
}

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

Expr WinogradTransforms::combine_rows(KernelBuilder& b, const std::vector<double>& coefficients,
                                      const TileElement& tile, int64_t column) {
  constexpr size_t kMostLoadsInFlight = 4;
  std::optional<VariableId> sum;
  std::vector<double> factors;
  std::vector<Expr> elements;
  for (int64_t row = 0; row < std::ssize(coefficients); ++row) {
    if (coefficients[row] == 0) continue;
    if (elements.size() == kMostLoadsInFlight)
      add_to(b, sum, weighted_sum(std::exchange(factors, {}), std::exchange(elements, {})));
    factors.push_back(coefficients[row]);
    elements.push_back(tile(row, column));
  }
  add_to(b, sum, weighted_sum(factors, elements));
  return b.read(sum.value());
}

std::vector<Expr> WinogradTransforms::transform_input_row(KernelBuilder& b, int64_t row,
                                                          const TileElement& tile) const {
  std::vector<Expr> columns;
  columns.reserve(side());
  for (int64_t column = 0; column < side(); ++column)
    columns.push_back(combine_rows(b, axis_.input_matrix()[row], tile, column));
  return axis_.transform_inputs(columns);
}

/// Each column is added to the outputs at once. That takes a few more additions than transforming
/// all columns together, but leaves registers for the epilogue.
std::vector<Expr> WinogradTransforms::transform_output_row(KernelBuilder& b, int64_t row,
                                                           const TileElement& products) const {
  const WinogradAxis::Matrix& matrix = axis_.output_matrix();
  std::vector<std::optional<VariableId>> sums(matrix.size());
  for (int64_t column = 0; column < side(); ++column) {
    const Expr combined = combine_rows(b, matrix[row], products, column);
    for (size_t output = 0; std::optional<VariableId> & sum : sums) {
      const double coefficient = matrix[output++][column];
      if (coefficient != 0) add_to(b, sum, weighted_sum({coefficient}, {combined}));
    }
  }
  std::vector<Expr> outputs;
  outputs.reserve(sums.size());
  for (const std::optional<VariableId>& sum : sums) outputs.push_back(b.read(sum.value()));
  return outputs;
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
        tap = weights.float_at(offset++);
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
