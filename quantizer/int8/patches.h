#pragma once

// These classes sum up the patches of a product over many samples. A patch here spans all groups.

#include <span>
#include <vector>

#include "quantizer/int8/product.h"

namespace onnxc {

/// Patches views one input of a product as its patches.
class Patches {
 public:
  /// `output` is the shape of the product's result for this input.
  Patches(const Product& product, Tensor input, const FixedShape& output);

  int64_t count() const { return planes_.outer * element_count(output_pixels_); }
  int64_t length() const { return planes_.channels * taps_; }
  void copy(int64_t row, std::span<float> patch) const;
  /// Adds all patches to `sums`, and their squares to `squares`.
  void add_to(std::span<double> sums, std::span<double> squares) const;

 private:
  /// Returns the input pixel that an output pixel reads with a tap, or -1 in the padding.
  int64_t source(int64_t pixel, int64_t tap) const;

  Tensor input_;
  Planes planes_;
  Window window_;
  int64_t taps_;
  FixedShape output_pixels_;
};

/// A MeanPatch holds the mean and the variance of each entry of a patch.
class MeanPatch {
 public:
  void observe(const Patches& patches);
  bool is_empty() const { return count_ == 0; }
  double operator[](int64_t k) const { return sums_[k] / count_; }
  double variance(int64_t k) const { return squares_[k] / count_ - (*this)[k] * (*this)[k]; }

 private:
  std::vector<double> sums_;
  std::vector<double> squares_;
  int64_t count_ = 0;
};

/// PatchMoments tell which entries of a patch vary together. They cover only blocks along the
/// diagonal, so their time and memory grow with the length of a patch and not with its square.
class PatchMoments {
 public:
  struct Block {
    int64_t group = 0;
    int64_t first = 0;  ///< This is the block's first k.
    int64_t size = 0;
    std::vector<float> sums;
    /// The sums of products fill the lower triangle of this column-major matrix.
    std::vector<float> products;
  };

  /// Takes at most `most` of the patches, spread over the input.
  void observe(const Product& product, const Patches& patches, int64_t most);

  const std::vector<Block>& blocks() const { return blocks_; }
  int64_t count() const { return count_; }

 private:
  std::vector<Block> blocks_;
  int64_t count_ = 0;
};

}  // namespace onnxc
