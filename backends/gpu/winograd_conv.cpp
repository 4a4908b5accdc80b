#include "backends/gpu/winograd_conv.h"

#include <bit>

#include "backends/common/lanes.h"
#include "backends/common/reduction.h"
#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/shared_gemm.h"
#include "ir/coordinates.h"

namespace onnxc::gpu {
namespace {

/// Tiles of 4x4 magnify the rounding of their operands too much for Float16.
ElementType operand_type_for(const Task& task, int64_t outputs) {
  const OperandTypes stored = operand_types(task);
  return outputs == 2 && stored.a == stored.b ? stored.a : ElementType::Float32;
}

Shape transformed_shape(const WinogradTiles& tiles, int64_t channels) {
  return {tiles.positions(), ceil_div(channels, kVec4), tiles.count(), kVec4};
}

Expr transformed_offsets(const ScratchTensor& tensor, const Expr& position, const Expr& channels,
                         const Expr& tile) {
  return flatten(Coordinates{position, channels / kVec4, tile, channels % kVec4},
                 tensor.type.shape);
}

/// Returns the shape of the pixels' magnitudes. Up to four threads share a pixel of many channels,
/// to hide the latency of its loads.
Shape magnitudes_shape(const Task& task, const ConvGeometry& conv) {
  constexpr uint64_t kChannelsInSlice = 64;
  const Shape& image = task.body.shape(conv.image);
  const uint64_t slices = std::clamp<uint64_t>(conv.channels / kChannelsInSlice, 1, kVec4);
  return {conv.images, image[2], image[3], static_cast<int64_t>(std::bit_floor(slices))};
}

/// Here one thread transforms a whole tile in its registers.
struct WholeTileTransforms {
  static void transform_inputs(TaskAccess& access, const WinogradPlan& plan, const Target& target) {
    launch(WinogradTransform::Input, access, plan, plan.input_vec4s(), target,
           [](const Expr&, const Expr&) {});
  }

  static void transform_outputs(const ContractionAccess& weights, const WinogradPlan& plan,
                                const Target& target) {
    launch(WinogradTransform::Output, weights.task_access(), plan, plan.output_vec4s(), target,
           [&](const Expr& tile, const Expr& filters) {
             plan.repair(weights, tile, 0, plan.tiles().down().outputs(), filters);
           });
  }

