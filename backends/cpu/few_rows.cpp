#include "backends/cpu/few_rows.h"

#include <algorithm>

namespace onnxc::cpu {

bool can_read_in_streams(const Microkernel& microkernel, const Contraction& product) {
  constexpr int64_t kShortestK = 64;
  return microkernel.arithmetic().method == Arithmetic::Method::MultiplyAdd &&
         product.types.c == ElementType::Float32 && product.a_is_k_major &&
         product.channels.is_fixed() && product.channels.fixed() >= kShortestK;
}

void compute_tile_in_streams(const Microkernel& microkernel, const ContractionAccess& operands,
                             const Coordinates& batch, const Tile& rows, const Tile& columns,
                             const PrefetchPlan& plan) {
  KernelBuilder& b = operands.builder();
  const TileShape shape{rows.size, columns.size};
  const int64_t streams = rows.size <= 2 ? 4 : 2;
  // A core that multiplies by a lane needs as many steps as there are lanes.
  const int64_t steps = microkernel.target().multiplies_by_lane ? microkernel.lanes() : 2;
  const int64_t k = operands.contraction().channels.fixed();
  const int64_t turns = k / (streams * steps);

  // A small tile has copies, so that no multiply-add waits for the one before it.
  constexpr int64_t kEnoughAccumulators = 8;
  std::vector<Accumulators> copies;
  while (std::ssize(copies) < std::clamp<int64_t>(kEnoughAccumulators / shape.size(), 1, streams))
    copies.push_back(microkernel.accumulators(b, shape));
  const auto multiply = [&](Accumulators& tile, const Expr& first, int64_t count) {
    microkernel.multiply(
        b, tile, count,
        [&](int64_t row, const Expr& step) {
          return operands.load_a(batch, rows.start + row, 0, first + step);
        },
        [&](int64_t step, int64_t vector) {
          return operands.load_b(batch, columns, first + step, vector);
        });
  };

  b.loop("k_tile", turns, [&](const Expr& turn) {
    b.branch(Expr(operands.contraction().m) > rows.size, [&] {
      Microkernel::prefetch(operands, batch, columns, plan, turn * (streams * steps),
                            streams * steps);
    });
    for (int64_t stream = 0; stream < streams; ++stream)
      multiply(copies[stream % copies.size()], (stream * turns + turn) * steps, steps);
  });
  Accumulators& tile = copies.front();
  b.loop("k", turns * streams * steps, k, [&](const Expr& step) { multiply(tile, step, 1); });

  for (const Accumulators& copy : std::span(copies).subspan(1))
    for (int64_t row = 0; row < shape.rows; ++row)
      for (int64_t vector = 0; vector < shape.vectors; ++vector)
        tile.advance(row, vector, tile.read(row, vector) + copy.read(row, vector));
  operands.store(tile, OutputTile::at(batch, rows.start, columns.start));
}

std::optional<ValueId> packed_floats_of(const Task& task) {
  const Graph& body = task.body;
  const Node* decoder = Uses(body).producer(task.anchor()->inputs[1]);
  if (decoder == nullptr || !is_decoder(body, *decoder) || decoder->inputs.size() != 1 ||
      body.type(decoder->output()).rank() != 2)
    return std::nullopt;
  // Codes are held several to a word of Int32.
  const TensorType& stored = body.type(decoder->inputs[0]);
  const bool has_floats =
      stored.element != ElementType::Int32 && stored.shape[1] == body.shape(decoder->output())[0];
  return has_floats ? std::optional(decoder->inputs[0]) : std::nullopt;
}

KernelLaunch single_row_by_packed_floats(const Task& task, const Microkernel& microkernel,
                                         const Contraction& product) {
  constexpr int64_t kVectors = 8;
  constexpr int64_t kSteps = 4;
  KernelBuilder b;
  TaskAccess access(b, task);
  const ContractionAccess operands(access, product, microkernel.layout(product, kVectors));
  // Panels of uneven widths would start in the middle of a group.
  const Tiling panels = Tiling::padded(operands.layout().panels.extent(), kVectors);
  const auto [batch, block] = parallel_over(b, product.batch, {panels.count()});
  const Extent whole = product.n / (kVectors * microkernel.lanes());
  const auto multiply = [&](const Tile& columns) {
    microkernel.compute_tile(operands, batch, {0, 0, 1}, columns, {}, kSteps);
  };
  b.branch(
      block[0] < whole,
      [&] { multiply(panels[b.let_within("panel", block[0], Range::below(whole))]); },
      [&] { multiply(panels[whole]); });
  return access.finish();
}

}  // namespace onnxc::cpu
