// --image, from its formula on each back end to its flags.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "tests/driver/reports_fixture.h"
#include "tests/frontend/text_model.h"
#include "tests/support/machines.h"
#include "tests/support/npy.h"
#include "tests/support/random_layers.h"

#include "frontend/image_inputs.h"
#include "ir/evaluator.h"
#include "ir/printer.h"

namespace onnxc::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

Tensor random_frames(Random& random, Shape shape) {
  return Tensor::generate({ElementType::UInt8, std::move(shape)},
                          [&](int64_t) { return Scalar::from_integer(random.between(0, 255)); });
}

/// Computes what the manual promises, in float64, as [N, C, H, W] or [N, H, W, C].
Tensor prepared(const Tensor& frames, const ImageFormat& format, int64_t height, int64_t width,
                bool has_channels_last) {
  const int64_t images = frames.shape()[0], channels = frames.shape()[3];
  const auto position = [](int64_t at, int64_t from, int64_t to) {
    return std::clamp((at + 0.5) * from / to - 0.5, 0.0, from - 1.0);
  };
  const Shape shape = has_channels_last ? Shape{images, height, width, channels}
                                        : Shape{images, channels, height, width};
  return Tensor::generate(floats(shape), [&](int64_t i) {
    const int64_t c = (has_channels_last ? i : i / (height * width)) % channels;
    const int64_t pixel = (has_channels_last ? i / channels : i) % (height * width);
    const int64_t image = i / (height * width * channels);
    const double y = position(pixel / width, format.height, height);
    const double x = position(pixel % width, format.width, width);
    double level = 0;
    for (int64_t row = 0; row < format.height; ++row)
      for (int64_t column = 0; column < format.width; ++column)
        if (std::abs(row - y) < 1 && std::abs(column - x) < 1)
          level +=
              (1 - std::abs(row - y)) * (1 - std::abs(column - x)) *
              frames.float_at(((image * format.height + row) * format.width + column) * channels +
                              (format.is_bgr ? 2 - c : c));
    return Scalar::from_float((level / 255 - format.mean[c]) / format.deviation[c]);
  });
}

ImageFormat random_format(Random& random, int64_t channels, int64_t width, int64_t height) {
  ImageFormat format{width, height, {0.485, 0.456, 0.406}, {0.229, 0.324, 0.425}};
  format.mean.resize(channels);
  format.deviation.resize(channels);
  format.is_bgr = channels == 3 && random.one_in(2);
  return format;
}

class Frames : public MachineTest {
 protected:
  unsigned cases() const { return machine.pace == Pace::Quick ? 6 : 3; }
};

TEST_P(Frames, AreResizedReorderedAndNormalisedAsDocumented) {
  for (unsigned seed = 0; seed < cases(); ++seed) {
    SCOPED_TRACE(seed);
    Network net(seed);
    Random& random = net.random;
    const int64_t channels = seed % 3 == 2 ? 1 : 3;
    const int64_t height = random.between(4, 12), width = random.between(4, 21);
    const ImageFormat format =
        random_format(random, channels, random.between(1, 40), random.between(1, 20));
    const bool has_channels_last = seed % 2 == 1;
    const Extent batch = random.one_in(2) ? net.open(1) : 2;
    const TensorType type = floats(has_channels_last ? Shape{batch, height, width, channels}
                                                     : Shape{batch, channels, height, width});
    const Graph graph = net.finish({add_image_input(net.graph, "x", type, {""}, format)});
    const Tensor frames = random_frames(random, {2, format.height, format.width, channels});
    EXPECT_TRUE(is_close(run(graph, {frames})[0],
                         prepared(frames, format, height, width, has_channels_last)));
  }
}

/// The convolution's padding must be zero after the normalisation, and not before.
TEST_P(Frames, JoinTheFirstConvolutionForAnyKnobs) {
  std::vector<std::string> templates{"fused_lines"};
  if (target.gpu)
    templates = {target.kind == "mali" ? "mali_prologue_spatial_conv" : "gpu_prologue_conv",
                 "gpu_prologue_direct_conv",
                 target.kind == "mali" ? "mali_prologue_conv" : "gpu_prologue_conv"};
  for (unsigned seed = 0; seed < cases(); ++seed) {
    SCOPED_TRACE(seed);
    Network net(seed);
    Random& random = net.random;
    precision.precision = seed % 2 == 1 ? Precision::Fp16 : Precision::Fp32;
    const int64_t channels = random.one_in(4) ? 1 : 3;
    const int64_t height = random.between(4, 7);
    const int64_t width = random.between(4, machine.pace == Pace::SlowToRun ? 7 : 21);
    const int64_t scale = target.gpu ? 1 : random.between(1, 3);
    const ImageFormat format = random_format(random, channels, scale * width, scale * height);
    const Extent batch = random.one_in(2) ? net.open(1) : 1;
    const ValueId image =
        add_image_input(net.graph, "x", floats({batch, channels, height, width}), {""}, format);
    const int64_t taps = random.pick<int64_t>({3, 3, 7});
    const Window window(2, {taps, random.between(1, 2), 1, taps / 2});
    ValueId result = net.relu(net.conv(image, random.between(8, 20), window));
    // A CPU fuses only a convolution whose result stays blocked.
    if (!target.gpu || random.one_in(2)) result = net.pool(result, Combiner::Max, Window(2));
    const Graph graph = net.finish({result});

    const std::string& wanted = templates[seed % templates.size()];
    int fused = 0;
    const Tensor frames = random_frames(random, {1, format.height, format.width, channels});
    const std::vector<Tensor> outputs = run(graph, {frames}, [&](const Workload& workload) {
      Config config = random_config(random, workload, target, wanted);
      fused += config.template_name == wanted ? 1 : 0;
      return config;
    });
    EXPECT_TRUE(are_close(outputs, evaluate(graph, {frames}), seed % 2 == 1 ? 1e-2 : 1e-5));
    const bool stays_apart = target.is_midgard() && precision.precision == Precision::Fp16;
    EXPECT_EQ(fused, stays_apart ? 0 : 1) << print(to_tasks(graph, target, precision));
  }
}

