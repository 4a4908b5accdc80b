// Winograd's launches with a RegisterProduct in the middle. A whole tile of quads would not fit the
// registers, so a work-item transforms one row of it, and the caches serve the other rows' loads:
//
//     . . . . . .
//     x x x x x x                  . . . . . .
//     x x x x x x       ->         x x x x x x       row 1 of F(4, 3) reads four rows
//     x x x x x x                  . . . . . .
//     x x x x x x                  ...
//     . . . . . .

#include "backends/gpu/winograd_plan.h"
#include "backends/mali/mali_templates.h"
#include "backends/mali/register_product.h"

namespace onnxc::mali {
namespace {

/// The convolution with one size of tile.
class RowWinograd : public gpu::WinogradStages {
 public:
  RowWinograd(const Task& task, const Target& target, int64_t outputs)
      : WinogradStages(task, target, outputs), multiply_(task, target, product()) {}

  const RegisterProduct& multiply() const { return multiply_; }

  std::vector<gpu::LaunchCost> costs(const Tiling& tiling) const {
    return {transform_cost(inputs, winograd.side(), winograd.input_row_reads(), input_traffic()),
            multiply_.costs(tiling).front(),
            transform_cost(products, winograd.outputs(), winograd.output_row_reads(),
                           output_traffic())};
  }

  LoweredTask lower(const Tiling& tiling) const {
    return {{transform_inputs(), multiply_.lower(tiling).launches.front(), transform_products()},
            scratch_bytes()};
  }

 private:
  int64_t threads() const { return std::min<int64_t>(gpu::usual_block(target), 64); }

  gpu::LaunchCost transform_cost(const gpu::Stage& stage, int64_t rows, int64_t reads,
                                 double traffic) const {
    const double loads = static_cast<double>(reads) / static_cast<double>(rows);
    return {.blocks = stage.shape[1] * rows * ceil_div(stage.shape[2], group_of(stage)),
            .threads = group_of(stage),
            .registers = kQuad * (winograd.side() + 4) + 16,
            .instructions = 40 + 2 * kQuad * (loads + 3.0 * rows),
            .memory_instructions = 8 * (loads + static_cast<double>(rows)),
            .waits = static_cast<double>(winograd.side()),
            .memory_bytes = traffic,
            .cache_bytes = 3.0 * stage.bytes()};
  }

  /// A work-group has one row of its tiles, so that all its work-items take the same branch.
  int64_t group_of(const gpu::Stage& stage) const {
    return round_up(ceil_div(stage.shape[2], ceil_div(stage.shape[2], threads())), 4);
  }

  using RowBody = std::function<void(TaskAccess&, int64_t row, const Expr& quad, const Expr& tile)>;

  KernelLaunch for_each_row(const gpu::Stage& stage, int64_t rows, const RowBody& body) const {
    KernelBuilder b;
    TaskAccess access(b, task);
    const int64_t group = group_of(stage);
    const Coordinates block =
        b.parallel({stage.shape[1], ceil_div(stage.shape[2], group), rows}, group);
    gpu::if_below(b, block[1] * group + b.thread_index(), stage.shape[2], [&](const Expr& tile) {
      for (int64_t row = 0; row < rows; ++row)
        b.branch(equal(block[2], row), [&] { body(access, row, block[0], tile); });
    });
    return access.finish();
  }

  KernelLaunch transform_inputs() const {
    return for_each_row(
        inputs, winograd.side(),
        [&](TaskAccess& access, int64_t row, const Expr& quad, const Expr& tile) {
          const Coordinates first = corner(tile, ramp(quad * kQuad, kQuad));
          const std::vector<Expr> values = winograd.transform_input_row(
              access.builder(), row,
              [&](int64_t y, int64_t x) { return load_pixel(access, first, y, x); });
          for (int64_t position = row * winograd.side(); const Expr& value : values)
            access.builder().store(inputs.buffer(access, true), inputs.at(position++, quad, tile),
                                   as_input(value));
        });
  }

  KernelLaunch transform_products() const {
    return for_each_row(
        products, winograd.outputs(),
        [&](TaskAccess& access, int64_t row, const Expr& quad, const Expr& tile) {
          const std::vector<Expr> values =
              winograd.transform_output_row(access.builder(), row, [&](int64_t y, int64_t x) {
                return access.builder().load(products.buffer(access, false),
                                             products.at(y * winograd.side() + x, quad, tile));
              });
          const Coordinates first = corner(tile, ramp(quad * kQuad, kQuad));
          for (int64_t column = 0; const Expr& value : values)
            access.store({first[0], first[1], first[2] + row, first[3] + column++}, value);
        });
  }

  RegisterProduct multiply_;
};

class RegisterWinogradConv {
 public:
  struct Knobs : Tiling {
    int64_t large_tiles;  ///< 4x4 outputs rather than 2x2.
  };
  static constexpr auto kKnobs =
      with_knob<Knobs>(kTilingKnobs<Knobs>, {&Knobs::large_tiles, {"large_tiles", 0, 1}});

  static bool accepts(const Task& task) { return gpu::WinogradStages::accepts(task); }

  RegisterWinogradConv(const Task& task, const Target& target)
      : plans_{RowWinograd(task, target, 2), RowWinograd(task, target, 4)} {}

  std::vector<Knobs> candidates() const {
    std::vector<Knobs> all;
    for (const int64_t large_tiles : {0, 1})
      for (const Tiling& tiling : plans_[large_tiles].multiply().candidates())
        all.push_back({tiling, large_tiles});
    return all;
  }

  std::vector<gpu::LaunchCost> costs(const Knobs& knobs) const {
    return plans_[knobs.large_tiles].costs(knobs);
  }
  LoweredTask lower(const Knobs& knobs) const { return plans_[knobs.large_tiles].lower(knobs); }
  int64_t extra_weight_bytes(const Knobs& knobs) const {
    return plans_[knobs.large_tiles].extra_weight_bytes();
  }

 private:
  std::array<RowWinograd, 2> plans_;
};

}  // namespace

KernelTemplate winograd_conv() {
  return gpu::make_gpu_template<RegisterWinogradConv>("mali_winograd", 2);
}

}  // namespace onnxc::mali
