// The files of a data set: archives of arrays, and pictures.

#include <zip.h>
#include <zlib.h>

#include "driver/data/picture.h"
#include "driver/data/stored_array.h"
#include "support/error.h"
#include "support/files.h"
#include "support/temporary_folder.h"
#include "tests/driver/jpeg_file.h"
#include "tests/fuzz/fuzz_target.h"

namespace onnxc::fuzz {
namespace {

bool run_npz(const std::string& input) {
  static const TemporaryFolder folder;
  try {
    for (const auto& array : open_arrays(folder.write("data.npz", input))) {
      // The last row first, so that a compressed array is read out of order.
      if (!array->shape().empty() && array->shape()[0] > 0) {
        array->read_row(array->shape()[0] - 1);
        array->read_row(0);
      }
      array->read();
    }
    return !unpack_npz(input).empty();
  } catch (const UserError&) {
    return false;
  }
}

std::vector<std::string> npz_seeds() {
  const TemporaryFolder folder;
  const std::vector<std::string> arrays = npy_target().seeds();
  std::vector<std::string> seeds;
  for (const std::string& array : arrays) {
    for (const int method : {ZIP_CM_STORE, ZIP_CM_DEFLATE}) {
      const std::string path = folder.file("seed.npz");
      zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
      for (const char* name : {"arr_0.npy", "mask.npy"}) {
        zip_source_t* source = zip_source_buffer(archive, array.data(), array.size(), 0);
        zip_set_file_compression(archive, zip_file_add(archive, name, source, 0), method, 0);
      }
      zip_close(archive);
      seeds.push_back(read_file(path));
    }
  }
  return seeds;
}

constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1a\n";

std::string big_endian(uint64_t number) {
  return {static_cast<char>(number >> 24), static_cast<char>(number >> 16),
          static_cast<char>(number >> 8), static_cast<char>(number)};
}

/// A chunk is its length, its tag and data, and their checksum.
std::string with_png_checksums(std::string file) {
  if (!file.starts_with(kPngSignature)) return file;
  for (size_t start = kPngSignature.size(); start + 12 <= file.size();) {
    size_t length = 0;
    for (const char byte : file.substr(start, 4)) length = length << 8 | static_cast<uint8_t>(byte);
    if (length > file.size() - start - 12) break;
    const auto* tag = reinterpret_cast<const Bytef*>(&file[start + 4]);
    file.replace(start + 8 + length, 4, big_endian(crc32_z(0, tag, length + 4)));
    start += length + 12;
  }
  return file;
}

/// Returns a black PNG file of 5x3 pixels, which its EXIF data turns.
std::string png_file(char depth, char kind, int channels) {
  const auto chunk = [](const std::string& tag, const std::string& data) {
    return big_endian(data.size()) + tag + data + "sum!";
  };
  const std::vector<Bytef> rows(3 * (1 + (5 * channels * static_cast<size_t>(depth) + 7) / 8));
  std::string packed(256, 0);
  uLongf size = packed.size();
  compress(reinterpret_cast<Bytef*>(packed.data()), &size, rows.data(), rows.size());
  return std::string(kPngSignature) +
         chunk("IHDR", big_endian(5) + big_endian(3) + std::string{depth, kind, 0, 0, 0}) +
         (kind == 3 ? chunk("PLTE", "rgbRGB") : "") +
         chunk("eXIf", {"II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0\0", 22}) +
         chunk("IDAT", packed.substr(0, size)) + chunk("IEND", "");
}

bool run_picture(const std::string& input) {
  try {
    const Picture picture = scaled(decode_picture(with_png_checksums(input), 4), 7, 4);
    check(std::ssize(picture.pixels) == 7 * 4 * Picture::kChannels, "a picture has its pixels");
    return true;
  } catch (const UserError&) {
    return false;
  }
}

std::vector<std::string> picture_seeds() {
  return {test::jpeg_file(JCS_RGB, {200, 100, 20}, 0, 6),
          test::jpeg_file(JCS_GRAYSCALE, {90}, 0),
          test::jpeg_file(JCS_CMYK, {255, 100, 0, 128}, 255, 3),
          png_file(8, 2, 3),
          png_file(16, 6, 4),
          png_file(1, 3, 1),
          png_file(2, 0, 1)};
}

}  // namespace

FuzzTarget npz_target() { return {"npz", run_npz, npz_seeds}; }
FuzzTarget picture_target() { return {"picture", run_picture, picture_seeds}; }

}  // namespace onnxc::fuzz
