#include "backends/gpu/winograd_plan.h"

#include "backends/gpu/launch_cost.h"

namespace onnxc::gpu {
namespace {

/// With fewer, the transforms cost more than they save.
constexpr int64_t kFewestChannels = 8;

/// Tiles of 4x4 magnify the rounding of their factors too much for Float16.
ElementType factor_type_for(const Task& task, int64_t outputs) {
  return outputs == 2 && factor_type(task, 0) == factor_type(task, 1) ? factor_type(task, 0)
                                                                      : ElementType::Float32;
}

double bytes_past_cache(const ScratchTensor& tensor, const Target& target) {
  return 2 * tensor.bytes() > target.l2_bytes ? static_cast<double>(tensor.bytes()) : 0;
}

}  // namespace

bool WinogradPlan::accepts(const Task& task) {
  if (!is_dense_conv(task) || product_types(task).sum != ElementType::Float32) return false;
  const ConvGeometry conv(task);
  const auto is_plain_3 = [](const WindowAxis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  return window_of(task).size() == 2 && std::ranges::all_of(window_of(task), is_plain_3) &&
         conv.groups == 1 && conv.channels >= kFewestChannels;
}

WinogradPlan::WinogradPlan(const Task& task, const Target& target, int64_t outputs)
    : task(task),
      target(target),
      conv(task),
      winograd(outputs),
      positions(winograd.side() * winograd.side()),
      tiles{conv.images, ceil_div(task.result().type.shape[2], outputs),
            ceil_div(task.result().type.shape[3], outputs)},
      inputs{"transformed",
             0,
             {positions, ceil_div(conv.channels, kQuad), element_count(tiles)},
             factor_type_for(task, outputs)},
      products{"products",
               round_up(inputs.bytes(), target.buffer_alignment()),
               {positions, ceil_div(conv.filters, kQuad), element_count(tiles)}},
      headroom(inputs.element == ElementType::Float16 ? winograd.input_gain() : 1) {}

Product WinogradPlan::product() const {
  Product product{.types = {inputs.element, inputs.element},
                  .batch = {positions},
                  .rows = element_count(tiles),
                  .term_quads = inputs.shape[1],
                  .columns = conv.filters,
                  .may_split_terms = false,  // The positions already give many blocks.
                  .bytes = static_cast<double>(weight_bytes()) + bytes_past_cache(inputs, target) +
                           bytes_past_cache(products, target)};
  product.lhs = [tensor = inputs](TaskAccess& access, const Coordinates& position, const Expr& tile,
                                  const TermQuad& terms) {
    return quad_by_quad(terms, [&](const TermQuad& term) {
      return access.builder().load(tensor.buffer(access, false),
                                   tensor.at(position[0], term.number(), tile),
                                   term.number() < tensor.shape[1]);
    });
  };
  product.weights = [conv = conv, positions = positions] {
    return row_major_matrices(conv.weights, positions, conv.channels, conv.filters);
  };
  product.prepare = [winograd = winograd, element = inputs.element](const Tensor& weights) {
    return winograd.transform_weights(weights, element);
  };
  product.matrix = [](const Coordinates& position) { return position[0]; };
  product.store = [tensor = products, headroom = headroom](
                      TaskAccess& access, const Coordinates& position, const Expr& tile,
                      const Expr& quad, const Expr& sums, const Expr& is_wanted) {
    access.builder().store(tensor.buffer(access, true), tensor.at(position[0], quad, tile),
                           headroom == 1 ? sums : sums * headroom, is_wanted);
  };
  return product;
}

double WinogradPlan::input_traffic() const {
  return static_cast<double>(task.body.values[conv.image].stored_bytes()) +
         bytes_past_cache(inputs, target);
}

double WinogradPlan::output_traffic() const {
  const int64_t not_read =
      task.body.values[conv.image].stored_bytes() + task.body.type(conv.weights).bytes();
  return task_bytes(task) - static_cast<double>(not_read) + bytes_past_cache(products, target);
}

Coordinates WinogradPlan::corner(const Expr& tile, const Expr& channels) const {
  const Coordinates at = unflatten(tile, tiles);
  return {at[0], channels, at[1] * winograd.outputs(), at[2] * winograd.outputs()};
}

Expr WinogradPlan::load_pixel(TaskAccess& access, const Coordinates& corner, int64_t row,
                              int64_t column) const {
  const Coordinates source =
      window_source(window_of(task), corner, corner[kChannelAxis], Coordinates{row, column});
  return cast(access.load(conv.image, source), ElementType::Float32);
}

Expr WinogradPlan::as_input(const Expr& transformed) const {
  return cast(headroom == 1 ? transformed : transformed * (1 / headroom), inputs.element);
}

}  // namespace onnxc::gpu
