#include "quantizer/block_codes.h"

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>

#include "support/parallel_for.h"

namespace onnxc {
namespace {

constexpr int64_t kBlock = BlockCodes::kBlock;
using WeightBlock = Eigen::Array<float, kBlock, 1>;

/// Threads take this many rows at a time. They are a cache line of a matrix that is stored [K, N].
constexpr int64_t kRowsInStrip = 16;
constexpr float kLargestNibble = 15;
constexpr float kMiddleByte = 128;

/// A CodeGrid is the set of numbers that a block's codes can stand for.
struct CodeGrid {
  float scale = 0;
  float zero_point = 0;
};

WeightBlock nearest_codes(const WeightBlock& weights, const CodeGrid& grid, float largest_code) {
  // Floats of this size are one apart, so the sum rounds.
  constexpr float kRounder = 0x1.8p23F;
  if (grid.scale == 0) return WeightBlock::Zero();
  const WeightBlock lifted =
      (weights / grid.scale + grid.zero_point).max(0.0F).min(largest_code) + kRounder;
  return lifted - kRounder;
}

/// Finds the grid of 16 codes with the least squared error, for weights whose largest magnitude is
/// 1. The grid that spans the weights is seldom the best. So grids of several widths are tried:
/// each assigns the codes, and a straight line is then fitted through the weights and their codes.
CodeGrid search_nibble_grid(const WeightBlock& weights) {
  // The range includes 0, since a zero point cannot lie beyond the codes.
  const float least = std::min(weights.minCoeff(), 0.0F);
  const float range = std::max(weights.maxCoeff(), 0.0F) - least;
  const float mean = weights.mean();
  const WeightBlock centred = weights - mean;

  CodeGrid best{range / kLargestNibble, -least / range * kLargestNibble};
  float most_explained = 0;
  const auto try_grid = [&](const CodeGrid& grid) {
    const WeightBlock codes = nearest_codes(weights, grid, kLargestNibble);
    const float mean_code = codes.mean();
    const float variance = (codes - mean_code).square().sum();
    const float covariance = (codes * centred).sum();
    if (variance == 0 || covariance * covariance <= most_explained * variance) return;
    const float scale = covariance / variance;
    const float zero_point = mean_code - mean / scale;
    if (zero_point < 0 || zero_point > kLargestNibble) return;
    most_explained = covariance * covariance / variance;
    best = {scale, zero_point};
  };
  // These are the codes, or parts of one, by which the extreme weights overshoot the grid's ends.
  constexpr std::array kOvershoots{-0.2F, 0.15F, 0.5F, 0.85F};
  for (const float below : kOvershoots) {
    for (const float above : kOvershoots) {
      const float scale = range / (kLargestNibble + below + above);
      try_grid({scale, -least / scale - below});
    }
  }
  try_grid(CodeGrid(best));
  return best;
}

/// Float16 scales take half the bytes. They serve unless some row's would leave its range.
bool scales_fit_halves(const std::vector<float>& largest_in_rows, float largest_code) {
  constexpr float kLeastScale = 0x1p-18F;  // Float16 has six bits left here.
  constexpr float kGreatestScale = 0x1p14F;
  return std::ranges::all_of(largest_in_rows, [&](float largest) {
    const float scale = 2 * largest / largest_code;
    return largest == 0 || (kLeastScale <= scale && scale <= kGreatestScale);
  });
}

class BlockEncoder {
 public:
  BlockEncoder(const WeightRows& matrix, int bits)
      : matrix_(matrix),
        has_zero_points_(bits == 4),
        largest_code_(static_cast<float>((1 << bits) - 1)),
        blocks_(ceil_div(matrix.length, kBlock)),
        largest_in_rows_(matrix.rows),
        codes_(matrix.rows * matrix.length),
        scales_(matrix.rows * blocks_),
        zero_points_(matrix.rows * blocks_),
        squared_errors_(matrix.rows),
        squared_weights_(matrix.rows) {}

  std::optional<BlockCodes> run() {
    for_blocks([&](int64_t row, int64_t, const WeightBlock& weights) {
      largest_in_rows_[row] = std::max(largest_in_rows_[row],
                                       weights.allFinite() ? weights.abs().maxCoeff() : INFINITY);
    });
    // A grid may reach a little past the weights, and must not overflow there.
    constexpr float kLargestWeight = 0x1p125F;
    if (std::ranges::max(largest_in_rows_) > kLargestWeight) return std::nullopt;
    has_half_scales_ = scales_fit_halves(largest_in_rows_, largest_code_);
    for_blocks(std::bind_front(&BlockEncoder::encode, this));

    using enum ElementType;
    const Shape of_blocks{matrix_.rows, blocks_};
    BlockCodes result{Tensor({UInt8, {matrix_.rows, matrix_.length}}, std::move(codes_)),
                      Tensor::from({Float32, of_blocks}, scales_)};
    if (has_zero_points_) result.zero_points = Tensor::from({UInt8, of_blocks}, zero_points_);
    const auto total = [](const std::vector<double>& of_rows) {
      return std::accumulate(of_rows.begin(), of_rows.end(), 0.0);
    };
    if (const double squares = total(squared_weights_); squares > 0)
      result.error = std::sqrt(total(squared_errors_) / squares);
    return result;
  }

