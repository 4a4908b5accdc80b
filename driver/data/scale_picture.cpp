#include <algorithm>
#include <cmath>
#include <numeric>

#include "driver/data/picture.h"

namespace onnxc {
namespace {

/// A Blend lists the shares that neighbouring pixels, from `first` on, have in a new one.
struct Blend {
  int64_t first = 0;
  std::vector<float> shares;
};

/// The filter is a triangle that reaches to the next pixel, of the coarser of the two grids.
std::vector<Blend> blends(int64_t from, int64_t to) {
  const double step = static_cast<double>(from) / static_cast<double>(to);
  const double reach = std::max(step, 1.0);
  std::vector<Blend> all(to);
  for (int64_t pixel = 0; pixel < to; ++pixel) {
    const double centre = (static_cast<double>(pixel) + 0.5) * step - 0.5;
    auto& [first, shares] = all[pixel];
    first = std::max<int64_t>(std::llround(std::floor(centre - reach)) + 1, 0);
    const int64_t end = std::min<int64_t>(std::llround(std::ceil(centre + reach)), from);
    for (int64_t source = first; source < end; ++source)
      shares.push_back(static_cast<float>(reach - std::abs(static_cast<double>(source) - centre)));
    const float total = std::reduce(shares.begin(), shares.end());
    for (float& share : shares) share /= total;
  }
  return all;
}

}  // namespace

Picture scaled(const Picture& picture, int64_t width, int64_t height) {
  if (picture.width == width && picture.height == height) return picture;
  const std::vector<Blend> across = blends(picture.width, width);
  Picture result{width, height, std::vector<uint8_t>(width * height * Picture::kChannels)};
  uint8_t* next = result.pixels.data();
  std::vector<float> line(picture.width * Picture::kChannels);
  for (const Blend& down : blends(picture.height, height)) {
    std::ranges::fill(line, 0);
    for (const uint8_t* source = &picture.pixels[down.first * line.size()];
         const float share : down.shares)
      for (float& level : line) level += share * static_cast<float>(*source++);
    for (const auto& [first, shares] : across) {
      for (int64_t channel = 0; channel < Picture::kChannels; ++channel) {
        float level = 0.5F;  // This makes the conversion round.
        for (int64_t i = 0; i < std::ssize(shares); ++i)
          level += shares[i] * line[(first + i) * Picture::kChannels + channel];
        *next++ = static_cast<uint8_t>(level);
      }
    }
  }
  return result;
}

}  // namespace onnxc
