// Winograd's launches with a RegisterGemm in the middle. A whole tile of vec4s would not fit the
// registers, so a work-item transforms one row of it, and the caches serve the other rows' loads:
//
//     . . . . . .
//     x x x x x x                  . . . . . .
//     x x x x x x       ->         x x x x x x       row 1 of F(4, 3) reads four rows
//     x x x x x x                  . . . . . .
//     x x x x x x                  ...
//     . . . . . .

#include "backends/gpu/winograd_conv.h"

#include <utility>

#include "backends/mali/mali_templates.h"
#include "backends/mali/register_gemm.h"

namespace onnxc::mali {
namespace {

/// Emits `body` for each number from `first` up to `end`, and runs the one that `chosen` names.
void choose(KernelBuilder& b, const Expr& chosen, int64_t first, int64_t end,
            const std::function<void(int64_t)>& body) {
  if (end - first == 1) return body(first);
  const int64_t middle = (first + end) / 2;
  b.branch(
      chosen < middle, [&] { choose(b, chosen, first, middle, body); },
      [&] { choose(b, chosen, middle, end, body); });
}

/// A sum in a variable is computed where it stands, before anything further is loaded.
void add_to(KernelBuilder& b, std::optional<VariableId>& sum, const Expr& addend) {
  if (sum) return b.assign(*sum, b.read(*sum) + addend);
  sum = b.variable("sum", addend);
}

/// Returns one result of the transform of a column, holding few of the tile's elements at a time.
Expr combine_rows(KernelBuilder& b, const std::vector<double>& coefficients,
                  const WinogradTiles::Reader& read, const Expr& column) {
  constexpr size_t kMostLoadsInFlight = 4;
  std::optional<VariableId> sum;
  std::vector<double> factors;
  std::vector<Expr> elements;
  for (int64_t row = 0; row < std::ssize(coefficients); ++row) {
    if (coefficients[row] == 0) continue;
    if (elements.size() == kMostLoadsInFlight)
      add_to(b, sum, weighted_sum(std::exchange(factors, {}), std::exchange(elements, {})));
    factors.push_back(coefficients[row]);
    elements.push_back(read(row, column));
  }
  add_to(b, sum, weighted_sum(factors, elements));
  return b.read(sum.value());
}

/// Launches a work-item for each row of each tile and each vec4. A work-group has one row of its
/// tiles, so that all its work-items take the same branch.
void for_each_row(
    KernelBuilder& b, const WinogradTiles& tiles, int64_t vec4s, int64_t rows, const Target& target,
    const std::function<void(const Expr& tile, const Expr& row, const Expr& channels)>& body) {
  const Chunks groups(tiles.count(), std::min<int64_t>(gpu::usual_block(target), 64));
  const int64_t threads = round_up(groups.size.bounds().max, 4);
  const Coordinates block = b.parallel({vec4s, ceil_div(tiles.count(), threads), rows}, threads);
  gpu::if_below(b, block[1] * threads + b.thread_index(), tiles.count(),
                [&](const Expr& tile) { body(tile, block[2], ramp(block[0] * kVec4, kVec4)); });
}

struct RowTransforms {
  static void transform_inputs(TaskAccess& access, const gpu::WinogradPlan& plan,
                               const Target& target) {
    KernelBuilder& b = access.builder();
    const WinogradTiles& tiles = plan.tiles();
    const WinogradAxis::Matrix& matrix = tiles.down().winograd().input_matrix();
    const auto transform = [&](const Expr& tile, const Expr& own_row, const Expr& channels) {
      const auto transfer = plan.transfer(WinogradTransform::Input, access, tile, channels);
      choose(b, own_row, 0, std::ssize(matrix), [&](int64_t row) {
        const auto combined = [&](const Expr&, const Expr& column) {
          return combine_rows(b, matrix[row], transfer.read, column);
        };
        tiles.transform_row(WinogradTransform::Input, row, combined, transfer.write);
      });
    };
    for_each_row(b, tiles, plan.input_vec4s(), std::ssize(matrix), target, transform);
  }

  static void transform_outputs(const ContractionAccess& weights, const gpu::WinogradPlan& plan,
                                const Target& target) {
    KernelBuilder& b = weights.builder();
    TaskAccess& access = weights.task_access();
    const int64_t rows = plan.tiles().down().outputs();
    const auto transform = [&](const Expr& tile, const Expr& own_row, const Expr& filters) {
      const auto transfer = plan.transfer(WinogradTransform::Output, access, tile, filters);
      choose(b, own_row, 0, rows, [&](int64_t row) { output_row(b, plan.tiles(), row, transfer); });
      // The repair takes a filter at a time, as the taps of a vec4 would not fit the registers.
      b.rare_branch(plan.guard(access, tile).has_drowned_outputs(), [&] {
        rolled_loops(b, "lane", {kVec4}, [&](const Coordinates& lane) {
          plan.repair(weights, tile, own_row, 1, lane_of(filters, 0) + lane[0]);
        });
      });
    };
    for_each_row(b, plan.tiles(), plan.output_vec4s(), rows, target, transform);
  }

  /// Each column is added to the outputs at once. That takes a few more additions than transforming
  /// all columns together, but leaves registers for the epilogue.
  static void output_row(KernelBuilder& b, const WinogradTiles& tiles, int64_t row,
                         const gpu::WinogradPlan::Transfer& transfer) {
    const WinogradAxis::Matrix& across = tiles.across().winograd().output_matrix();
    std::vector<std::optional<VariableId>> sums(across.size());
    for (int64_t column = 0; column < tiles.across().side(); ++column) {
      const Expr combined =
          combine_rows(b, tiles.down().winograd().output_matrix()[row], transfer.read, column);
      for (size_t output = 0; output < sums.size(); ++output)
        if (const double coefficient = across[output][column]; coefficient != 0)
          add_to(b, sums[output], weighted_sum({coefficient}, {combined}));
    }
    for (size_t output = 0; output < sums.size(); ++output)
      transfer.write(row, output, b.read(sums[output].value()));
  }
};

}  // namespace

KernelTemplate winograd_conv() {
  return gpu::make_gpu_template<gpu::WinogradTemplate<RegisterGemm, RowTransforms>>(
      "mali_winograd_conv", 1);
}

}  // namespace onnxc::mali
