#include "driver/data/frames.h"

#include <algorithm>

#include "driver/data/picture.h"
#include "support/files.h"
#include "support/shell_words.h"

namespace onnxc {
namespace {

runtime::HostTensor to_frame(Picture picture, int64_t channels, bool is_bgr) {
  std::vector<uint8_t>& bytes = picture.pixels;
  const int64_t pixels = picture.width * picture.height;
  for (int64_t i = 0; i < pixels && (channels == 1 || is_bgr); ++i) {
    uint8_t* rgb = &bytes[i * Picture::kChannels];
    if (channels == 1) {
      // These are the weights of luma in ITU-R BT.601, which Pillow and OpenCV use too.
      bytes[i] = (299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000;
    } else {
      std::swap(rgb[0], rgb[2]);
    }
  }
  bytes.resize(pixels * channels);
  return {{"", runtime::ElementType::UInt8, {picture.height, picture.width, channels}},
          std::move(bytes)};
}

}  // namespace

bool is_picture_file(const std::filesystem::path& path) {
  return has_extension(path, ".jpg") || has_extension(path, ".jpeg") || has_extension(path, ".png");
}

runtime::SavedTensor picture_as_frame(const std::string& path, const runtime::TensorInfo& input,
                                      const ImportOptions& options) {
  const auto image = options.images.find(input.name);
  if (image == options.images.end() || input.shape.empty())
    throw UserError(
        "{} is a picture, and onnxc cannot know how the model wants it prepared; compile with "
        "--image {} and the model's --mean and --std, or save prepared tensors with numpy.save",
        path, to_pasteable_word(input.name + "=WIDTHxHEIGHT"));
  const int64_t channels = input.shape.back() == 1 ? 1 : Picture::kChannels;
  return {input.name, path, [path, format = image->second, channels] {
            const std::string file = read_file(path);
            try {
              const Picture picture = decode_picture(file, std::max(format.width, format.height));
              return to_frame(scaled(picture, format.width, format.height), channels,
                              format.is_bgr);
            } catch (const UserError& error) {
              throw UserError("cannot read {}: {}", path, error.what());
            }
          }};
}

}  // namespace onnxc
