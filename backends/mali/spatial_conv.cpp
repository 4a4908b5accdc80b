// Convolution on a RegisterTile whose rows are neighbouring pixels along the window's longest axis,
// so that their windows share their loads:
//
//     inputs    0 1 2 3 4 5
//     pixel 0   [ . . ]
//     pixel 1     [ . . ]          rows = 4, with 3 taps: 48 multiply-adds of vec4s
//     pixel 2       [ . . ]        for 6 loads of inputs and 12 of weights
//     pixel 3         [ . . ]
//
// A K tile is all taps along that axis, for the channels of one load. An image that is not blocked,
// such as a network's input, is read a channel at a time, and if the pixels are neighbours in
// memory, a vec4 of them at a time.

#include <map>

#include "backends/common/anchor.h"
#include "backends/gpu/prologue_conv.h"
#include "backends/mali/mali_templates.h"
#include "backends/mali/register_tile.h"
#include "ir/coordinates.h"

namespace onnxc::mali {
namespace {

constexpr int64_t kMostUnrolledTaps = 16;

/// Returns the last of the spatial axes with the most taps.
size_t longest_axis(const Window& window) {
  size_t longest = 0;
  for (size_t axis = 0; axis < window.size(); ++axis)
    if (window[axis].taps >= window[longest].taps) longest = axis;
  return longest;
}

bool has_blocked_image(const Task& task) {
  return task.body.values[task.anchor()->inputs[0]].layout.is_blocked();
}

/// Returns how many channels of one group a load of the image gives.
int channels_in_load(const Task& task) {
  const ConvGeometry conv(task);
  return has_blocked_image(task) && (conv.groups == 1 || conv.channels % kVec4 == 0) ? kVec4 : 1;
}

class SpatialConv {
 public:
  using Knobs = RegisterTileKnobs;
  static constexpr auto kKnobs = kRegisterTileKnobs<Knobs>;

  static bool accepts(const Task& task) {
    if (!is_dense_conv(task)) return false;
    const int64_t taps = window_of(task)[longest_axis(window_of(task))].taps;
    return taps <= kMostUnrolledTaps && (taps > 1 || channels_in_load(task) == 1);
  }