INSTANTIATE_TEST_SUITE_P(Machines, Frames, testing::ValuesIn(machine_names(Pace::SlowToRun)),
                         name_of_machine);

class ImageFlags : public Reports {
 protected:
  void use_input(const std::string& type) {
    workspace.write("m.onnx",
                    model_file(17, "(" + type + " x) => (float y) { y = Cast<to=1>(x) }"));
  }

  std::string refusal(int status, const std::string& flags) {
    return exits(status, "onnxc m.onnx " + flags).errors;
  }

  Tensor output_for(const std::string& flags, const Tensor& frame) {
    workspace.write("frame.npy", to_npy(frame));
    exits(0, "onnxc m.onnx " + flags + " && onnxc run m.tar --input frame.npy --output-dir o");
    return parse_npy(workspace.read("o/output_0.npy"));
  }

  Random random{1};
};

TEST_F(ImageFlags, MeanAndStdMayBeOnEitherScale) {
  use_input("float[1, 3, 4, 6]");
  const Tensor frame = random_frames(random, {1, 5, 9, 3});
  const Tensor expected =
      prepared(frame, {9, 5, {0.2, 0.4, 0.6}, {0.2, 0.2, 0.2}, true}, 4, 6, false);
  EXPECT_TRUE(
      is_close(output_for("--image x=9x5 --bgr --mean 0.2,0.4,0.6 --std 0.2", frame), expected));
  // A single frame needs no batch axis.
  EXPECT_TRUE(is_close(
      output_for("--image x=9x5 --bgr --mean 51,102,153 --std 51", frame.reshaped({5, 9, 3})),
      expected));
  EXPECT_THAT(
      exits(0, "onnxc inspect m.tar").output,
      AllOf(HasSubstr("x: uint8[1, 5, 9, 3]"), HasSubstr("x: 9x5 BGR, mean 0.2,0.4,0.6, std 0.2")));
  exits(0, "onnxc verify m.onnx m.tar && onnxc bench m.tar --seconds 0.01");
}

TEST_F(ImageFlags, OpenSizesAreTheFramesAndBytesStayBytes) {
  const Tensor frame = random_frames(random, {2, 5, 9, 3});
  use_input("float[batch, 3, height, width]");
  const ImageFormat plain{9, 5, {0, 0, 0}, {1, 1, 1}};
  EXPECT_TRUE(is_close(output_for("--image x=9x5", frame), prepared(frame, plain, 5, 9, false)));
  EXPECT_TRUE(is_close(output_for("--image x=9x5 --dim height=4", frame),
                       prepared(frame, plain, 4, 9, false)));
  EXPECT_THAT(refusal(1, "--image x=9x5 --dim width=1..8"), HasSubstr("outside the range 1..8"));
  exits(0, "onnxc inspect m.onnx --image x=9x5 | grep 'It compiles:'");

  use_input("uint8[1, 1, 3]");
  EXPECT_THAT(refusal(1, "--image x=2x1 --mean 0.5"), HasSubstr("drop --mean"));
  use_input("uint8[2, 2, 1]");
  EXPECT_THAT(numbers_of(output_for("--image x=1x1",
                                    Tensor::from<uint8_t>({ElementType::UInt8, {1, 1, 1}}, {200}))),
              testing::ElementsAre(200, 200, 200, 200));
}

TEST_F(ImageFlags, WrongOnesAreRefusedWithARemedy) {
  use_input("float[1, 1, 4, 6]");
  EXPECT_THAT(refusal(2, "--mean 0.5"), HasSubstr("requires --image"));
  EXPECT_THAT(refusal(2, "--image x=9"), HasSubstr("input=1280x720"));
  EXPECT_THAT(refusal(2, "--image x=9x5 --mean 1,2"), HasSubstr("0.485,0.456,0.406"));
  EXPECT_THAT(refusal(2, "--image x=9x5 --mean nan"), HasSubstr("cannot read --mean"));
  EXPECT_THAT(refusal(2, "--image x=9x5 --std 0"), HasSubstr("above 0"));
  EXPECT_THAT(refusal(2, "--image x=9x5 --mean 127 --std 0.5"), HasSubstr("two scales"));
  EXPECT_THAT(refusal(1, "--image y=9x5"), HasSubstr("not among the model's inputs"));
  EXPECT_THAT(refusal(1, "--image x=9x5 --bgr"), HasSubstr("one channel"));
  EXPECT_THAT(refusal(1, "--image x=9x5 --std 1,1,1"), HasSubstr("one number each"));
  EXPECT_THAT(refusal(1, "--image x=90000x5"), HasSubstr("from 1 to 16384"));
  use_input("float[1, 8, 4, 6]");
  EXPECT_THAT(refusal(1, "--image x=9x5"), HasSubstr("NxCxHxW"));
}

}  // namespace
}  // namespace onnxc::test
