// Convolutions and pools of a large image, one after another, as one kernel. A stage computes a
// line (a row of pixels, in all channels) only when the next stage asks for it, and keeps as many
// as that one's window is high. So what they pass on never leaves the core's caches:
//
//        1x1 conv            3x3 depthwise         1x1 conv
//     -> [ line 6 ] --+
//        [ line 4 ] --+-->   [ line 5 ]     -->    output row 5
//        [ line 5 ] --+
//
// A block computes a band of the output's rows. The lines that two bands share are computed by
// both.

#include <array>
#include <deque>

#include "backends/common/anchor.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/line_stages.h"

namespace onnxc::cpu {
namespace {

constexpr int kRowAxis = kFirstSpatialAxis;

/// Makes a stage of a task of Maps alone, such as the scaling of squeeze-and-excite.
LineStage map_lines(const Task& task) {
  constexpr double kCyclesPerVector = 1.5;
  const Shape& shape = task.result().type.shape;
  const int lanes = task.result().layout.channel_block;
  const Shape vectors{ceil_div(shape[kChannelAxis], lanes), shape.back()};
  return {{{{}, kCyclesPerVector * static_cast<double>(element_count(vectors).typical())}},
          [=](TaskAccess& access, TileShape) -> LineWriter {
            return [=, &access](const Expr& image, const Expr& row) {
              access.builder().loops("vector", vectors, [&](const Coordinates& at) {
                access.store({image, ramp(at[0] * lanes, lanes), row, at[1]});
              });
            };
          }};
}

/// Makes a stage of Maps whose result is not blocked, as a camera's frame in floats is. A step
/// takes all channels of some pixels, since those lie together in the frame.
LineStage plain_map_lines(const Task& task, const Target& target) {
  constexpr double kCyclesPerVector = 4;
  const Shape& shape = task.result().type.shape;
  const int lanes = target.lanes(ElementType::Float32);
  const int64_t channels = shape[kChannelAxis].fixed();
  const Tiling vectors = Tiling::of_vectors(shape.back(), lanes, 1);
  return {{{{}, kCyclesPerVector * static_cast<double>(channels * vectors.count().typical())}},
          [=](TaskAccess& access, TileShape) -> LineWriter {
            return [=, &access](const Expr& image, const Expr& row) {
              vectors.for_tiles(access.builder(), [&](const Tile& tile) {
                for (int64_t channel = 0; channel < channels; ++channel)
                  access.store({image, channel, row, ramp(tile.start * lanes, lanes)});
              });
            };
          }};
}

LineStage lines_of(const Task& task, const Target& target) {
  if (task.anchor() == nullptr)
    return task.result().layout.is_blocked() ? map_lines(task) : plain_map_lines(task, target);
  return is_dense_conv(task) ? dense_conv_lines(task, target) : channelwise_lines(task, target);
}

class FusedLines {
 public:
  struct Knobs {
    int64_t chunk_rows;  ///< The output rows in one band.
    /// Each stage takes the register tile with the best estimate that is at most this wide, if
    /// it has one.
    int64_t vectors;
  };
  static constexpr std::array<Knob<Knobs>, 2> kKnobs{
      {{&Knobs::chunk_rows, {"chunk_rows", 1, kNoLimit}},
       {&Knobs::vectors, {"vectors", 1, 8, kShapesWeights}}}};

  static bool accepts(const Task& task) {
    if (task.stages.empty() || !task.result().layout.is_blocked()) return false;
    return std::ranges::all_of(task.split(), [](const Task& stage) {
      return stage.anchor() == nullptr || is_dense_conv(stage) || is_channelwise(stage);
    });
  }

  FusedLines(const Task& task, const Target& target)
      : task_(task), target_(target), stages_(task.split()) {
    for (const Task& stage : stages_) lines_.push_back(lines_of(stage, target));
  }

  std::vector<Knobs> candidates(int threads) const {
    const int64_t height = height_of(stages_.size() - 1).typical();
    const int64_t most_bands = threads == 1 ? 1 : 2 * ceil_div(threads, images().typical());
    std::vector<Knobs> all;
    for (int64_t vectors = 1; vectors <= kKnobs[1].limits.max; ++vectors) {
      bool is_new = false;
      for (size_t stage = 0; stage < stages_.size(); ++stage)
        is_new = is_new || tile_of(stage, {height, vectors}).shape.vectors == vectors;
      for (int64_t bands = most_bands; is_new && bands >= 1; bands /= 2)
        all.push_back({ceil_div(height, bands), vectors});
    }
    return all;
  }

  double cycles(const Knobs& knobs, int threads) const {
    const Chunks bands(height_of(stages_.size() - 1).typical(), knobs.chunk_rows);
    double all_weight_bytes = 0;
    double working_bytes = 0;
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      all_weight_bytes += weight_bytes(stage);
      working_bytes += weight_bytes(stage) + line_bytes(stage) * kept_lines(stage);
    }

