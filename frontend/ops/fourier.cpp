// A fast Fourier transform, made of matrix products so that every back end runs it on its tiles.
//
// This is Cooley and Tukey's method, by decimation in frequency. A stage of radix r views each line
// as a matrix of r rows, transforms the columns, and multiplies by the twiddle factors. Each row is
// then a shorter line of its own:
//
//     stage      [lines, r, rest]  =  twiddles[r, rest] * (roots[r, r] x [lines, r, rest])
//     last       [lines, r]        =  [lines, r] x roots[r, r]
//
// So vectors always run along memory, and only the last step moves elements: it reverses the digits
// of the frequencies. Between the stages a line holds its real parts and then its imaginary ones,
// and a complex product is a real one of twice the size. The radices are far larger than those of a
// hand-written FFT, since a pass over memory costs as much as dozens of a tile's multiply-adds.
//
// A length with a large prime factor becomes a convolution of a better length, by Bluestein's
// method.

#include "frontend/ops/fourier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "frontend/messages.h"
#include "ir/coordinates.h"
#include "ir/evaluator.h"

namespace onnxc {
namespace {

using Complex = std::complex<double>;

/// A transform of up to this length is fastest as one product.
constexpr int64_t kLongestSingleStage = 64;
/// A larger radix costs more than Bluestein's method.
constexpr int64_t kLargestRadix = 512;
constexpr int64_t kLargestGoodRadix = 32;
/// The last radix is the length of the vectors in the stage before it.
constexpr int64_t kGoodLastRadix = 16;

/// Returns exp(2 pi i * multiple / period). Its parts are exact on the axes.
Complex unit_root(int64_t multiple, int64_t period) {
  const double share = static_cast<double>(multiple % period) / static_cast<double>(period);
  const Complex root = std::polar(1.0, 2 * std::numbers::pi * share);
  return 4 * multiple % period == 0 ? Complex(std::round(root.real()), std::round(root.imag()))
                                    : root;
}

double part_of(Complex number, int64_t part) { return part == 0 ? number.real() : number.imag(); }

/// Returns the prime factors in descending order.
FixedShape prime_factors(int64_t number) {
  FixedShape factors;
  for (int64_t factor = 2; factor * factor <= number; ++factor)
    for (; number % factor == 0; number /= factor) factors.push_back(factor);
  if (number > 1) factors.push_back(number);
  std::ranges::reverse(factors);
  return factors;
}

/// The last radix of an even length is even, so that a real signal's highest frequency comes out
/// exactly real, as its lowest does.
int64_t last_radix(int64_t length) {
  if (length <= kLongestSingleStage) return length;
  int64_t radix = kGoodLastRadix;
  while (length % radix != 0 || radix % 2 != length % 2) ++radix;
  return radix;
}

/// Returns the stages' radices, whose product is the length. They are few, and about equal.
FixedShape radices_of(int64_t length) {
  const int64_t last = last_radix(length);
  FixedShape radices;
  for (int64_t reach = 1; reach < length / last; reach *= kLargestGoodRadix) radices.push_back(1);
  for (const int64_t factor : prime_factors(length / last))
    *std::ranges::min_element(radices) *= factor;
  std::erase(radices, 1);
  radices.push_back(last);
  return radices;
}

/// Returns the least length from `least` on that is a power of two times 1, 3, 5 or 7.
int64_t convenient_length(int64_t least) {
  const auto step = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(least)) / 8);
  return round_up(least, step);
}

/// A Spectrum says what a transform computes.
struct Spectrum {
  int64_t sign = -1;  ///< The exponent's sign is positive in an inverse transform.
  double scale = 1;
  /// Only these first frequencies are wanted, and only these parts of them.
  int64_t frequencies = 0;
  int64_t parts = 2;
};

/// Its functions take *planar* lines, [lines, parts, length], and give [lines, frequencies, parts].
class FourierWriter {
 public:
  FourierWriter(GraphBuilder& b, ElementType type) : b_(b), type_(type) {}

  ValueId transformed(ValueId planar, const Spectrum& wanted) {
    const FixedShape radices = radices_of(b_.shape(planar)[2].fixed());
    return std::ranges::max(radices) <= kLargestRadix ? in_stages(planar, radices, wanted)
                                                      : by_convolution(planar, wanted);
  }

 private:
  ValueId table(const FixedShape& shape, const std::function<double(int64_t offset)>& entry) {
    return b_.constant(Tensor::generate({type_, to_shape(shape)}, [&](int64_t offset) {
      return Scalar::from_float(entry(offset));
    }));
  }