  static void launch(
      WinogradTransform transform, TaskAccess& access, const WinogradPlan& plan, int64_t vec4s,
      const Target& target,
      const std::function<void(const Expr& tile, const Expr& channels)>& afterwards) {
    constexpr int64_t kThreads = 128;
    constexpr int64_t kEnoughThreadsInCore = 512;
    const WinogradTiles& tiles = plan.tiles();
    // A thread takes a whole vec4 if the tile is small and the GPU still has enough threads.
    const bool takes_vec4 = tiles.down().outputs() == 2 &&
                            vec4s * tiles.count().typical() >= kEnoughThreadsInCore * target.cores;
    const int lanes = takes_vec4 ? kVec4 : 1;
    KernelBuilder& b = access.builder();
    for_each_thread(b, {vec4s, tiles.count(), kVec4 / lanes}, kThreads, [&](const Coordinates& at) {
      const Expr channels = ramp(b.let("vec4", at[0]) * kVec4 + at[2], lanes);
      const auto [read, write] = plan.transfer(transform, access, at[1], channels);
      std::vector<std::vector<Expr>> rows;
      for (int64_t column = 0; column < tiles.across().side(); ++column) {
        tiles.transform_column(transform, column, read,
                               [&](const Expr& row, const Expr&, Expr value) {
                                 if (column == 0) rows.emplace_back();
                                 rows[row.bounds().min].push_back(std::move(value));
                               });
      }
      for (int64_t row = 0; row < std::ssize(rows); ++row) {
        const auto element = [&](const Expr&, const Expr& at) {
          return rows[row][at.bounds().min];
        };
        tiles.transform_row(transform, row, element, write);
      }
      afterwards(at[1], channels);
    });
  }
};

}  // namespace

bool WinogradPlan::accepts(const Task& task) {
  return WinogradTiles::accepts(task) && window_of(task).size() == 2 &&
         std::ranges::all_of(window_of(task), [](const WindowAxis& axis) {
           return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
         });
}

WinogradPlan::WinogradPlan(const Task& task, int64_t outputs)
    : tiles_(task, outputs, outputs),
      conv_(task),
      inputs_{"transformed",
              0,
              {operand_type_for(task, outputs), transformed_shape(tiles_, conv_.channels)}},
      products_{"products",
                inputs_.end(),
                {ElementType::Float32, transformed_shape(tiles_, conv_.filters)}},
      magnitudes_{
          "magnitudes", products_.end(), {ElementType::Int32, magnitudes_shape(task, conv_)}},
      verdicts_{"verdicts",
                magnitudes_.end(),
                {ElementType::Int32, {WinogradGuard::verdict_count(tiles_), tiles_.count()}}},
      headroom_(inputs_.type.element == ElementType::Float16
                    ? tiles_.down().winograd().input_gain() *
                          tiles_.across().winograd().input_gain()
                    : 1) {}

int64_t WinogradPlan::extra_weight_bytes() const {
  return byte_size(inputs_.type.element) * tiles_.positions() * conv_.channels * conv_.filters -
         tiles_.task().body.type(conv_.weights).bytes().fixed();
}

Contraction WinogradPlan::contraction() const {
  Contraction gemm = tiles_.contraction(inputs_.type.element, conv_.filters);
  // The transforms of larger tiles would magnify the error of rounding.
  if (tiles_.down().outputs() == 2) gemm.types.rounding = operand_types(tiles_.task()).rounding;
  gemm.load_a = [this](TaskAccess& access, const Coordinates& batch, const Expr& tile, const Expr&,
                       const Expr& channels) {
    return access.builder().load(inputs_.buffer(access, false),
                                 transformed_offsets(inputs_, batch[1], channels, tile),
                                 channels / kVec4 < input_vec4s());
  };
  gemm.store = [this](TaskAccess& access, const Coordinates& batch, const Expr& tile,
                      const Expr& filters, const Expr& value, const Expr& is_wanted) {
    access.builder().store(products_.buffer(access, true),
                           transformed_offsets(products_, batch[1], filters, tile),
                           headroom_ == 1 ? value : value * headroom_, is_wanted);
  };
  return gemm;
}

WinogradPlan::Transfer WinogradPlan::transfer(WinogradTransform transform, TaskAccess& access,
                                              const Expr& tile, const Expr& channels) const {
  KernelBuilder& b = access.builder();
  const Coordinates corner = tiles_.corner(tile, channels);
  const bool is_input = transform == WinogradTransform::Input;
  const ScratchTensor& tensor = is_input ? inputs_ : products_;
  const BufferId buffer = tensor.buffer(access, /*writable=*/is_input);
  const auto offsets = [=, &tensor, side = tiles_.across().side()](const Expr& y, const Expr& x) {
    return transformed_offsets(tensor, y * side + x, channels, tile);
  };
  if (!is_input) {
    return {[=, &b](const Expr& y, const Expr& x) { return b.load(buffer, offsets(y, x)); },
            [=, &access](const Expr& y, const Expr& x, const Expr& value) {
              access.store({corner[0], channels, corner[2] + y, corner[3] + x}, value);
            }};
  }
  return {[=, this, &access](const Expr& y, const Expr& x) {
            const Coordinates source =
                window_source(window_of(tiles_.task()), corner, channels, Coordinates{y, x});
            return cast(access.load(conv_.image, source), ElementType::Float32);
          },
          [=, this, &b](const Expr& y, const Expr& x, const Expr& value) {
            const Expr scaled = headroom_ == 1 ? value : value * (1 / headroom_);
            b.store(buffer, offsets(y, x), cast(scaled, inputs_.type.element));
          }};
}

void WinogradPlan::measure_pixels(TaskAccess& access) const {
  constexpr int64_t kMostLoadsInFlight = 8;
  KernelBuilder& b = access.builder();
  const Shape& shape = magnitudes_.type.shape;
  const int64_t vec4s_in_slice = ceil_div(input_vec4s(), shape[3].fixed());
  const int64_t loads = std::min(vec4s_in_slice, kMostLoadsInFlight);
  // Neighbouring threads have neighbouring pixels.
  const Shape items{shape[3], shape[0], shape[1], shape[2]};
  b.add_side_job(element_count(items), [&](const Expr& item) {
    const Coordinates at = unflatten(item, items);
    const VariableId largest = b.variable("largest", zeros(kVec4, ElementType::Int32));
    const auto measure = [&](const Coordinates& load) {
      const Expr vec4 = min(at[0] * vec4s_in_slice + load[0] * loads + load[1], input_vec4s() - 1);
      const Expr pixel = access.load(conv_.image, {at[1], ramp(vec4 * kVec4, kVec4), at[2], at[3]});
      accumulate(b, Combiner::Max, largest, magnitude_of(pixel));
    };
    Unrolled({ceil_div(vec4s_in_slice, loads), loads}, loads).emit(b, "vec4s", measure);
    b.store(magnitudes_.buffer(access, true),
            flatten(Coordinates{at[1], at[2], at[3], at[0]}, shape),
            combine_lanes(Op::Max, b.read(largest)));
  });
}

void WinogradPlan::judge_tiles(TaskAccess& access) const {
  KernelBuilder& b = access.builder();
  const Shape& shape = magnitudes_.type.shape;
  const auto magnitude_at = [&](const Expr& image, const Expr& y, const Expr& x) {
    const Coordinates at{image, y, x, ramp(0, static_cast<int>(shape.back().fixed()))};
    return combine_lanes(Op::Max, b.load(magnitudes_.buffer(access, false), flatten(at, shape),
                                         is_inside(at, shape)));
  };
  b.add_side_job(tiles_.count(), [&](const Expr& tile) {
    const VariableId largest = b.variable("largest", literal(ElementType::Int32, 0));
    const int64_t side = tiles_.across().side();
    Unrolled({side, side}, side).emit(b, "pixel", [&](const Coordinates& pixel) {
      const Coordinates at =
          window_source(window_of(tiles_.task()), tiles_.corner(tile, 0), 0, pixel);
      accumulate(b, Combiner::Max, largest, magnitude_at(at[0], at[2], at[3]));
    });
    guard(access, tile, /*judges=*/true).judge(b.read(largest), magnitude_at);
  });
}

WinogradGuard WinogradPlan::guard(TaskAccess& access, const Expr& tile, bool judges) const {
  return {access, tiles_, tile, {verdicts_.buffer(access, judges), tile, tiles_.count()}};
}

void WinogradPlan::repair(const ContractionAccess& weights, const Expr& tile, const Expr& first_row,
                          int64_t rows, const Expr& filters) const {
  guard(weights.task_access(), tile)
      .repair(first_row, rows, filters, [&](int64_t position, const Expr& k) {
        return weights.load_b_anywhere({0, position}, k, filters);
      });
}

KernelTemplate winograd_conv() {
  return make_gpu_template<WinogradTemplate<SharedGemm, WholeTileTransforms>>("gpu_winograd_conv",
                                                                              1);
}

}  // namespace onnxc::gpu