    double band = 0;
    int64_t rows = bands.size.fixed();
    for (size_t stage = stages_.size(); stage-- > 0;) {
      const double rereading =
          cycles_to_reread(target_, weight_bytes(stage) + line_bytes(stage), working_bytes);
      band += rows * (tile_of(stage, knobs).cycles + kShareOfWaits * rereading);
      if (stage > 0)
        rows = std::min(height_of(stage - 1).typical(),
                        (rows - 1) * down_rows(stage).stride + kept_lines(stage - 1));
    }
    // Bands are few and alike, so threads wait less for each other than `shared_cycles` assumes.
    const double turns =
        ceil_div(images().typical() * bands.count.fixed(), threads) + (threads > 1 ? 0.05 : 0);
    // Each thread waits for all the weights, which nothing has fetched ahead.
    return band * turns + kShareOfWaits * all_weight_bytes / kMemoryBandwidth;
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess whole(b, task_);
    const Chunks bands = bands_of(knobs);
    const Coordinates block = b.parallel({images(), bands.count});

    std::deque<TaskAccess> accesses;
    Pipeline pipeline{b, block[0], {}, {}};
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      pipeline.writers.push_back(lines_[stage].start(accesses.emplace_back(whole, stages_[stage]),
                                                     tile_of(stage, knobs).shape));
      if (stage + 1 == stages_.size()) break;
      keep_ring(whole, stage);
      pipeline.next_rows.push_back(b.variable("next_row", 0));
    }
    compute_lines(pipeline, stages_.size() - 1, bands.begin(block[1]), bands.end(block[1]));
    return {{whole.finish()}};
  }

 private:
  struct Pipeline {
    KernelBuilder& b;
    Expr image;
    std::vector<LineWriter> writers;
    /// For each stage but the last, this holds the first row that the block has not yet computed.
    std::vector<VariableId> next_rows;
  };

  /// Each band repeats some lines, so larger images get higher bands and not more of them, and a
  /// larger batch gets fewer bands in each image.
  Chunks bands_of(const Knobs& knobs) const {
    const Extent& height = height_of(stages_.size() - 1);
    if (images().is_fixed()) return Chunks::as_many_as_typical(height, knobs.chunk_rows);
    const int64_t in_batch = images().typical() * ceil_div(height.typical(), knobs.chunk_rows);
    return {height, max(ceil_div(height, ceil_div(in_batch, max(images(), 1))), 1)};
  }

  /// Before it computes a line, a stage has the stage before compute the lines that it still lacks.
  void compute_lines(const Pipeline& pipeline, size_t stage, const Expr& begin,
                     const Expr& end) const {
    KernelBuilder& b = pipeline.b;
    b.loop("row", begin, end, [&](const Expr& row) {
      if (stage > 0) {
        const Range rows{0, height_of(stage - 1)};
        const VariableId next_row = pipeline.next_rows[stage - 1];
        const Expr top = down_rows(stage).input_at<Expr>(row, 0);
        const Expr first = max(b.let_within("done", b.read(next_row), rows), top);
        const Expr last = clamp(top + kept_lines(stage - 1), 0, rows.greatest);
        compute_lines(pipeline, stage - 1, first, last);
        b.assign(next_row, last);
      }
      pipeline.writers[stage](pipeline.image, row);
    });
  }

  void keep_ring(TaskAccess& whole, size_t stage) const {
    Shape ring = stages_[stage].result().type.shape;
    ring[0] = 1;
    ring[kRowAxis] = std::min(kept_lines(stage), height_of(stage).bounds().max);
    whole.keep(stages_[stage].output(), ring, [height = ring[kRowAxis]](Coordinates at) {
      at[0] = 0;
      at[kRowAxis] = at[kRowAxis] % height;
      return at;
    });
  }

  const LineTile& tile_of(size_t stage, const Knobs& knobs) const {
    return *std::ranges::min_element(lines_[stage].tiles, {}, [&](const LineTile& tile) {
      return std::pair(tile.shape.vectors > knobs.vectors, tile.cycles);
    });
  }

  const Extent& images() const { return task_.result().type.shape[0]; }
  const Extent& height_of(size_t stage) const {
    return stages_[stage].result().type.shape[kRowAxis];
  }
  const WindowAxis& down_rows(size_t stage) const { return window_of(stages_[stage]).front(); }

  /// A stage keeps as many lines as the next stage's window spans.
  int64_t kept_lines(size_t stage) const {
    if (stage + 1 == stages_.size()) return 0;
    return (down_rows(stage + 1).taps - 1) * down_rows(stage + 1).dilation + 1;
  }

  double line_bytes(size_t stage) const {
    return static_cast<double>(stages_[stage].result().stored_bytes().typical()) /
           static_cast<double>((images() * height_of(stage)).typical());
  }

  double weight_bytes(size_t stage) const {
    const Node* anchor = stages_[stage].anchor();
    if (anchor == nullptr || !anchor->is<Conv>()) return 0;
    return static_cast<double>(stages_[stage].body.type(anchor->inputs[1]).bytes().typical());
  }

  const Task& task_;
  const Target& target_;
  std::vector<Task> stages_;
  std::vector<LineStage> lines_;  ///< These refer to `stages_`, and so must come after it.
};

}  // namespace

KernelTemplate fused_lines() { return make_template<FusedLines>("fused_lines", 1); }

}  // namespace onnxc::cpu
