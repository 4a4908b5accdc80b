// A 1x1 convolution is a product of pixels by channels with channels by filters. Its tiles run on
// from one row of the image into the next, so a narrow image wastes no registers.

#include <numeric>

#include "backends/common/anchor.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/tiled_product.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

MatrixProduct conv_as_product(const Task& task) {
  const ConvGeometry conv(task);
  const Window& window = task.anchor()->as<Conv>()->window;
  const Shape pixels(task.result().type.shape.begin() + kFirstSpatialAxis,
                     task.result().type.shape.end());

  WeightMatrices weights = filter_matrices(task);
  weights.term_offsets.resize(conv.channels);
  std::iota(weights.term_offsets.begin(), weights.term_offsets.end(), 0);
  return {
      .batch = {conv.images, conv.groups},
      .rows = element_count(pixels),
      .terms = conv.channels,
      .columns = conv.filters,
      .row_spacing = window.back().stride,
      .lhs =
          [=](TaskAccess& access, const Coordinates& batch, const Expr& pixel,
              const Expr& channel) {
            Coordinates source = unflatten(pixel, pixels);
            for (size_t axis = 0; axis < source.size(); ++axis)
              source[axis] = source[axis] * window[axis].stride;
            return access.load(conv.image,
                               joined({batch[0], batch[1] * conv.channels + channel}, source));
          },
      .weights = std::move(weights),
      .matrix = [](const Coordinates& batch) { return batch[1]; },
      .output_at =
          [=](const Coordinates& batch, const Expr& pixel, const Expr& filters) {
            return joined({batch[0], batch[1] * conv.filters + filters}, unflatten(pixel, pixels));
          },
  };
}

struct PointwiseConv : TiledProduct {
  static bool accepts(const Task& task) { return is_dense_conv(task) && is_pointwise_conv(task); }
  PointwiseConv(const Task& task, const Target& target)
      : TiledProduct(task, target, conv_as_product(task)) {}
};

}  // namespace

KernelTemplate pointwise_conv() { return make_template<PointwiseConv>("pointwise_conv", 1); }

}  // namespace onnxc::cpu
