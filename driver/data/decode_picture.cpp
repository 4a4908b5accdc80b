// libjpeg and libpng report a failure to a function that must not return. Ours throw, and the
// exception passes through the libraries' frames, which own nothing.

#include <png.h>

#include <algorithm>
#include <array>
#include <cstdio>  // jpeglib.h needs this first.
#include <cstring>
#include <memory>
#include <utility>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "driver/data/picture.h"
#include "support/error.h"

namespace onnxc {
namespace {

constexpr int64_t kChannels = Picture::kChannels;

[[noreturn]] void refuse_picture(const char* cause) {
  throw UserError("the picture is damaged or cut short ({}); save it again, or remove it", cause);
}

/// A few bytes can claim any size, so this limits the memory that a picture takes.
void require_sane_size(int64_t width, int64_t height) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  if (width * height > kMostPixels)
    throw UserError("the picture has {}x{} pixels, and the limit is {}; scale it down", width,
                    height, kMostPixels);
}

Picture blank_picture(int64_t width, int64_t height) {
  return {width, height, std::vector<uint8_t>(width * height * kChannels)};
}

/// Returns the orientation in EXIF data, which is a TIFF file, or 1 for an upright picture.
int exif_orientation(std::string_view tiff) {
  constexpr uint32_t kOrientationTag = 0x112;
  constexpr size_t kEntryBytes = 12;
  const auto number = [&](size_t offset, size_t bytes) {
    uint32_t value = 0;
    for (size_t i = 0; i < bytes && offset + bytes <= tiff.size(); ++i)
      value =
          value << 8 | static_cast<uint8_t>(tiff[offset + (tiff[0] == 'M' ? i : bytes - 1 - i)]);
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i)
    if (const size_t entry = directory + 2 + i * kEntryBytes; number(entry, 2) == kOrientationTag)
      return static_cast<int>(number(entry + 8, 2));
  return 1;
}

Picture upright(Picture stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool transposes = orientation >= 5;
  const bool mirrors = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool flips = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Picture turned = blank_picture(stored.width, stored.height);
  if (transposes) std::swap(turned.width, turned.height);
  for (int64_t row = 0; row < stored.height; ++row) {
    for (int64_t column = 0; column < stored.width; ++column) {
      int64_t y = flips ? stored.height - 1 - row : row;
      int64_t x = mirrors ? stored.width - 1 - column : column;
      if (transposes) std::swap(x, y);
      std::memcpy(&turned.pixels[(y * turned.width + x) * kChannels],
                  &stored.pixels[(row * stored.width + column) * kChannels], kChannels);
    }
  }
  return turned;
}

[[noreturn]] void fail_jpeg(j_common_ptr decoder) {
  std::array<char, JMSG_LENGTH_MAX> cause{};
  decoder->err->format_message(decoder, cause.data());
  refuse_picture(cause.data());
}

/// libjpeg only warns where it makes up pixels. The warnings that are let pass leave them whole.
void judge_jpeg_message(j_common_ptr decoder, int level) {
  constexpr std::array kHarmless{JWRN_ADOBE_XFORM, JWRN_EXTRANEOUS_DATA, JWRN_JFIF_MAJOR,
                                 JWRN_NOT_SEQUENTIAL};
  if (level < 0 && std::ranges::count(kHarmless, decoder->err->msg_code) == 0) fail_jpeg(decoder);
}

int orientation_of_jpeg(const jpeg_decompress_struct& decoder) {
  constexpr std::string_view kExif("Exif\0\0", 6);
  for (jpeg_saved_marker_ptr marker = decoder.marker_list; marker != nullptr; marker = marker->next)
    if (const std::string_view data(reinterpret_cast<char*>(marker->data), marker->data_length);
        data.starts_with(kExif))
      return exif_orientation(data.substr(kExif.size()));
  return 1;
}

Picture decode_jpeg(std::string_view file, int64_t least_side) {
  jpeg_error_mgr errors{};
  jpeg_decompress_struct decoder{.err = jpeg_std_error(&errors)};
  errors.error_exit = fail_jpeg;
  errors.emit_message = judge_jpeg_message;
  const std::unique_ptr<jpeg_decompress_struct, decltype(&jpeg_destroy_decompress)> owner(
      &decoder, jpeg_destroy_decompress);
  jpeg_create_decompress(&decoder);
  jpeg_mem_src(&decoder, reinterpret_cast<const unsigned char*>(file.data()), file.size());
  jpeg_save_markers(&decoder, JPEG_APP0 + 1, UINT16_MAX);
  jpeg_read_header(&decoder, TRUE);
  require_sane_size(decoder.image_width, decoder.image_height);

  const bool has_inks = decoder.num_components == 4;
  decoder.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  // Twice the wanted size is left, so that our own filter decides how the result looks.
  const int64_t side = std::min(decoder.image_width, decoder.image_height);
  while (decoder.scale_denom < 8 && side / (2 * decoder.scale_denom) >= 2 * least_side)
    decoder.scale_denom *= 2;
  jpeg_start_decompress(&decoder);

  Picture picture = blank_picture(decoder.output_width, decoder.output_height);
  std::vector<uint8_t> line(picture.width * decoder.output_components);
  for (uint8_t* next = picture.pixels.data(); decoder.output_scanline < decoder.output_height;) {
    uint8_t* start = line.data();
    jpeg_read_scanlines(&decoder, &start, 1);
    if (!has_inks) next = std::ranges::copy(line, next).out;
    // Files store inks inverted, so 255 is bare paper.
    for (size_t pixel = 0; has_inks && pixel < line.size(); pixel += 4)
      for (int channel = 0; channel < kChannels; ++channel)
        *next++ = (line[pixel + channel] * line[pixel + 3] + 127) / 255;
  }
  return upright(std::move(picture), orientation_of_jpeg(decoder));
}

struct PngDecoder {
  PngDecoder() = default;
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr, [](png_structp, const char* cause) { refuse_picture(cause); },
      [](png_structp, const char* /*warning*/) {});
  png_infop info = png_create_info_struct(png);
};

