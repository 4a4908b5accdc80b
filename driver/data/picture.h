#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace onnxc {

/// A Picture has a byte of red, of green and of blue for each pixel, row by row.
struct Picture {
  static constexpr int64_t kChannels = 3;

  int64_t width = 0;
  int64_t height = 0;
  std::vector<uint8_t> pixels;
};

/// Decodes a JPEG or PNG file, and turns it upright as its EXIF data says. Transparency is dropped.
/// A JPEG whose sides are far longer than `least_side` may come out smaller, which is faster.
/// Throws UserError.
Picture decode_picture(std::string_view file, int64_t least_side);

/// Stretches a picture to a size. Pixels are interpolated linearly, and averaged where it shrinks,
/// as Pillow's bilinear filter does.
Picture scaled(const Picture& picture, int64_t width, int64_t height);

}  // namespace onnxc
