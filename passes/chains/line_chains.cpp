#include "passes/chains/line_chains.h"

#include <algorithm>
#include "passes/chains/frame_chains.h"
#include "passes/copies/channel_reads.h"

namespace onnxc {
namespace {

/// Each further stage increases the number of image lines that neighbouring bands both compute.
constexpr size_t kMostLineStages = 6;
/// For a window with a larger K than this, Winograd's method may gain more than fusion would.
constexpr int64_t kLargestWindowK = 48;
/// A fused kernel rereads its weights for every line, so the image must be this much larger.
constexpr int64_t kImageOverWeights = 6;

int64_t bytes_of_weights(const Task& task) {
  const Node* anchor = task.anchor();
  return anchor != nullptr && anchor->is<Conv>()
             ? task.body.type(anchor->inputs[1]).bytes().typical()
             : 0;
}

/// Only the generic template has the loops that move channels between lanes quickly.
bool moves_lanes(const Task& task) {
  for (const Node& map : task.body.nodes) {
    const Shape& shape = task.body.shape(map.output());
    for (const ValueId input : map.inputs) {
      const Layout layout = task.body.values[input].layout;
      for (const Coordinates& read : reads_of(map, input))
        if (layout.is_blocked() && !keeps_lanes(read, shape, layout.channel_block)) return true;
    }
  }
  return false;
}

bool can_go_by_lines(const Task& task) {
  const Value& result = task.result();
  if (!task.stages.empty() || !result.layout.is_blocked() || result.type.rank() != 4 ||
      result.type.size() == 0)
    return false;
  const Node* anchor = task.anchor();
  if (anchor == nullptr) return !moves_lanes(task);
  if (!task.body.values[anchor->output()].layout.is_blocked()) return false;
  const auto* conv = anchor->as<Conv>();
  if (conv == nullptr) return anchor->is<Pool>();
  const int64_t taps = element_count(taps_of(conv->window));
  return taps == 1 || is_depthwise(task.body, *anchor) ||
         taps * task.body.shape(anchor->inputs[1])[kChannelAxis].fixed() <= kLargestWindowK;
}

}  // namespace

TaskChain find_line_chain(const TaskPool& pool, size_t last, int64_t least_bytes) {
  if (!pool[last].result().layout.is_blocked()) return {};
  TaskChain chain{{last}, {}};
  while (can_go_by_lines(pool[last]) && chain.tasks.size() < kMostLineStages) {
    const size_t reader = chain.tasks.back();
    const std::optional<size_t> task = pool.producer_of_swept_image(reader);
    if (!task || !can_go_by_lines(pool[*task])) break;
    const TensorType& type = pool[*task].result().type;
    const int64_t bytes = type.bytes().typical();
    const int64_t weights = std::max(bytes_of_weights(pool[*task]), bytes_of_weights(pool[reader]));
    if (bytes < least_bytes || bytes / type.shape[0].typical() < kImageOverWeights * weights) break;
    chain.tasks.push_back(*task);
  }
  if (const std::optional<size_t> frames = find_frame_task(pool, chain.tasks.back()))
    chain.tasks.push_back(*frames);
  return chain.tasks.size() > 1 ? chain : TaskChain{};
}

}  // namespace onnxc
