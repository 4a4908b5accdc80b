#include "frontend/image_inputs.h"

#include <numeric>
#include <utility>

#include "frontend/messages.h"

namespace onnxc {
namespace {

struct ImageAxes {
  int channel = 0;
  int row = 0;
  int column = 0;
};

/// If both ends of the image could be its channels, they come first, as is usual in ONNX.
ImageAxes find_image_axes(const std::string& name, const TensorType& type) {
  const auto counts_colours = [&](int axis) {
    return type.shape[axis] == 1 || type.shape[axis] == 3;
  };
  if (const int first = type.rank() - 3; first == 0 || first == 1) {
    if (counts_colours(first)) return {first, first + 1, first + 2};
    if (counts_colours(first + 2)) return {first + 2, first, first + 1};
  }
  throw UserError(
      "--image needs an input of the shape NxCxHxW or NxHxWxC, with or without N, where C is 1 or "
      "3, and {} is {}; name another input, or fix an open C with --shape",
      quote(name), to_string(type));
}

void require_suitable(const std::string& name, const TensorType& type, int64_t channels,
                      const ImageFormat& format) {
  require(is_float(type.element) || type.element == ElementType::UInt8,
          "--image needs an input of floats or uint8, and {} is {}; name another", quote(name),
          to_string(type));
  require(is_float(type.element) || (format.mean.empty() && format.deviation.empty()),
          "the model takes {} as uint8, and so normalises it by itself; drop --mean and --std",
          quote(name));
  require(channels == 3 || !format.is_bgr, "the input {} has one channel; drop --bgr", quote(name));
  for (const size_t count : {format.mean.size(), format.deviation.size()})
    require(count <= 1 || std::cmp_equal(count, channels),
            "the input {} has one channel; give --mean and --std one number each", quote(name));
}

/// Interpolates linearly between the two of `from` pixels that are nearest to the centre of pixel
/// `at` of `to`. Positions are fractions of integers, so all devices take the same pixels.
Expr resampled(const Expr& at, int64_t from, int64_t to,
               const std::function<Expr(const Expr&)>& pixel) {
  if (from == to) return pixel(at);
  const int64_t step = from / std::gcd(from, to);
  const int64_t parts = to / std::gcd(from, to);
  const Expr numerator = max(at * (2 * step) + (step - parts), 0);
  const Expr index = numerator / (2 * parts);
  const Expr fraction = cast(numerator % (2 * parts), ElementType::Float32) * (0.5 / parts);
  const Expr near = pixel(index);
  return mul_add(pixel(min(index + 1, from - 1)) - near, fraction, near);
}

/// Returns the factor and the addend that normalise each channel's bytes.
std::pair<Tensor, Tensor> normalization(const ImageFormat& format, int64_t channels) {
  const auto entry = [](const std::vector<double>& numbers, int64_t channel, double absent) {
    return numbers.empty() ? absent : numbers[channel % numbers.size()];
  };
  std::vector<float> factors, addends;
  for (int64_t channel = 0; channel < channels; ++channel) {
    const double deviation = entry(format.deviation, channel, 1);
    factors.push_back(static_cast<float>(1 / (255 * deviation)));
    addends.push_back(static_cast<float>(-entry(format.mean, channel, 0) / deviation));
  }
  const TensorType type{ElementType::Float32, {channels}};
  return {Tensor::from(type, factors), Tensor::from(type, addends)};
}

}  // namespace

ImportOptions with_sizes_of_frames(ImportOptions options, const ModelInputs& inputs) {
  for (const auto& [name, format] : options.images) {
    const auto input = inputs.by_name.find(name);
    if (input == inputs.by_name.end()) continue;
    require(!input->second.constant, "--image and --const both name {}; drop one", quote(name));
    const TensorType& type = input->second.type;
    const ImageAxes axes = find_image_axes(name, type);
    for (const auto& [axis, extent] :
         {std::pair(axes.row, format.height), std::pair(axes.column, format.width)}) {
      if (type.shape[axis].is_fixed()) continue;
      const Interval bounds = type.shape[axis].bounds();
      require(bounds.min <= extent && extent <= bounds.max,
              "the frames of {} are {}x{}, which is outside the range {}..{}; give the input a "
              "fixed height and width, to which they are then resized",
              quote(name), format.width, format.height, bounds.min, bounds.max);
      options.shapes[name].resize(type.rank());
      options.shapes[name][axis] = extent;
    }
  }
  return options;
}

ValueId add_image_input(Graph& graph, const std::string& name, const TensorType& wanted,
                        const std::vector<std::string>& labels, const ImageFormat& format) {
  const ImageAxes axes = find_image_axes(name, wanted);
  const FixedShape size = fixed(Shape{wanted.shape[axes.row], wanted.shape[axes.column]});
  const int64_t channels = wanted.shape[axes.channel].fixed();
  require_suitable(name, wanted, channels, format);
  for (const int64_t extent : {size[0], size[1], format.height, format.width})
    require(0 < extent && extent <= ImageFormat::kLongestSide,
            "--image takes heights and widths from 1 to {}, and {} has {}; use smaller images",
            ImageFormat::kLongestSide, quote(name), extent);

  GraphBuilder b(graph);
  b.set_origin({"image", {}});
  const bool has_batch = wanted.rank() == 4;
  Shape shape{format.height, format.width, channels};
  if (has_batch) shape.insert(shape.begin(), wanted.shape[0]);
  const ValueId frames = b.input(name, {ElementType::UInt8, shape});
  graph.inputs.back().labels = {has_batch ? labels[0] : ""};
  graph.inputs.back().labels.resize(shape.size());

  const auto [factor, addend] = normalization(format, channels);
  const ValueId factors = b.constant(factor);
  const ValueId addends = b.constant(addend);
  return b.map(wanted.shape, [&](const Coordinates& at) {
    const Expr& channel = at[axes.channel];
    const Expr level = resampled(at[axes.row], format.height, size[0], [&](const Expr& row) {
      return resampled(at[axes.column], format.width, size[1], [&](const Expr& column) {
        Coordinates source{row, column, format.is_bgr ? 2 - channel : channel};
        if (has_batch) source.insert(source.begin(), at[0]);
        return cast(b.read(frames, source), ElementType::Float32);
      });
    });
    return cast(is_float(wanted.element)
                    ? mul_add(level, b.read(factors, {channel}), b.read(addends, {channel}))
                    : round(level),
                wanted.element);
  });
}

}  // namespace onnxc