Picture decode_png(std::string_view file) {
  const PngDecoder decoder;
  const auto& [png, info] = decoder;
  png_set_read_fn(png, &file, [](png_structp reader, png_bytep bytes, size_t count) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(reader));
    if (count > rest.size()) refuse_picture("the file ends early");
    std::memcpy(bytes, rest.data(), count);
    rest.remove_prefix(count);
  });
  png_read_info(png, info);
  require_sane_size(png_get_image_width(png, info), png_get_image_height(png, info));
  png_set_expand(png);
  png_set_scale_16(png);
  png_set_gray_to_rgb(png);
  png_set_strip_alpha(png);
  png_set_interlace_handling(png);
  png_read_update_info(png, info);

  Picture picture = blank_picture(png_get_image_width(png, info), png_get_image_height(png, info));
  check(std::cmp_equal(png_get_rowbytes(png, info), picture.width * kChannels),
        "libpng gives three bytes for a pixel");
  std::vector<png_bytep> rows(picture.height);
  for (int64_t row = 0; row < picture.height; ++row)
    rows[row] = &picture.pixels[row * picture.width * kChannels];
  png_read_image(png, rows.data());
  png_read_end(png, info);

  png_uint_32 exif_bytes = 0;
  png_bytep exif = nullptr;
  png_get_eXIf_1(png, info, &exif_bytes, &exif);
  return upright(std::move(picture), exif_orientation({reinterpret_cast<char*>(exif), exif_bytes}));
}

}  // namespace

Picture decode_picture(std::string_view file, int64_t least_side) {
  if (file.starts_with("\xFF\xD8")) return decode_jpeg(file, least_side);
  if (file.starts_with("\x89PNG")) return decode_png(file);
  throw UserError("it is neither a JPEG nor a PNG file; convert it to one, or remove it");
}

}  // namespace onnxc
