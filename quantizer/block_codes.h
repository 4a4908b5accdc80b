#pragma once

// This file turns the numbers of one matrix into codes in blocks. It knows nothing of graphs.

#include <optional>

#include "ir/graph_builder.h"

namespace onnxc {

/// A WeightRows views a Float32 or Float16 tensor as a matrix, whose blocks run along its rows. A
/// row is an entry of a table, or the K weights of one column of a product.
struct WeightRows {
  Tensor tensor;
  int64_t rows = 0;
  int64_t length = 0;
  /// Weight `k` of a row lies at the offset `first + row * row_stride + k * stride`.
  int64_t first = 0;
  int64_t row_stride = 0;
  int64_t stride = 0;

  float at(int64_t row, int64_t k) const;
  /// Returns whether the two have the same numbers, wherever those lie.
  bool equals(const WeightRows& other) const;
};

/// BlockCodes stand for the weights `(code - zero point) * scale`.
struct BlockCodes {
  static constexpr int64_t kBlock = 32;
  /// A zero point counts sixteenths of a code. That fits a block almost as well as a float would,
  /// and takes one byte.
  static constexpr int kZeroPointSteps = 16;

  Tensor codes;   ///< These are UInt8 [rows, length].
  Tensor scales;  ///< These are Float32 [rows, blocks], and fit Float16 where its range allows.
  /// These are UInt8 [rows, blocks]. Codes of 8 bits gain little by them, and centre on 128.
  std::optional<Tensor> zero_points;
  /// This is the norm of the weights' errors, over the norm of the weights.
  double error = 0;

  /// Adds the tensors to a graph, and returns the formula of the weight `k` of a row.
  Expr weight(GraphBuilder& b, const Expr& row, const Expr& k) const;
};

/// Encodes the matrix in 4 or 8 bits. Returns nothing if a weight is infinite, NaN or nearly
/// infinite. The same numbers always give the same codes.
std::optional<BlockCodes> encode_in_blocks(const WeightRows& matrix, int bits);

}  // namespace onnxc