 private:
  int64_t length_of(int64_t block) const {
    return std::min(kBlock, matrix_.length - block * kBlock);
  }

  /// Calls `use` for each block of each row. A short last block is filled with zeros. One thread
  /// takes all blocks of a row, in order.
  template <typename Use>
  void for_blocks(const Use& use) const {
    const bool has_floats = matrix_.tensor.type().element == ElementType::Float32;
    const float* floats = has_floats ? matrix_.tensor.elements<float>().data() : nullptr;
    parallel_for(ceil_div(matrix_.rows, kRowsInStrip), [&](size_t strip) {
      const int64_t begin = static_cast<int64_t>(strip) * kRowsInStrip;
      for (int64_t block = 0; block < blocks_; ++block) {
        for (int64_t row = begin; row < std::min(begin + kRowsInStrip, matrix_.rows); ++row) {
          WeightBlock weights = WeightBlock::Zero();
          const int64_t first = matrix_.first + row * matrix_.row_stride;
          for (int64_t i = 0, k = block * kBlock; i < length_of(block); ++i, ++k)
            weights[i] = has_floats ? floats[first + k * matrix_.stride] : matrix_.at(row, k);
          use(row, block, weights);
        }
      }
    });
  }

  /// Returns the block's grid as it will be stored.
  CodeGrid grid_for(const WeightBlock& weights) const {
    const float largest = weights.abs().maxCoeff();
    CodeGrid grid{largest / (kMiddleByte - 1), kMiddleByte};
    if (has_zero_points_ && largest > 0) {
      constexpr float kSteps = BlockCodes::kZeroPointSteps;
      grid = search_nibble_grid(weights / largest);
      grid = {grid.scale * largest, std::round(grid.zero_point * kSteps) / kSteps};
    }
    if (has_half_scales_) grid.scale = static_cast<float>(from_half_bits(to_half_bits(grid.scale)));
    return grid;
  }

  void encode(int64_t row, int64_t block, const WeightBlock& weights) {
    const CodeGrid grid = grid_for(weights);
    const WeightBlock codes = nearest_codes(weights, grid, largest_code_);
    scales_[row * blocks_ + block] = grid.scale;
    if (has_zero_points_ && grid.scale != 0)
      zero_points_[row * blocks_ + block] =
          static_cast<uint8_t>(grid.zero_point * BlockCodes::kZeroPointSteps);
    const WeightBlock errors = (codes - grid.zero_point) * grid.scale - weights;
    const int64_t length = length_of(block);
    for (int64_t i = 0; i < length; ++i)
      codes_[row * matrix_.length + block * kBlock + i] =
          static_cast<std::byte>(static_cast<uint8_t>(codes[i]));
    squared_errors_[row] += errors.head(length).cast<double>().square().sum();
    squared_weights_[row] += weights.cast<double>().square().sum();
  }

  const WeightRows& matrix_;
  bool has_zero_points_;
  float largest_code_;
  int64_t blocks_;
  bool has_half_scales_ = false;
  std::vector<float> largest_in_rows_;
  Bytes codes_;
  std::vector<float> scales_;
  std::vector<uint8_t> zero_points_;
  /// These are kept by row, so that their totals do not depend on the number of threads.
  std::vector<double> squared_errors_;
  std::vector<double> squared_weights_;
};

}  // namespace

float WeightRows::at(int64_t row, int64_t k) const {
  return static_cast<float>(tensor.float_at(first + row * row_stride + k * stride));
}

bool WeightRows::equals(const WeightRows& other) const {
  if (rows != other.rows || length != other.length) return false;
  const auto place = [](const WeightRows& matrix) {
    return std::tuple(matrix.tensor.bytes().data(), matrix.first, matrix.row_stride, matrix.stride);
  };
  if (place(*this) == place(other)) return true;
  for (int64_t begin = 0; begin < rows; begin += kRowsInStrip)
    for (int64_t k = 0; k < length; ++k)
      for (int64_t row = begin; row < std::min(begin + kRowsInStrip, rows); ++row)
        if (at(row, k) != other.at(row, k)) return false;
  return true;
}

Expr BlockCodes::weight(GraphBuilder& b, const Expr& row, const Expr& k) const {
  const auto read = [&](const Tensor& tensor, const Expr& column) {
    return cast(b.read(b.constant(tensor), {row, column}), ElementType::Float32);
  };
  const Expr code = read(codes, k);
  const Expr centred = zero_points ? code - read(*zero_points, k / kBlock) * (1.0 / kZeroPointSteps)
                                   : code - kMiddleByte;
  return centred * read(scales, k / kBlock);
}

std::optional<BlockCodes> encode_in_blocks(const WeightRows& matrix, int bits) {
  check(bits == 4 || bits == 8, "weights are encoded in 4 or 8 bits");
  return BlockEncoder(matrix, bits).run();
}

}  // namespace onnxc
