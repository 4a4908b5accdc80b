#include "backends/winograd.h"

#include <algorithm>
#include <array>
#include <optional>

namespace onnxc {
namespace {

constexpr int kTaps = 3;

/// The sum of `coefficients[i] * values[first + i * stride]`, with no work for zeros and ones.
Expr weighted_sum(const std::vector<double>& coefficients, const std::vector<Expr>& values,
                  size_t first, size_t stride) {
  std::optional<Expr> sum;
  for (size_t i = 0; i < coefficients.size(); ++i) {
    const double factor = coefficients[i];
    const Expr& value = values[first + i * stride];
    if (factor == 0) continue;
    if (!sum) {
      sum = factor == 1 ? value : value * factor;
    } else if (factor == 1 || factor == -1) {
      sum = factor == 1 ? *sum + value : *sum - value;
    } else {
      sum = mul_add(value, factor, *sum);
    }
  }
  return sum.value();
}

}  // namespace

// The polynomials are evaluated at 0, 1, -1, for F(4, 3) also at 2 and -2, and at infinity.
Winograd::Winograd(int64_t outputs) {
  check(outputs == 2 || outputs == 4, "Winograd's tiles have 2 or 4 outputs");
  if (outputs == 2) {
    input_ = {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}};
    weight_ = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
    output_ = {{1, 1, 1, 0}, {0, 1, -1, -1}};
    return;
  }
  input_ = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
            {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
  weight_ = {{1 / 4.0, 0, 0},
             {-1 / 6.0, -1 / 6.0, -1 / 6.0},
             {-1 / 6.0, 1 / 6.0, -1 / 6.0},
             {1 / 24.0, 1 / 12.0, 1 / 6.0},
             {1 / 24.0, -1 / 12.0, 1 / 6.0},
             {0, 0, 1}};
  output_ = {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}};
}

std::vector<Expr> Winograd::transform(const Matrix& matrix, const std::vector<Expr>& tile) {
  const size_t side = matrix.front().size();
  std::vector<Expr> along_rows;
  for (size_t row = 0; row < side; ++row)
    for (const std::vector<double>& coefficients : matrix)
      along_rows.push_back(weighted_sum(coefficients, tile, row * side, 1));
  std::vector<Expr> result;
  for (const std::vector<double>& coefficients : matrix)
    for (size_t column = 0; column < matrix.size(); ++column)
      result.push_back(weighted_sum(coefficients, along_rows, column, matrix.size()));
  return result;
}

std::vector<Expr> Winograd::transform_row(KernelBuilder& b, const Matrix& matrix, int64_t row,
                                          const TileElement& tile) {
  const std::vector<double>& down = matrix[row];
  std::vector<Expr> combined;
  for (int64_t column = 0; column < std::ssize(down); ++column) {
    std::vector<Expr> elements(down.size(), 0);
    for (int64_t i = 0; i < std::ssize(down); ++i)
      if (down[i] != 0) elements[i] = tile(i, column);
    // A variable has the sum computed here, before the next column is loaded.
    combined.push_back(b.read(b.variable("column", weighted_sum(down, elements, 0, 1))));
  }
  std::vector<Expr> result;
  for (const std::vector<double>& across : matrix)
    result.push_back(weighted_sum(across, combined, 0, 1));
  return result;
}

int64_t Winograd::row_reads(const Matrix& matrix) {
  int64_t reads = 0;
  for (const std::vector<double>& row : matrix)
    reads += (std::ssize(row) - std::ranges::count(row, 0.0)) * std::ssize(row);
  return reads;
}

Tensor Winograd::transform_weights(const Tensor& weights) const {
  const int64_t filters = weights.shape()[0];
  const int64_t channels = weights.shape()[1];
  const TensorType type{ElementType::Float32, {side() * side(), channels, filters}};
  const std::span<const float> source = weights.elements<float>();
  Bytes bytes(type.bytes());
  auto* transformed = reinterpret_cast<float*>(bytes.data());
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t filter = 0; filter < filters; ++filter) {
      const float* taps = &source[(filter * channels + channel) * kTaps * kTaps];
      for (int64_t position = 0; const std::vector<double>& down : weight_) {
        std::array<double, kTaps> row{};
        for (int tap = 0; tap < kTaps * kTaps; ++tap)
          row[tap % kTaps] += down[tap / kTaps] * taps[tap];
        for (const std::vector<double>& across : weight_)
          transformed[(position++ * channels + channel) * filters + filter] =
              static_cast<float>(across[0] * row[0] + across[1] * row[1] + across[2] * row[2]);
      }
    }
  }
  return {type, std::move(bytes)};
}

}  // namespace onnxc