  /// Returns `count` complex numbers as [2, count].
  ValueId planar_table(int64_t count, const std::function<Complex(int64_t)>& number) {
    return table({2, count},
                 [&](int64_t offset) { return part_of(number(offset % count), offset / count); });
  }

  /// Returns what a stage's input, numbered by part and time, adds to its output, which is numbered
  /// by frequency and part.
  static double weight(int64_t radix, const Spectrum& spectrum, int64_t input, int64_t output) {
    const Complex root =
        unit_root(spectrum.sign * (input % radix) * (output / spectrum.parts), radix);
    return spectrum.scale *
           part_of(input < radix ? root : root * Complex(0, 1), output % spectrum.parts);
  }

  /// Returns one part of a product of complex numbers, which are given as functions of the part.
  static Expr product_part(const Expr& part, const std::function<Expr(const Expr&)>& x,
                           const std::function<Expr(const Expr&)>& y) {
    const Expr crossed = x(1 - part) * y(1);
    return mul_add(x(part), y(0), select(equal(part, 0), -crossed, crossed));
  }

  ValueId in_stages(ValueId planar, const FixedShape& radices, Spectrum wanted) {
    const Extent lines = b_.shape(planar)[0];
    for (const int64_t radix : std::span(radices).first(radices.size() - 1))
      planar = stage(planar, radix, {wanted.sign, std::exchange(wanted.scale, 1)});

    // The last stage's digit is the frequency's highest, so it alone can leave out unwanted ones.
    FixedShape digits = radices;
    const int64_t earlier = element_count(radices) / radices.back();
    digits.back() = ceil_div(wanted.frequencies, earlier);
    const int64_t inputs = b_.shape(planar)[1].fixed() * radices.back();
    const int64_t outputs = digits.back() * wanted.parts;
    const ValueId roots = table({inputs, outputs}, [&](int64_t offset) {
      return weight(radices.back(), wanted, offset / outputs, offset % outputs);
    });
    const ValueId sums = b_.matmul(b_.reshape(planar, {lines * earlier, inputs}), roots);
    return in_natural_order(sums, lines, digits, wanted);
  }

  ValueId stage(ValueId planar, int64_t radix, const Spectrum& spectrum) {
    const Shape shape = b_.shape(planar);
    const int64_t inputs = shape[1].fixed() * radix;
    const int64_t length = shape[2].fixed();
    const int64_t rest = length / radix;
    const ValueId roots = table({2 * radix, inputs}, [&](int64_t offset) {
      return weight(radix, spectrum, offset % inputs, offset / inputs);
    });
    const Shape rows = {shape[0], radix, 2, rest};
    const ValueId sums =
        b_.reshape(b_.matmul(roots, b_.reshape(planar, {shape[0], inputs, rest})), rows);
    const ValueId twiddles = planar_table(length, [&](int64_t i) {
      return unit_root(spectrum.sign * (i / rest) * (i % rest), length);
    });
    const ValueId twiddled = b_.map(rows, [&](const Coordinates& at) {
      return product_part(
          at[2], [&](const Expr& part) { return b_.read(sums, {at[0], at[1], part, at[3]}); },
          [&](const Expr& part) { return b_.read(twiddles, {part, at[1] * rest + at[3]}); });
    });
    return b_.reshape(twiddled, {shape[0] * radix, 2, rest});
  }

  /// Takes the last stage's sums, in which a frequency's lowest digit comes first.
  ValueId in_natural_order(ValueId sums, const Extent& lines, const FixedShape& digits,
                           const Spectrum& wanted) {
    Shape shape = to_shape(digits);
    shape.insert(shape.begin(), lines);
    shape.push_back(wanted.parts);
    ValueId ordered = b_.reshape(sums, shape);
    if (digits.size() > 1) {
      std::reverse(shape.begin() + 1, shape.end() - 1);
      ordered = b_.map(shape, [&](Coordinates at) {
        std::reverse(at.begin() + 1, at.end() - 1);
        return b_.read(ordered, at);
      });
    }
    if (element_count(digits) > wanted.frequencies) {
      const ValueId longer = b_.reshape(ordered, {lines, element_count(digits) * wanted.parts});
      ordered = b_.map({lines, wanted.frequencies * wanted.parts},
                       [&](const Coordinates& at) { return b_.read(longer, at); });
    }
    return b_.reshape(ordered, {lines, wanted.frequencies, wanted.parts});
  }

