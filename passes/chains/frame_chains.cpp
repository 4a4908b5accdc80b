#include "passes/chains/frame_chains.h"

#include <algorithm>

namespace onnxc {
namespace {

constexpr int64_t kMostFrameChannels = 4;

/// Counts the bytes of frames that a task reads for each element of its result.
size_t reads_of_frames(const Task& task) {
  size_t reads = 0;
  for (const Port& input : task.body.inputs) {
    const Value& value = task.body.values[input.value];
    if (value.constant || value.type.element != ElementType::UInt8) continue;
    for (const Node& node : task.body.nodes) reads += reads_of(node, input.value).size();
  }
  return reads;
}

}  // namespace

std::optional<size_t> find_frame_task(const TaskPool& pool, size_t reader) {
  const Task& task = pool[reader];
  const Node& conv = task.body.nodes.front();
  if (!task.stages.empty() || !conv.is<Conv>() || is_depthwise(task.body, conv) ||
      !task.body.values[conv.output()].layout.is_blocked() || task.result().type.rank() != 4 ||
      task.result().type.size() == 0)
    return std::nullopt;
  const std::optional<size_t> before = pool.producer_of_swept_image(reader);
  if (!before) return std::nullopt;
  const Task& maps = pool[*before];
  const bool makes_plain_floats =
      std::ranges::all_of(maps.body.nodes, &Node::is<Map>) && maps.stages.empty() &&
      is_float(maps.result().type.element) && !maps.result().layout.is_blocked() &&
      always_at_most(maps.result().type.shape[kChannelAxis], kMostFrameChannels);
  return makes_plain_floats && reads_of_frames(maps) > 0 ? before : std::nullopt;
}

TaskChain find_frame_chain(const TaskPool& pool, size_t last, const Target& target) {
  const std::optional<size_t> frames = find_frame_task(pool, last);
  if (!frames || reads_of_frames(pool[*frames]) > 1) return {};
  // If its driver lacks cl_khr_fp16, a Midgard has too few registers to round each tap.
  if (target.is_midgard() && pool[*frames].result().type.element == ElementType::Float16) return {};
  return {{last, *frames}, {}};
}

}  // namespace onnxc
