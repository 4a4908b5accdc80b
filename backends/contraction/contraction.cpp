#include "backends/contraction/contraction.h"

#include <utility>

#include "backends/common/anchor.h"
#include "backends/contraction/stacked_rows.h"
#include "ir/coordinates.h"
#include "ir/moves.h"

namespace onnxc {
namespace {

/// Takes an open image apart last, so that where its rows and columns only go into an offset again,
/// they are joined and cost no division.
Coordinates pixel_at(const Expr& m, const Shape& pixels) {
  const auto image = std::span(pixels).subspan(1);
  if (pixels[0] == 1 || is_fixed(image)) return unflatten(m, pixels);
  return joined({m / element_count(image)}, unflatten(m % element_count(image), image));
}

Contraction conv_as_contraction(const Task& task, ImagesIn images) {
  const ConvGeometry conv(task);
  const Window& window = window_of(task);
  const FixedShape taps = taps_of(window);
  Shape pixels = pixel_shape(task);
  const Extent images_in_batch = images == ImagesIn::Batch ? std::exchange(pixels[0], 1) : 1;
  const auto output_at = [=](const Coordinates& batch, const Expr& m, const Expr& n) {
    Coordinates at = pixel_at(m, pixels);
    at[0] = at[0] + batch[0];
    at.insert(at.begin() + kChannelAxis, batch[1] * conv.filters + n);
    return at;
  };

  Contraction gemm{.types = operand_types(task),
                   .batch = {images_in_batch, conv.groups},
                   .m = element_count(pixels),
                   .n = conv.filters,
                   .taps = taps,
                   .channels = conv.channels};
  gemm.load_a = [=, tap_count = element_count(taps)](TaskAccess& access, const Coordinates& batch,
                                                     const Expr& m, const Expr& tap,
                                                     const Expr& channels) {
    Coordinates source =
        window_source(window, output_at(batch, m, 0), batch[1] * conv.channels + channels,
                      unflatten(min(tap, tap_count - 1), taps));
    source[0] = select(tap < tap_count, source[0], -1);
    // Past a group's channels come the next group's, whose NaN a zero weight would not hide.
    return select(conv.groups == 1 ? boolean(true) : channels < conv.channels,
                  access.load(conv.image, source), 0);
  };
  gemm.load_b = [=](TaskAccess& access, const Coordinates& batch, const Expr& k, const Expr& n) {
    const Expr filter = batch[1] * conv.filters + min(n, conv.filters - 1);
    return access.load(conv.weights,
                       joined({filter, k % conv.channels}, unflatten(k / conv.channels, taps)));
  };
  // A convolution has a plain output only if its weights cannot be packed into vectors of filters.
  if (has_blocked_anchor(task)) gemm.weights = {conv.weights, {conv.groups}, true};
  gemm.store = [=](TaskAccess& access, const Coordinates& batch, const Expr& m, const Expr& n,
                   const Expr& value, const Expr& is_wanted) {
    access.store(output_at(batch, m, n), value, is_wanted);
  };
  return gemm;
}

}  // namespace

Contraction as_contraction(const Graph& body, const Node& product) {
  const ValueId a = product.inputs[0];
  const ValueId b = product.inputs[1];
  const Shape& a_shape = body.shape(a);
  const Shape& b_shape = body.shape(b);
  const Shape& c_shape = body.shape(product.output());
  Contraction matmul{.types = operand_types(body, product),
                     .batch = Shape(c_shape.begin(), c_shape.end() - 2),
                     .m = c_shape[c_shape.size() - 2],
                     .n = c_shape.back(),
                     .channels = a_shape.back(),
                     .a_is_k_major = true};
  matmul.load_a = [=](TaskAccess& access, const Coordinates& batch, const Expr& m, const Expr&,
                      const Expr& k) {
    return access.load(a, matrix_coordinates(a_shape, batch, m, k));
  };
  matmul.load_b = [=](TaskAccess& access, const Coordinates& batch, const Expr& k, const Expr& n) {
    return access.load(b, matrix_coordinates(b_shape, batch, k, n));
  };
  if (body.values[b].constant) matmul.weights = {b, Shape(b_shape.begin(), b_shape.end() - 2)};
  if (const Node* map = Uses(body).producer(b)) {
    matmul.decodes_b = is_decoder(body, *map);
    matmul.b_is_k_major = !matmul.decodes_b && map->inputs.size() == 1 &&
                          reads_neighbours_along(body, *map, static_cast<int>(b_shape.size()) - 2);
  }
  matmul.store = [](TaskAccess& access, const Coordinates& batch, const Expr& m, const Expr& n,
                    const Expr& value, const Expr& is_wanted) {
    access.store(joined(batch, {m, n}), value, is_wanted);
  };
  return matmul;
}

Contraction as_contraction(const Task& task, ImagesIn images) {
  if (task.anchor()->is<Conv>()) return conv_as_contraction(task, images);
  const Contraction matmul = as_contraction(task.body, *task.anchor());
  // Many open rows fill a GPU's tiles anyway, and stacking them would make the epilogue divide.
  constexpr int64_t kMostStackedOpenRows = 32;
  const bool stacks =
      images == ImagesIn::M && (matmul.m.is_fixed() || matmul.m.typical() <= kMostStackedOpenRows);
  return stacks ? with_stacked_rows(matmul, task.body.shape(task.anchor()->inputs[1])) : matmul;
}

}  // namespace onnxc