  /// As 2 t f = t^2 + f^2 - (f - t)^2, the transform is a convolution with a chirp, between two
  /// multiplications by that chirp.
  ValueId by_convolution(ValueId planar, const Spectrum& wanted) {
    const Shape shape = b_.shape(planar);
    const int64_t length = shape[2].fixed();
    const int64_t period = convenient_length(length + wanted.frequencies - 1);
    const auto chirp_at = [&](int64_t t) { return unit_root(wanted.sign * t * t, 2 * length); };
    const ValueId chirp = planar_table(length, chirp_at);
    const ValueId response = spectrum_of(period, [&](int64_t t) {
      return wanted.scale * std::conj(chirp_at(t < wanted.frequencies ? t : period - t));
    });

    const Shape padded = {shape[0], 2, period};
    const ValueId chirped = b_.map(padded, [&](const Coordinates& at) {
      return product_part(
          at[1], [&](const Expr& part) { return b_.read(planar, {at[0], part, at[2]}); },
          [&](const Expr& part) { return b_.read(chirp, {part, at[2]}); });
    });
    const ValueId spectra = transformed(chirped, {.frequencies = period});
    const ValueId filtered = b_.map(padded, [&](const Coordinates& at) {
      return product_part(
          at[1], [&](const Expr& part) { return b_.read(spectra, {at[0], at[2], part}); },
          [&](const Expr& part) { return b_.read(response, {part, at[2]}); });
    });
    const ValueId sums =
        transformed(filtered, {1, 1 / static_cast<double>(period), wanted.frequencies});
    return b_.map({shape[0], wanted.frequencies, wanted.parts}, [&](const Coordinates& at) {
      const Expr result = product_part(
          at[2], [&](const Expr& part) { return b_.read(sums, {at[0], at[1], part}); },
          [&](const Expr& part) { return b_.read(chirp, {part, at[1]}); });
      // Rounding errors would give these frequencies of a real signal a phase of either sign.
      const Expr is_real = equal(at[1], 0) | equal(2 * at[1], length);
      return shape[1] == 1 ? select(is_real & equal(at[2], 1), result - result, result) : result;
    });
  }

  /// Transforms a known signal at compile time, in Float64, and returns a `planar_table`.
  ValueId spectrum_of(int64_t length, const std::function<Complex(int64_t)>& signal) {
    Graph graph;
    GraphBuilder builder(graph);
    FourierWriter exact(builder, ElementType::Float64);
    const ValueId line = builder.reshape(exact.planar_table(length, signal), {1, 2, length});
    builder.output("spectrum", exact.transformed(line, {.frequencies = length}));
    const Tensor spectrum = evaluate(graph, {}).front();
    return planar_table(length, [&](int64_t i) {
      return Complex(spectrum.at(2 * i).floating(), spectrum.at(2 * i + 1).floating());
    });
  }

  GraphBuilder& b_;
  ElementType type_;
};

}  // namespace

ValueId fourier_transformed(GraphBuilder& b, ValueId signal, const FourierTransform& transform) {
  const auto [length, is_inverse, is_one_sided] = transform;
  if (length > kLongestTransform)
    throw Unsupported("the transform's length is {}, and at most {} is supported", length,
                      kLongestTransform);
  const TensorType given = b.type(signal);
  const ElementType type = computed_type(given.element);
  const Extent parts = given.shape.back();
  const bool is_mirrored = is_inverse && is_one_sided;

  Shape shape = given.shape;
  shape.end()[-2] = parts;
  shape.back() = length;
  ValueId planar = signal;
  if (parts != 1 || given.shape.end()[-2] != length || is_mirrored || type != given.element)
    planar = b.map(shape, [&](Coordinates at) {
      // The second half of a real signal's spectrum is the conjugate of the first, in reverse.
      const Expr part = at.end()[-2];
      const Expr index = at.back();
      const Expr is_image = is_mirrored ? 2 * index > transform.length : boolean(false);
      at.end()[-2] = select(is_image, transform.length - index, index);
      at.back() = part;
      const Expr element = cast(b.read(signal, at), type);
      return select(is_image & equal(part, 1), -element, element);
    });

  const Spectrum wanted{.sign = is_inverse ? 1 : -1,
                        .scale = is_inverse ? 1 / static_cast<double>(length) : 1,
                        .frequencies = is_one_sided && !is_inverse ? length / 2 + 1 : length,
                        .parts = is_mirrored ? 1 : 2};
  const Extent lines = element_count(std::span(shape).first(shape.size() - 2));
  const ValueId spectra =
      FourierWriter(b, type).transformed(b.reshape(planar, {lines, parts, length}), wanted);
  shape.end()[-2] = wanted.frequencies;
  shape.back() = wanted.parts;
  if (type == given.element) return b.reshape(spectra, shape);
  return b.reshape(
      b.elementwise({spectra},
                    [&](const std::vector<Expr>& x) { return cast(x[0], given.element); }),
      shape);
}

}  // namespace onnxc
