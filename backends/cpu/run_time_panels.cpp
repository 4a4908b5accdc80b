#include "backends/cpu/run_time_panels.h"

#include <utility>

#include "backends/common/lanes.h"
#include "backends/cpu/cost_model.h"

namespace onnxc::cpu {

bool has_k_major_b(const Contraction& product, int lanes, const Task& task, const Task* stage) {
  const auto instructions = [&](const Expr& k, const Expr& n) {
    KernelBuilder b;
    TaskAccess whole(b, task);
    std::optional<TaskAccess> of_stage;
    TaskAccess& access = stage != nullptr ? of_stage.emplace(whole, *stage) : whole;
    b.parallel({1});
    product.load_b(access, Coordinates(product.batch.size(), 0), k, n);
    return count_instructions(b.finish());
  };
  return instructions(ramp(0, lanes), 0) + 2 < instructions(0, ramp(0, lanes));
}

namespace {

/// Copies a `panel` of B to where the layout has `place`, which is as wide.
void pack_panel(const ContractionAccess& operands, const Coordinates& batch, const Tile& panel,
                bool is_k_major, BufferId buffer, const Tile& place) {
  KernelBuilder& b = operands.builder();
  const PanelLayout& layout = operands.layout();
  const int lanes = layout.lanes;
  const auto load = [&](const Expr& k, const Expr& n) {
    return splat(cast(operands.load_b_anywhere(batch, k, n), ElementType::Float32), lanes);
  };
  const auto store = [&](const Expr& k, const Expr& vector, const Expr& value) {
    b.store(buffer, ramp(layout.offset(place, k, vector), lanes), value, k < layout.padded_k());
  };
  if (!is_k_major) {
    return b.loop("k", layout.padded_k(), [&](const Expr& k) {
      for (int64_t vector = 0; vector < panel.size; ++vector)
        store(k, vector, load(k, ramp((panel.start + vector) * lanes, lanes)));
    });
  }
  b.loop("vector", panel.size, [&](const Expr& vector) {
    for_tiles_then_tail(b, "k_tile", layout.padded_k(), lanes, [&](const Tile& steps) {
      std::vector<Expr> square;
      square.reserve(lanes);
      for (int lane = 0; lane < lanes; ++lane)
        square.push_back(load(ramp(steps.start, lanes), (panel.start + vector) * lanes + lane));
      square = transposed_square(std::move(square));
      for (int64_t k = 0; k < steps.size; ++k) store(steps.start + k, vector, square[k]);
    });
  });
}

}  // namespace

void pack_b_at_run_time(ContractionAccess& operands, const Coordinates& batch, bool is_k_major) {
  KernelBuilder& b = operands.builder();
  const PanelLayout& layout = operands.layout();
  const BufferId buffer = b.add_buffer(
      {"panels", ElementType::Float32, layout.matrix_size(), MemorySpace::Scratch, true});
  layout.panels.for_tiles(
      b, [&](const Tile& panel) { pack_panel(operands, batch, panel, is_k_major, buffer, panel); });
  operands.read_b_from(buffer);
}

ContractionAccess with_packed_panel(ContractionAccess operands, const Coordinates& batch,
                                    const Tile& panel, BufferId buffer) {
  pack_panel(operands, batch, panel, operands.contraction().b_is_k_major, buffer,
             {0, 0, panel.size});
  operands.read_panel_from(buffer);
  return operands;
}

ContractionAccess with_decoded_panel(ContractionAccess operands, const Coordinates& batch,
                                     const Tile& panel, BufferId buffer) {
  KernelBuilder& b = operands.builder();
  const PanelLayout& layout = operands.layout();
  for_tiles_then_tail(b, "k_tile", layout.padded_k(), kDecodedSteps, [&](const Tile& steps) {
    for (int64_t vector = 0; vector < panel.size; ++vector) {
      for (int64_t step = 0; step < steps.size; ++step) {
        const Expr k = steps.start + step;
        b.store(buffer, ramp(layout.offset({0, 0, panel.size}, k, vector), layout.lanes),
                operands.load_b(batch, panel, k, vector));
      }
    }
  });
  operands.read_panel_from(buffer);
  return operands;
}

void multiply_row_by_k_major_b(const ContractionAccess& operands, const Coordinates& batch) {
  KernelBuilder& b = operands.builder();
  const Contraction& product = operands.contraction();
  const int lanes = operands.layout().lanes;
  Tiling::of_vectors(product.n, lanes, 1).for_tiles(b, [&](const Tile& vector) {
    // Each column has an accumulator, whose lanes run along K.
    Accumulators columns(b, Arithmetic{}, {1, lanes}, lanes);
    for_tiles_then_tail(b, "k_tile", product.channels, lanes, [&](const Tile& steps) {
      const Expr k = ramp(steps.start, lanes);
      const Expr a = operands.load_a(batch, 0, 0, k);
      for (int column = 0; column < lanes; ++column)
        columns.add_product(0, column, a,
                            operands.load_b_anywhere(batch, k, vector.start * lanes + column));
    });
    std::vector<Expr> sums;
    sums.reserve(lanes);
    for (int column = 0; column < lanes; ++column) sums.push_back(columns.read(0, column));
    operands.store(batch, 0, vector.start, sums_of_square(std::move(sums)));
  });
}

}  // namespace onnxc::cpu
