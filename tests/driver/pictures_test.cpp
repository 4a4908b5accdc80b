#include <gmock/gmock.h>

#include <random>

#include "driver/data/picture.h"
#include "tests/driver/jpeg_file.h"
#include "tests/driver/reports_fixture.h"
#include "tests/frontend/text_model.h"
#include "tests/support/npy.h"

namespace onnxc::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

auto is_colour(int red, int green, int blue) {
  const auto near = [](int level) {
    return testing::AllOf(testing::Ge(level - 3), testing::Le(level + 3));
  };
  return ElementsAre(near(red), near(green), near(blue));
}

std::vector<int> pixel_of(const Picture& picture, int64_t x, int64_t y) {
  const uint8_t* rgb = &picture.pixels.at(3 * (y * picture.width + x));
  return {rgb, rgb + 3};
}

class Pictures : public Reports {
 protected:
  /// Writes PNG files of two pixels, side by side.
  void SetUp() override {
    exits(0, to_shell_line({"python3", "-c", R"(
import struct, zlib
def png(name, depth, kind, row, size=(2, 1), **chunks):
    def chunk(tag, data):
        return struct.pack('>I', len(data)) + tag + data + struct.pack('>I', zlib.crc32(tag + data))
    parts = {'IHDR': struct.pack('>IIBBBBB', *size, depth, kind, 0, 0, 0), **chunks,
             'IDAT': zlib.compress(bytes([0] + row)), 'IEND': b''}
    with open(name + '.png', 'wb') as file:
        file.write(b'\x89PNG\r\n\x1a\n' + b''.join(chunk(k.encode(), v) for k, v in parts.items()))
png('rgb', 8, 2, [10, 20, 30, 200, 100, 0])
png('alpha', 8, 6, [10, 20, 30, 0, 200, 100, 0, 128])
png('deep', 16, 2, [10, 10, 20, 20, 30, 30, 200, 200, 100, 100, 0, 0])
png('palette', 1, 3, [0b10000000], PLTE=bytes([200, 100, 0, 10, 20, 30]), tRNS=b'\0')
png('mirrored', 8, 2, [200, 100, 0, 10, 20, 30], eXIf=b'II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\2\0\0\0')
png('grey', 2, 0, [0b01110000])
png('huge', 8, 0, [0], size=(900000, 900000)))"}));
  }
};

TEST_F(Pictures, EveryKindOfPngBecomesRgb) {
  for (const std::string name : {"rgb", "alpha", "deep", "palette", "mirrored"})
    EXPECT_THAT(decode_picture(workspace.read(name + ".png"), 1).pixels,
                ElementsAre(10, 20, 30, 200, 100, 0))
        << name;
  EXPECT_THAT(decode_picture(workspace.read("grey.png"), 1).pixels,
              ElementsAre(85, 85, 85, 255, 255, 255));
  EXPECT_THAT([&] { decode_picture(workspace.read("huge.png"), 1); },
              testing::ThrowsMessage<UserError>(HasSubstr("scale it down")));
}

TEST(Jpegs, EveryKindBecomesRgb) {
  const auto corner = [](const std::string& file) {
    return pixel_of(decode_picture(file, 99), 2, 2);
  };
  EXPECT_THAT(corner(jpeg_file(JCS_RGB, {200, 100, 20}, 0)), is_colour(200, 100, 20));
  EXPECT_THAT(corner(jpeg_file(JCS_GRAYSCALE, {90}, 0)), is_colour(90, 90, 90));
  EXPECT_THAT(corner(jpeg_file(JCS_CMYK, {255, 100, 0, 128}, 255)), is_colour(128, 50, 0));
  EXPECT_EQ(decode_picture(jpeg_file(JCS_GRAYSCALE, {90}, 0), 2).height, 4);
}

TEST(Jpegs, AreTurnedUpright) {
  // EXIF says for each orientation where the stored top left corner belongs.
  constexpr std::array<std::pair<bool, bool>, 8> kIsRightAndBottom{
      {{0, 0}, {1, 0}, {1, 1}, {0, 1}, {0, 0}, {1, 0}, {1, 1}, {0, 1}}};
  for (char orientation = 1; const auto& [is_right, is_bottom] : kIsRightAndBottom) {
    const Picture picture = decode_picture(jpeg_file(JCS_GRAYSCALE, {200}, 0, orientation), 99);
    EXPECT_EQ(picture.width, orientation++ >= 5 ? 16 : 32);
    EXPECT_THAT(
        pixel_of(picture, is_right ? picture.width - 1 : 0, is_bottom ? picture.height - 1 : 0),
        is_colour(200, 200, 200));
  }
}

TEST_F(Pictures, DamagedOnesAreRefusedOrDecodeWhole) {
  std::mt19937 random(1);
  for (const std::string& file : {jpeg_file(JCS_RGB, {200, 100, 20}, 0, 6),
                                  workspace.read("mirrored.png"), workspace.read("palette.png")}) {
    for (size_t size = 0; size + 2 < file.size(); size += 3)
      EXPECT_THROW(decode_picture(file.substr(0, size), 99), UserError) << size;
    for (int trial = 0; trial < 500; ++trial) {
      std::string damaged = file;
      damaged[random() % file.size()] = static_cast<char>(random());
      try {
        const Picture picture = decode_picture(damaged, 99);
        EXPECT_EQ(picture.pixels.size(), 3 * picture.width * picture.height);
      } catch (const UserError& error) {
        EXPECT_THAT(error.what(), HasSubstr(" it"));
      }
    }
  }
}

TEST(PictureScaling, AveragesWhereItShrinksAndInterpolatesWhereItGrows) {
  Picture stripes{64, 1, std::vector<uint8_t>(64 * 3)};
  for (size_t i = 0; i < stripes.pixels.size(); ++i) stripes.pixels[i] = i / 3 % 4 == 0 ? 200 : 0;
  EXPECT_THAT(pixel_of(scaled(stripes, 8, 3), 4, 2), ElementsAre(50, 50, 50));
  EXPECT_THAT(scaled({1, 2, {0, 0, 0, 100, 200, 40}}, 1, 4).pixels,
              ElementsAre(0, 0, 0, 25, 50, 10, 75, 150, 30, 100, 200, 40));
}

TEST_F(Pictures, ServeAsInputsAndAsSamples) {
  const auto output_of = [&](const std::string& input, const std::string& flags) {
    workspace.write("m.onnx",
                    model_file(17, "(" + input + " x) => (float y) { y = Cast<to=1>(x) }"));
    exits(0, "onnxc m.onnx " + flags + " && onnxc run m.tar --input rgb.png --output-dir o");
    return numbers_of(parse_npy(workspace.read("o/output_0.npy")));
  };
  EXPECT_THAT(output_of("uint8[1, 1, 1, 2]", "--image x=2x1"), ElementsAre(18, 119));
  // The frame is BGR, and the artifact turns it back.
  EXPECT_THAT(output_of("uint8[1, 3, 1, 2]", "--image x=2x1 --bgr"),
              ElementsAre(10, 200, 20, 100, 30, 0));

  exits(0, "mkdir d && cp rgb.png grey.png d");
  workspace.write("d/photo.JPG", jpeg_file(JCS_RGB, {200, 100, 20}, 0));
  EXPECT_THAT(exits(0, "onnxc verify m.onnx m.tar --data d").output, HasSubstr("on 3 samples"));
  workspace.write("d/text.png", "hello");
  EXPECT_THAT(exits(1, "onnxc verify m.onnx m.tar --data d").errors,
              HasSubstr("d/text.png: it is neither"));
  EXPECT_THAT(exits(1, "onnxc m.onnx --precision fp16 --calibrate d").errors,
              HasSubstr("--image x=WIDTHxHEIGHT"));
}

}  // namespace
}  // namespace onnxc::test
