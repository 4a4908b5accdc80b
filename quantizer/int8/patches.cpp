#include "quantizer/int8/patches.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/parallel_for.h"

namespace onnxc {

Patches::Patches(const Product& product, Tensor input, const FixedShape& output)
    : input_(std::move(input)), planes_(input_.shape(), product.channel_axis), taps_(product.taps) {
  if (const Conv* conv = product.node.as<Conv>()) {
    window_ = conv->window;
    output_pixels_.assign(output.begin() + kFirstSpatialAxis, output.end());
  }
}

int64_t Patches::source(int64_t pixel, int64_t tap) const {
  int64_t offset = 0;
  int64_t stride = 1;
  for (size_t axis = window_.size(); axis-- > 0;) {
    const WindowAxis& along = window_[axis];
    const int64_t extent = input_.shape()[kFirstSpatialAxis + axis];
    const int64_t at = along.input_at(pixel % output_pixels_[axis], tap % along.taps);
    if (at < 0 || at >= extent) return -1;
    offset += at * stride;
    stride *= extent;
    pixel /= output_pixels_[axis];
    tap /= along.taps;
  }
  return offset;
}

void Patches::copy(int64_t row, std::span<float> patch) const {
  const int64_t pixels = element_count(output_pixels_);
  const auto image =
      input_.elements<float>().subspan(row / pixels * planes_.channels * planes_.inner);
  for (int64_t tap = 0; tap < taps_; ++tap) {
    const int64_t pixel = source(row % pixels, tap);
    for (int64_t channel = 0; channel < planes_.channels; ++channel)
      patch[channel * taps_ + tap] = pixel < 0 ? 0 : image[channel * planes_.inner + pixel];
  }
}

void Patches::add_to(std::span<double> sums, std::span<double> squares) const {
  const float* elements = input_.elements<float>().data();
  std::vector<int64_t> sources;
  for (int64_t tap = 0; tap < taps_; ++tap) {
    sources.clear();
    for (int64_t pixel = 0, pixels = element_count(output_pixels_); pixel < pixels; ++pixel)
      if (const int64_t read = source(pixel, tap); read >= 0) sources.push_back(read);
    const float* plane = elements;
    for (int64_t outer = 0; outer < planes_.outer; ++outer) {
      for (int64_t channel = 0; channel < planes_.channels; ++channel, plane += planes_.inner) {
        double sum = 0;
        double square = 0;
        for (const int64_t read : sources) {
          sum += plane[read];
          square += double{plane[read]} * plane[read];
        }
        squares[channel * taps_ + tap] += square;
        sums[channel * taps_ + tap] += sum;
      }
    }
  }
}

void MeanPatch::observe(const Patches& patches) {
  sums_.resize(patches.length());
  squares_.resize(patches.length());
  patches.add_to(sums_, squares_);
  count_ += patches.count();
}

void PatchMoments::observe(const Product& product, const Patches& patches, int64_t most) {
  constexpr int64_t kLargestBlock = 512;
  const int64_t k = product.k();
  if (blocks_.empty()) {
    const int64_t even = ceil_div(k, ceil_div(k, kLargestBlock));
    for (int64_t group = 0; group < product.groups; ++group) {
      for (int64_t first = 0; first < k; first += even) {
        const int64_t size = std::min(even, k - first);
        blocks_.push_back(
            {group, first, size, std::vector<float>(size), std::vector<float>(size * size)});
      }
    }
  }

  const int64_t rows = std::min(most, patches.count());
  if (rows == 0) return;
  Eigen::MatrixXf taken(patches.length(), rows);
  for (int64_t row = 0; row < rows; ++row) {
    // Steps of the golden ratio spread evenly, and fall in with no image's width.
    const double spread = std::fmod(static_cast<double>(count_ + row) * std::numbers::phi, 1.0);
    patches.copy(rows == patches.count() ? row : static_cast<int64_t>(spread * patches.count()),
                 {taken.col(row).data(), static_cast<size_t>(patches.length())});
  }
  count_ += rows;
  parallel_for(blocks_.size(), [&](size_t number) {
    Block& block = blocks_[number];
    const Eigen::MatrixXf part = taken.middleRows(block.group * k + block.first, block.size);
    for (int64_t at = 0; at < block.size; ++at) block.sums[at] += part.row(at).sum();
    Eigen::Map<Eigen::MatrixXf>(block.products.data(), block.size, block.size)
        .selfadjointView<Eigen::Lower>()
        .rankUpdate(part);
  });
}

}  // namespace onnxc