  SpatialConv(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        conv_(as_contraction(task)),
        pixels_(pixel_shape(task)),
        axis_(longest_axis(window_of(task))),
        along_(window_of(task)[axis_]),
        channels_in_load_(channels_in_load(task)),
        pixels_in_load_(!has_blocked_image(task) && axis_ + 1 == conv_.taps.size() ? kVec4 : 1) {}

  std::vector<Knobs> candidates() const {
    // Without cl_khr_fp16, rounding an image to Float16 takes registers that the counts do not see.
    // On a Midgard they fit beside three rows only if no size is open.
    const bool is_tight = target_.is_midgard() && conv_.m.is_open() && !has_blocked_image(task_) &&
                          conv_.types.a == ElementType::Float16;
    const int64_t pixels = pixels_[1 + axis_].typical();
    return register_tile_candidates(conv_, is_tight ? std::min<int64_t>(pixels, 2) : pixels,
                                    target_);
  }

  std::vector<gpu::Sketch> sketch(const Knobs& knobs) const {
    return {tile_for(knobs).sketch(ceil_div(inputs_read_by(along_, knobs.rows), pixels_in_load_))};
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const RegisterTile tile = tile_for(knobs);
    const ContractionAccess operands(access, conv_, tile.layout_of_b());
    tile.for_each_work_item(b, [&](const RegisterTile::Work& work) {
      Coordinates first = work.row_tile;
      first[1 + axis_] = first[1 + axis_] * knobs.rows;
      const Extent m_stride = element_count(std::span(pixels_).subspan(2 + axis_));
      const Expr first_m = flatten(first, pixels_);
      const Expr first_vector = work.panel.start + work.first_vector;
      const OutputTile output{work.batch, [&](const Expr& row) { return first_m + row * m_stride; },
                              [&](const Expr& vector) { return first_vector + vector; }};

      first.insert(first.begin() + kChannelAxis, 0);
      const auto add_line = [&](const Coordinates& taps, const RegisterTile::ChannelLoop& loop) {
        if_line_exists(b, window_source(window_of(task_), first, 0, taps), [&](Coordinates line) {
          loop([&](const Expr& load, const RegisterTile::Multiply& multiply) {
            line[kChannelAxis] =
                ramp(work.batch[1] * conv_.channels + load * channels_in_load_, channels_in_load_);
            sweep(access, line, knobs.rows, multiply);
          });
        });
      };
      const Accumulators accumulators = tile.accumulate(operands, work, output, add_line);

      // A tile that reaches past the end of a line must not run on into the next, as M does.
      for (int64_t vector = 0; vector < knobs.vectors; ++vector) {
        const Expr number = min(first_vector + vector, gpu::vec4s_in_n(conv_) - 1);
        first[kChannelAxis] = ramp(work.batch[1] * conv_.n + number * kVec4, kVec4);
        for (int64_t row = 0; row < knobs.rows; ++row)
          access.store(moved(first, row), accumulators.read(row, vector),
                       first_vector + vector < gpu::vec4s_in_n(conv_));
      }
    });
    return {{access.finish()}};
  }

 private:
  RegisterTile tile_for(const Knobs& knobs) const {
    KLoops k_loops{conv_.k_shape(ceil_div(conv_.channels, channels_in_load_)),
                   FixedShape(conv_.taps.size(), 1)};
    k_loops.tile.push_back(channels_in_load_);
    k_loops.tiles[axis_] = 1;
    k_loops.tile[axis_] = along_.taps;
    Shape row_tiles = pixels_;
    row_tiles[1 + axis_] = ceil_div(row_tiles[1 + axis_], knobs.rows);
    return {conv_, knobs, std::move(k_loops), std::move(row_tiles), target_};
  }

  Coordinates moved(Coordinates at, const Expr& distance) const {
    at[kFirstSpatialAxis + axis_] = at[kFirstSpatialAxis + axis_] + distance;
    return at;
  }

  /// Skips a line of the window that lies in the padding, so that only its ends need masks.
  void if_line_exists(KernelBuilder& b, Coordinates start,
                      const std::function<void(Coordinates)>& body) const {
    const Shape& image = task_.body.shape(task_.anchor()->inputs[0]);
    std::vector<size_t> other_axes;
    Expr exists = boolean(true);
    for (size_t axis = kFirstSpatialAxis; axis < image.size(); ++axis) {
      if (axis == kFirstSpatialAxis + axis_) continue;
      other_axes.push_back(axis);
      exists = exists & (start[axis] >= 0) & (start[axis] < image[axis]);
    }
    b.branch(exists, [&] {
      for (const size_t axis : other_axes)
        start[axis] = b.let_within("line", start[axis], Range::below(image[axis]));
      body(start);
    });
  }

  /// Takes one K tile. `first` has the coordinates of the first input that it reads.
  void sweep(TaskAccess& access, const Coordinates& first, int64_t pixels,
             const RegisterTile::Multiply& multiply) const {
    std::map<int64_t, Expr> loaded;
    const auto input = [&](int64_t distance) {
      const int64_t load = distance / pixels_in_load_;
      if (!loaded.contains(load))
        loaded.emplace(load,
                       access.load(task_.anchor()->inputs[0],
                                   moved(first, ramp(load * pixels_in_load_, pixels_in_load_))));
      return pixels_in_load_ == 1 ? loaded.at(load)
                                  : lane_of(loaded.at(load), distance % pixels_in_load_);
    };
    // Taps a stride apart read the same inputs, so taking them together frees registers soonest.
    const int64_t period = pixels_in_load_ == 1 ? along_.stride : 1;
    for (int64_t phase = 0; phase < std::min(period, along_.taps); ++phase) {
      for (int64_t tap = phase; tap < along_.taps; tap += period) {
        std::vector<Expr> a;
        a.reserve(pixels);
        for (int64_t pixel = 0; pixel < pixels; ++pixel)
          a.push_back(input(pixel * along_.stride + tap * along_.dilation));
        multiply(std::move(a), tap * channels_in_load_);
      }
    }
  }

  const Task& task_;
  const Target& target_;
  Contraction conv_;
  Shape pixels_;
  size_t axis_;  ///< The window's longest axis, counted among the spatial ones.
  const WindowAxis& along_;
  int channels_in_load_;
  int pixels_in_load_;
};

}  // namespace

KernelTemplate spatial_conv() {
  return gpu::make_gpu_template<SpatialConv>("mali_spatial_conv", 1);
}

KernelTemplate prologue_spatial_conv() {
  return gpu::with_prologue("mali_prologue_spatial_conv", spatial_conv());
}

}  // namespace onnxc::mali
