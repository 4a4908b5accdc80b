// Depthwise convolution and pooling, in which channels do not mix. A thread computes a quad of
// channels at a few pixels of one column, so that neighbouring threads read neighbouring pixels and
// a thread's own windows share their rows:
//
//     thread   0   1   2   3
//     row 0   [ ] [ ] [ ] [ ]
//     row 1   [ ] [ ] [ ] [ ]      pixels = 2

#include <array>

#include "backends/anchor.h"
#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/launch_cost.h"
#include "backends/gpu/threads.h"
#include "backends/reduction.h"
#include "backends/weight_matrices.h"
#include "ir/coordinates.h"

namespace onnxc::gpu {
namespace {

constexpr int64_t kMostUnrolledTaps = 9;

class Channelwise {
 public:
  struct Knobs {
    int64_t pixels;  ///< Of a thread.
    int64_t warps;   ///< Of a block.
  };
  static constexpr std::array<Knob<Knobs>, 2> kKnobs{
      {{&Knobs::pixels, {"pixels", 1, 8}}, {&Knobs::warps, {"warps", 1, 8}}}};

  static bool accepts(const Task& task) {
    return (has_float_anchor<Pool>(task) ||
            (has_float_anchor<Conv>(task) && is_depthwise(task.body, *task.anchor()))) &&
           has_blocked_anchor(task);
  }

  Channelwise(const Task& task, const Target& target)
      : task_(task),
        gpu_(*target.gpu),
        anchor_(*task.anchor()),
        window_(window_of(task)),
        taps_(element_count(taps_of(window_))) {}

  std::vector<Knobs> candidates() const {
    std::vector<Knobs> all;
    for (int64_t pixels = 1;
         pixels <= std::min<int64_t>(4, task_.result().type.shape[kFirstSpatialAxis]); ++pixels)
      for (const int64_t warps : {1, 2, 4, 8}) all.push_back({pixels, warps});
    return all;
  }

  std::vector<LaunchCost> costs(const Knobs& knobs) const {
    const WindowAxis& down = window_.front();
    const bool unrolled = taps_ <= kMostUnrolledTaps;
    const int64_t rows =
        unrolled && down.dilation == 1
            ? std::min(knobs.pixels * down.taps, (knobs.pixels - 1) * down.stride + down.taps)
            : knobs.pixels * down.taps;
    const int64_t loads = rows * (taps_ / down.taps) + (anchor_.is<Conv>() ? taps_ : 0);
    const int64_t most_loads_in_flight = gpu_.registers_per_thread / 10;
    return {{.blocks = ceil_div(element_count(thread_shape(knobs)), 32 * knobs.warps),
             .threads = 32 * knobs.warps,
             .registers = 32 + kQuad * (knobs.pixels + std::min(loads, most_loads_in_flight)),
             .instructions = 50.0 + 7 * loads + knobs.pixels * (kQuad * taps_ + 20),
             .memory_instructions = 4.0 * loads,
             .waits = 1 + (unrolled ? 0 : static_cast<double>(down.taps)),
             .memory_bytes = task_bytes(task_)}};
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    std::optional<BufferId> weights;
    if (anchor_.is<Conv>()) {
      const Shape panels(thread_shape(knobs)[kChannelAxis], kQuad);
      weights =
          access.packed(anchor_.inputs[1], std::ssize(panels) * taps_ * kQuad,
                        [matrices = depthwise_matrices(task_), panels](const Tensor& filters) {
                          return pack_panels(filters, matrices, panels);
                        });
    }
    for_each_thread(b, thread_shape(knobs), 32 * knobs.warps, [&](const Coordinates& point) {
      compute(access, weights, point, knobs.pixels);
    });
    return {{access.finish()}};
  }

 private:
  Shape thread_shape(const Knobs& knobs) const {
    Shape shape = task_.result().type.shape;
    shape[kChannelAxis] = ceil_div(shape[kChannelAxis], kQuad);
    shape[kFirstSpatialAxis] = ceil_div(shape[kFirstSpatialAxis], knobs.pixels);
    return shape;
  }

  void compute(TaskAccess& access, std::optional<BufferId> weights, const Coordinates& point,
               int64_t pixels) const {
    KernelBuilder& b = access.builder();
    const Reduction reduction = as_reduction(task_);
    const Expr channels = ramp(point[kChannelAxis] * kQuad, kQuad);
    std::vector<Coordinates> outputs(pixels, point);
    std::vector<VariableId> results;
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      outputs[pixel][kChannelAxis] = channels;
      outputs[pixel][kFirstSpatialAxis] = point[kFirstSpatialAxis] * pixels + pixel;
      results.push_back(b.variable("result", splat(reduction.identity, kQuad)));
    }

    const Shape taps = taps_of(window_);
    const Shape& image = task_.body.shape(anchor_.inputs[0]);
    // Taps that are unrolled together share their loads. A loop's counter is part of the
    // coordinates, so no load is taken for another iteration's.
    std::vector<std::pair<Coordinates, Expr>> loaded;
    const auto load = [&](const Coordinates& source) {
      const auto known = std::ranges::find(loaded, source, &std::pair<Coordinates, Expr>::first);
      if (known != loaded.end()) return known->second;
      const Expr value = access.load(anchor_.inputs[0], source);
      if (reduction.combiner == Combiner::Sum) return loaded.emplace_back(source, value).second;
      const Expr inside = is_inside(std::span(source).subspan(kFirstSpatialAxis),
                                    std::span(image).subspan(kFirstSpatialAxis));
      return loaded.emplace_back(source, select(inside, value, reduction.identity)).second;
    };

    for_points(b, "tap", taps, kMostUnrolledTaps, [&](const Coordinates& tap) {
      std::optional<Expr> weight;
      if (weights)
        weight = b.load(*weights,
                        ramp((point[kChannelAxis] * taps_ + flatten(tap, taps)) * kQuad, kQuad));
      for (int64_t pixel = 0; pixel < pixels; ++pixel) {
        const Expr input = load(window_source(window_, outputs[pixel], channels, tap));
        const Expr so_far = b.read(results[pixel]);
        b.assign(results[pixel], weight ? mul_add(input, *weight, so_far)
                                        : operate(op_of(reduction.combiner), {so_far, input}));
      }
    });
    for (int64_t pixel = 0; pixel < pixels; ++pixel)
      access.store(outputs[pixel], b.read(results[pixel]));
  }

  const Task& task_;
  const Gpu& gpu_;
  const Node& anchor_;
  const Window& window_;
  int64_t taps_;
};

}  // namespace

KernelTemplate channelwise() { return make_gpu_template<Channelwise>("gpu_channelwise", 1); }

}  // namespace onnxc::gpu
