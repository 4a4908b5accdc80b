// This file lowers Fourier transforms and their window functions. Complex numbers are stored along
// a last axis of extent 2.

#include <cmath>
#include <numbers>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/fourier.h"
#include "frontend/ops/rearranging.h"

namespace onnxc {
namespace {

using std::numbers::pi;

/// A table that is computed at compile time may have this many elements.
constexpr int64_t kLargestTable = int64_t{1} << 23;

/// Returns a constant whose elements are `value(offset)`, computed in double and rounded once.
ValueId table_of(OpBuilder& b, const TensorType& type,
                 const std::function<double(int64_t)>& value) {
  if (type.size().fixed() > kLargestTable)
    throw Unsupported("it makes {} elements, and at most {} are supported", type.size(),
                      kLargestTable);
  const ElementType computed = is_float(type.element) ? type.element : ElementType::Float64;
  const Tensor table = Tensor::generate(
      {computed, type.shape}, [&](int64_t offset) { return Scalar::from_float(value(offset)); });
  return converted(b, b.constant(table), type.element);
}

ElementType read_output_type(OpContext& op) {
  return element_type_of(op.integer("output_datatype", 1));
}

int64_t known_count(OpContext& op, int position, std::string_view role) {
  const int64_t count = op.known_scalar(position, Types::Integer).integer();
  require(0 < count && count <= kMaxElements, "the {} must be a positive count, but is {}", role,
          count);
  return count;
}

ValueId cosine_window(OpContext& op, double constant, double first, double second) {
  const int64_t size = known_count(op, 0, "size");
  const auto period = static_cast<double>(op.flag("periodic", true) ? size : size - 1);
  return table_of(op.b, {read_output_type(op), {size}}, [&](int64_t i) {
    const double cosine = std::cos(2 * pi * static_cast<double>(i) / period);
    return constant - first * cosine + second * (2 * cosine * cosine - 1);
  });
}

Results hann_window(OpContext& op) { return cosine_window(op, 0.5, 0.5, 0); }
Results blackman_window(OpContext& op) { return cosine_window(op, 0.42, 0.5, 0.08); }

Results hamming_window(OpContext& op) {
  if (op.opset() < 29) return cosine_window(op, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(op, op.floating("alpha", 0.54F), op.floating("beta", 0.46F), 0);
}

/// The result is [frequencies, bands]. Each band is a triangle, whose corners are evenly spaced in
/// mels and rounded down to frequency bins.
Results mel_weight_matrix(OpContext& op) {
  const int64_t bands = known_count(op, 0, "number of bands");
  const int64_t length = known_count(op, 1, "transform's length");
  const auto rate = static_cast<double>(known_count(op, 2, "sample rate"));
  const auto mels = [&](int position) {
    return std::log1p(op.known_scalar(position, Types::Float).floating() / 700);
  };
  const double lowest_mel = mels(3);
  const double step = (mels(4) - lowest_mel) / static_cast<double>(bands + 2);
  const auto corner = [&](int64_t number) {
    const double hertz = 700 * std::expm1(lowest_mel + step * static_cast<double>(number));
    return std::floor(static_cast<double>(length + 1) * hertz / rate);
  };
  return table_of(op.b, {read_output_type(op), {length / 2 + 1, bands}}, [&](int64_t offset) {
    const int64_t band = offset % bands;
    const int64_t row = offset / bands;
    const auto bin = static_cast<double>(row);
    const double peak = corner(band + 1);
    const double foot = corner(bin < peak ? band : band + 2);
    return bin == peak ? 1 : std::max(1 - std::abs((bin - peak) / (foot - peak)), 0.0);
  });
}

ValueId read_signal(OpContext& op) {
  const ValueId signal = op.input(0, Types::Float);
  const Shape shape = op.b.shape(signal);
  require(shape.size() >= 2 && (shape.back().fixed() == 1 || shape.back() == 2) &&
              element_count(shape) != 0,
          "the signal must have samples, and a last axis of 1 for real or 2 for complex ones");
  return signal;
}

int read_transformed_axis(OpContext& op, int rank) {
  int64_t given = -2;
  if (op.opset() < 20) given = op.integer("axis", 1);
  if (op.opset() >= 20 && op.has_input(2)) given = op.known_scalar(2, Types::Integer).integer();
  const int axis = resolve_axis(given, rank);
  require(axis < rank - 1, "the last axis holds a number's parts, and cannot be transformed");
  return axis;
}

Results discrete_fourier_transform(OpContext& op) {
  OpBuilder& b = op.b;
  const ValueId signal = read_signal(op);
  const int rank = b.type(signal).rank();
  const int axis = read_transformed_axis(op, rank);
  FourierTransform transform{0, op.flag("inverse"), op.flag("onesided")};
  if (op.has_input(1)) {
    transform.length = known_count(op, 1, "length");
  } else {
    const int64_t given = b.shape(signal)[axis].fixed();
    transform.length = transform.is_inverse && transform.is_one_sided ? 2 * (given - 1) : given;
  }
  require(transform.length > 0, "one frequency gives no signal");

  Axes swapped = axes_between(0, rank);
  std::swap(swapped[axis], swapped[rank - 2]);
  return transposed(b, fourier_transformed(b, transposed(b, signal, swapped), transform), swapped);
}

Results short_time_fourier_transform(OpContext& op) {
  OpBuilder& b = op.b;
  // PyTorch's exporters leave out the last axis of a real signal.
  const Shape given = b.shape(op.input(0, Types::Float));
  const ValueId signal =
      given.size() == 2 ? b.reshape(op.input(0), {given[0], given[1], 1}) : read_signal(op);
  const Shape source = b.shape(signal);
  require(source.size() == 3, "the signal must have the axes batch, time and parts");
  const int64_t step = known_count(op, 1, "frame step");
  std::optional<ValueId> window;
  if (op.has_input(2)) window = op.input_like(2, signal);
  const int64_t length = op.has_input(3) ? known_count(op, 3, "frame length")
                                         : (window ? b.type(*window).size() : source[1]).fixed();
  if (window)
    window = b.conform(*window, {length}, {"the window must have the frames' length, {}", length});
  b.require(length > 0 ? is_at_most(length, source[1]) : 0,
            {"a frame of {} does not fit a signal of {}", length, source[1]});

  const Shape shape = {source[0], (source[1] - length) / step + 1, length, source[2]};
  const ValueId frames = b.map(shape, [&](const Coordinates& at) {
    const Expr sample = b.read(signal, {at[0], at[1] * step + at[2], at[3]});
    return window ? sample * b.read(*window, {at[2]}) : sample;
  });
  return fourier_transformed(b, frames, {length, false, op.flag("onesided", true)});
}

}  // namespace

OperatorFamily signal_operators() {
  constexpr std::string_view kTransformLimits = "A length of at most 2^20";
  return {"Signal processing",
          {
              {"BlackmanWindow", 17, blackman_window},
              {"DFT", 17, discrete_fourier_transform, kTransformLimits},
              {"HammingWindow", 17, hamming_window},
              {"HannWindow", 17, hann_window},
              {"MelWeightMatrix", 17, mel_weight_matrix},
              {"STFT", 17, short_time_fourier_transform, kTransformLimits},
          }};
}

}  // namespace onnxc
