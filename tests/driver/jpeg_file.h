#pragma once

#include <cstdint>
#include <cstdio>  // jpeglib.h needs this first.
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

// clang-format off
#include <jpeglib.h>
// clang-format on

namespace onnxc::test {

/// Returns a JPEG of 32x16 pixels, whose top left quarter is `colour`, and the rest `paper`.
inline std::string jpeg_file(J_COLOR_SPACE space, const std::vector<uint8_t>& colour, uint8_t paper,
                             char orientation = 1) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct encoder{.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&encoder);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&encoder, &bytes, &size);
  encoder.image_width = 32;
  encoder.image_height = 16;
  encoder.input_components = static_cast<int>(colour.size());
  encoder.in_color_space = space;
  jpeg_set_defaults(&encoder);
  jpeg_set_quality(&encoder, 100, TRUE);
  jpeg_start_compress(&encoder, TRUE);
  std::string exif("Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0?\0\0", 28);
  exif[exif.find('?')] = orientation;
  jpeg_write_marker(&encoder, JPEG_APP0 + 1, reinterpret_cast<JOCTET*>(exif.data()), exif.size());
  for (int row = 0; row < 16; ++row) {
    std::vector<uint8_t> line(32 * colour.size(), paper);
    for (size_t i = 0; row < 8 && i < line.size() / 2; ++i) line[i] = colour[i % colour.size()];
    uint8_t* start = line.data();
    jpeg_write_scanlines(&encoder, &start, 1);
  }
  jpeg_finish_compress(&encoder);
  jpeg_destroy_compress(&encoder);
  const std::unique_ptr<unsigned char, decltype(&std::free)> owner(bytes, std::free);
  return {bytes, bytes + size};
}

}  // namespace onnxc::test
