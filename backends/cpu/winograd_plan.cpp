#include "backends/cpu/winograd_plan.h"

#include "backends/common/overlap.h"
#include "backends/cpu/cost_model.h"

namespace onnxc::cpu {

WinogradPlan::WinogradPlan(const Microkernel& microkernel, const WinogradTiles& tiles,
                           const Extent& count, const WinogradKnobs& knobs)
    : microkernel_(microkernel),
      target_(microkernel.target()),
      tiles_(tiles),
      lanes_(microkernel.lanes()),
      is_split_(knobs.launches == 2),
      groups_(ceil_div(ConvGeometry(tiles.task()).filters, lanes_), knobs.panels * knobs.vectors),
      row_tiles_(count, knobs.rows),
      chunks_(row_tiles_.count(), knobs.chunk_tiles),
      products_{microkernel.stored_types().c, tiles.positions(), groups_.size.fixed(),
                min(chunks_.size * row_tiles_.largest(), count), lanes_},
      inputs_{WinogradTransforms::input_type(tiles), tiles.positions() + (tiles.is_exact() ? 0 : 1),
              ceil_div(tiles.k(), WinogradTransforms::input_lanes(tiles, target_)),
              is_split_ ? count : products_.tiles,
              WinogradTransforms::input_lanes(tiles, target_)} {}

double WinogradPlan::cycles(int threads) const {
  const auto tiles = static_cast<double>(row_tiles_.extent().fixed());
  const auto chunks = static_cast<double>(chunks_.count.fixed());
  const auto groups = static_cast<double>(groups_.count.fixed());
  const auto weights = static_cast<double>(weight_bytes());
  const double chunk_inputs = inputs_.bytes() * products_.tiles.fixed() / inputs_.tiles.fixed();
  const double all_inputs = inputs_.bytes() * tiles / inputs_.tiles.fixed();
  const double all_products = products_.bytes() * groups * tiles / products_.tiles.fixed();
  const double between_steps = chunk_inputs + products_.bytes();

  const double multiplying = groups * group_cycles();
  // Each pass over the inputs shares the cache with a group's weights.
  const double streaming =
      weights / kMemoryBandwidth +
      cycles_to_reread(target_, weights * (chunks - 1), weights + between_steps) +
      cycles_to_reread(target_, all_inputs * groups, between_steps + weights / groups);
  const double gathering =
      WinogradTransforms::gathers(tiles_.task()) ? tiles_.positions() * inputs_.lanes / 2.0 : 0;
  const double input_transform =
      tiles * inputs_.vectors * (transform_cycles(WinogradTransform::Input) + gathering) +
      cycles_to_reread(target_, all_inputs, is_split_ ? all_inputs : between_steps);
  const int64_t output_vectors = ceil_div(ConvGeometry(tiles_.task()).filters,
                                          WinogradTransforms::output_lanes(tiles_.task()));
  const double output_transform =
      tiles * output_vectors * transform_cycles(WinogradTransform::Output) +
      cycles_to_reread(target_, all_products, between_steps);
  const double rest = overlapped({multiplying, streaming}) + 0.1 * streaming + output_transform;
  if (!is_split_) return shared_cycles(input_transform + rest, chunks_.count.fixed(), threads);
  return shared_cycles(input_transform, inputs_.vectors * chunks_.count.fixed(), threads) +
         shared_cycles(rest, (chunks_.count * groups_.count).fixed(), threads);
}

LoweredTask WinogradPlan::lower() const {
  if (!is_split_) return {{all_in_one()}};
  return {{transform_all_inputs(), multiply_all()}, byte_size(inputs_.type) * inputs_.size()};
}

WinogradPlan::Chunk WinogradPlan::start_chunk(TaskAccess& access, const Expr& number,
                                              bool writes_inputs) const {
  KernelBuilder& b = access.builder();
  const Expr first =
      b.let_within("first_tile", row_tiles_.start_of(chunks_.begin(number)), {0, tiles_.count()});
  const Expr end =
      b.let_within("end_tile", row_tiles_.start_of(chunks_.end(number)), {0, tiles_.count()});
  const BufferId inputs =
      is_split_
          ? access.scratch("inputs", 0, inputs_.size(), writes_inputs, inputs_.type)
          : b.add_buffer({"inputs", inputs_.type, inputs_.size(), MemorySpace::Scratch, true});
  return {access, {access, tiles_, target_}, number, first, end, inputs, is_split_ ? 0 : first};
}

BufferId WinogradPlan::add_products(KernelBuilder& b) const {
  return b.add_buffer({"products", products_.type, products_.size(), MemorySpace::Scratch, true});
}

KernelLaunch WinogradPlan::all_in_one() const {
  constexpr int64_t kMostUnrolledVectors = 4;
  KernelBuilder b;
  TaskAccess access(b, tiles_.task());
  Chunk chunk = start_chunk(access, b.parallel({chunks_.count})[0], true);
  // Unrolled, each lane that is gathered from a plain image has a known channel and phase.
  const bool unrolls = WinogradTransforms::gathers(tiles_.task());
  Unrolled({inputs_.vectors}, unrolls ? kMostUnrolledVectors : 1)
      .emit(b, "k_vector", [&](const Coordinates& vector) { transform_inputs(chunk, vector[0]); });
  inspect_inputs(chunk);
  b.loop("group", groups_.count,
         [&](const Expr& group) { compute_group(chunk, group, add_products(b)); });
  return access.finish();
}

KernelLaunch WinogradPlan::transform_all_inputs() const {
  KernelBuilder b;
  TaskAccess access(b, tiles_.task());
  const Coordinates block = b.parallel({inputs_.vectors, chunks_.count});
  transform_inputs(start_chunk(access, block[1], true), block[0]);
  return access.finish();
}

KernelLaunch WinogradPlan::multiply_all() const {
  KernelBuilder b;
  TaskAccess access(b, tiles_.task());
  const Coordinates block = b.parallel({chunks_.count, groups_.count});
  Chunk chunk = start_chunk(access, block[0], false);
  inspect_inputs(chunk);
  compute_group(chunk, block[1], add_products(b));
  return access.finish();
}

void WinogradPlan::transform_inputs(const Chunk& chunk, const Expr& vector) const {
  const Expr channels = ramp(vector * inputs_.lanes, inputs_.lanes);
  chunk.for_tiles([&](const Expr& tile) {
    chunk.transforms.transform_input(tile, vector, chunk.inputs, [&](const Expr& position) {
      return inputs_.offsets(position, channels, tile - chunk.first_input);
    });
  });
}

void WinogradPlan::transform_outputs(const Chunk& chunk, const Expr& group, BufferId products,
                                     const AfterOutputs& after) const {
  KernelBuilder& b = chunk.access.builder();
  // A vector of products may hold several blocks of channels.
  const int lanes = WinogradTransforms::output_lanes(tiles_.task());
  const int64_t in_group = products_.vectors * lanes_ / lanes;
  const int64_t in_all = ceil_div(ConvGeometry(tiles_.task()).filters, lanes);
  const Expr first = group * in_group;
  b.loop("vector", min(first + in_group, in_all) - first, [&](const Expr& vector) {
    const Expr columns = ramp(b.let("in_group", vector, Interval::below(in_group)) * lanes, lanes);
    const Expr filters =
        ramp(b.let("vector", first + vector, Interval::below(in_all)) * lanes, lanes);
    chunk.for_tiles([&](const Expr& tile) {
      chunk.transforms.transform_output(tile, filters, products, [&](const Expr& position) {
        return products_.offsets(position, columns, tile - chunk.first_tile);
      });
      if (after) after(tile, filters, columns);
    });
  });
}

}  // namespace onnxc::cpu
