// Depthwise convolution and pooling, in which channels do not mix. A thread computes a quad of
// channels at a few pixels of one column, so that neighbouring threads read neighbouring pixels and
// a thread's own windows share their rows:
//
//     thread   0   1   2   3
//     row 0   [ ] [ ] [ ] [ ]
//     row 1   [ ] [ ] [ ] [ ]      pixels = 2

#include <array>

#include "backends/common/anchor.h"
#include "backends/common/reduction.h"
#include "backends/common/weight_matrices.h"
#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/make_gpu_template.h"
#include "backends/gpu/thread_sums.h"
#include "backends/gpu/threads.h"
#include "ir/coordinates.h"

namespace onnxc::gpu {
namespace {

constexpr int64_t kMostUnrolledTaps = 9;

/// Lets taps that are unrolled together share their loads. A loop's counter is part of the
/// coordinates, so no load is taken for another iteration's.
class SharedLoads {
 public:
  SharedLoads(TaskAccess& access, ValueId image) : access_(access), image_(image) {}

  Expr load(const Coordinates& at) {
    const auto known = std::ranges::find(loaded_, at, &std::pair<Coordinates, Expr>::first);
    if (known != loaded_.end()) return known->second;
    return loaded_.emplace_back(at, access_.load(image_, at)).second;
  }

 private:
  TaskAccess& access_;
  ValueId image_;
  std::vector<std::pair<Coordinates, Expr>> loaded_;
};

class Channelwise {
 public:
  struct Knobs {
    int64_t pixels;  ///< Of a thread.
    int64_t warps;   ///< Of a block.
  };
  static constexpr std::array<Knob<Knobs>, 2> kKnobs{
      {{&Knobs::pixels, {"pixels", 1, 8}}, {&Knobs::warps, {"warps", 1, 8}}}};

  static bool accepts(const Task& task) { return is_channelwise(task); }

  Channelwise(const Task& task, const Target& target)
      : task_(task),
        gpu_(*target.gpu),
        anchor_(*task.anchor()),
        window_(window_of(task)),
        taps_(element_count(taps_of(window_))),
        arithmetic_(termwise_arithmetic(
            product_types(task), target,
            anchor_.is<Conv>() ? unrolled_points(taps_of(window_), kMostUnrolledTaps) : 1)) {}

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
    const bool in_pairs = arithmetic_.method == Arithmetic::Method::HalfPairs;
    const bool converts = factor_type(task_, 0) != arithmetic_.sum && !in_pairs;
    const double pixel_instructions =
        in_pairs ? arithmetic_.instructions(kQuad, taps_) + kQuad : kQuad * taps_;
    const int64_t most_loads_in_flight = gpu_.registers_per_thread / 10;
    return {{.blocks = ceil_div(element_count(thread_shape(knobs)), 32 * knobs.warps),
             .threads = 32 * knobs.warps,
             .registers = 32 + kQuad * (knobs.pixels + std::min(loads, most_loads_in_flight)),
             .instructions = 50.0 + (converts ? 7 + kQuad : 7) * loads +
                             knobs.pixels * (pixel_instructions + 20),
             .memory_instructions = static_cast<double>(byte_size(factor_type(task_, 0)) * loads),
             .waits = 1 + (unrolled ? 0 : static_cast<double>(down.taps)),
             .memory_bytes = task_bytes(task_)}};
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    std::optional<BufferId> weights;
    if (anchor_.is<Conv>())
      weights = add_panels(access, depthwise_matrices(task_),
                           Shape(thread_shape(knobs)[kChannelAxis], kQuad));
    for_each_thread(b, thread_shape(knobs), 32 * knobs.warps, [&](const Coordinates& point) {
      const Pixel pixel = [&](const Expr& row) {
        Coordinates at = point;
        at[kChannelAxis] = ramp(point[kChannelAxis] * kQuad, kQuad);
        at[kFirstSpatialAxis] = point[kFirstSpatialAxis] * knobs.pixels + row;
        return at;
      };
      const std::vector<Expr> results =
          weights ? convolve(access, pixel, knobs.pixels, *weights, point[kChannelAxis])
                  : pool(access, pixel, knobs.pixels);
      for (int64_t row = 0; row < knobs.pixels; ++row) access.store(pixel(row), results[row]);
    });
    return {{access.finish()}};
  }

 private:
  /// The output's coordinates for one of a thread's rows.
  using Pixel = std::function<Coordinates(const Expr& row)>;

  Shape thread_shape(const Knobs& knobs) const {
    Shape shape = task_.result().type.shape;
    shape[kChannelAxis] = ceil_div(shape[kChannelAxis], kQuad);
    shape[kFirstSpatialAxis] = ceil_div(shape[kFirstSpatialAxis], knobs.pixels);
    return shape;
  }

  Coordinates source_of(const Coordinates& output, const Coordinates& tap) const {
    return window_source(window_, output, output[kChannelAxis], tap);
  }

  std::vector<Expr> convolve(TaskAccess& access, const Pixel& pixel, int64_t pixels,
                             BufferId weights, const Expr& quad) const {
    KernelBuilder& b = access.builder();
    const Shape taps = taps_of(window_);
    const auto weight_of = [&](const Coordinates& tap) {
      return b.load(weights, ramp((quad * taps_ + flatten(tap, taps)) * kQuad, kQuad));
    };
    SharedLoads image(access, anchor_.inputs[0]);
    ThreadSums sums(b, arithmetic_, pixels, kQuad);
    const auto add_tap = [&](const Coordinates& tap) {
      const Expr weight = weight_of(tap);
      for (int64_t row = 0; row < pixels; ++row)
        sums.add(row, image.load(source_of(pixel(row), tap)), weight);
    };
    for_points(b, "tap", taps, kMostUnrolledTaps, add_tap, [&] { sums.end_run(); });
    sums.mend_overflows([&](const Expr& row) {
      return sum_widened(b, taps, kQuad, [&](const Coordinates& tap) {
        return std::array{access.load(anchor_.inputs[0], source_of(pixel(row), tap)),
                          weight_of(tap)};
      });
    });
    std::vector<Expr> results;
    results.reserve(pixels);
    for (int64_t row = 0; row < pixels; ++row) results.push_back(sums.read(row));
    return results;
  }

  /// Narrow integers are compared as Int32, which is what a GPU's instructions take.
  std::vector<Expr> pool(TaskAccess& access, const Pixel& pixel, int64_t pixels) const {
    KernelBuilder& b = access.builder();
    const Reduction reduction = as_reduction(task_);
    const ElementType wide = accumulator_type(reduction.identity.element());
    const Expr identity = cast(reduction.identity, wide);
    const auto extents = std::span(task_.body.shape(anchor_.inputs[0])).subspan(kFirstSpatialAxis);
    SharedLoads image(access, anchor_.inputs[0]);
    std::vector<VariableId> so_far;
    so_far.reserve(pixels);
    for (int64_t row = 0; row < pixels; ++row)
      so_far.push_back(b.variable("result", splat(identity, kQuad)));
    for_points(b, "tap", taps_of(window_), kMostUnrolledTaps, [&](const Coordinates& tap) {
      for (int64_t row = 0; row < pixels; ++row) {
        const Coordinates source = source_of(pixel(row), tap);
        Expr input = cast(image.load(source), wide);
        if (reduction.combiner != Combiner::Sum)
          input = select(is_inside(std::span(source).subspan(kFirstSpatialAxis), extents), input,
                         identity);
        accumulate(b, reduction.combiner, so_far[row], input);
      }
    });
    std::vector<Expr> results;
    results.reserve(pixels);
    for (const VariableId result : so_far)
      results.push_back(cast(b.read(result), reduction.identity.element()));
    return results;
  }

  const Task& task_;
  const Gpu& gpu_;
  const Node& anchor_;
  const Window& window_;
  int64_t taps_;
  Arithmetic arithmetic_;
};

}  // namespace

KernelTemplate channelwise() { return make_gpu_template<Channelwise>("gpu_channelwise", 1); }

}  // namespace onnxc::gpu
