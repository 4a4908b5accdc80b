#include "passes/copies/nest_concats.h"

#include <algorithm>
#include <map>

#include "passes/copies/slices.h"

namespace onnxc {
namespace {

/// The tensor `whole` holds the first `count` of some parts.
struct HeldParts {
  ValueId whole{};
  size_t count = 0;
};

class ConcatNester {
 public:
  explicit ConcatNester(Graph& graph) : graph_(graph), uses_(graph) {}

  void run() {
    for (Node& node : graph_.nodes) {
      const auto* concat = node.as<Concat>();
      if (concat == nullptr) continue;
      const std::vector<ValueId> parts = std::exchange(node.inputs, {});
      for (std::span<const ValueId> rest = parts; !rest.empty();) {
        HeldParts held = in_earlier_concat(rest, concat->axis);
        if (held.count == 1) held = in_sliced_tensor(rest, concat->axis);
        node.inputs.push_back(held.whole);
        rest = rest.subspan(held.count);
      }
      latest_[{parts.front(), concat->axis}] = {node.output(), parts};
    }
  }

 private:
  struct Joined {
    ValueId whole{};
    std::vector<ValueId> parts;
  };

  HeldParts in_earlier_concat(std::span<const ValueId> parts, int axis) const {
    const auto earlier = latest_.find({parts.front(), axis});
    if (earlier == latest_.end()) return {parts.front(), 1};
    const std::vector<ValueId>& held = earlier->second.parts;
    if (std::ranges::mismatch(held, parts).in1 != held.end()) return {parts.front(), 1};
    return {earlier->second.whole, held.size()};
  }

  HeldParts in_sliced_tensor(std::span<const ValueId> parts, int axis) const {
    std::optional<ValueId> whole;
    Extent covered = 0;
    for (size_t count = 1; const ValueId part : parts) {
      const Node* producer = uses_.producer(part);
      const auto slice = producer != nullptr ? as_slice(graph_, *producer) : std::nullopt;
      if (!slice || slice->axis != axis || slice->start != covered ||
          producer->inputs[0] != whole.value_or(producer->inputs[0]))
        break;
      whole = producer->inputs[0];
      covered += graph_.shape(part)[axis];
      if (covered == graph_.shape(*whole)[axis]) return {*whole, count};
      ++count;
    }
    return {parts.front(), 1};
  }

  Graph& graph_;
  Uses uses_;  ///< Only the producers are used, and those do not change.
  /// This holds the latest Concat, with its original parts, for each first part and axis.
  std::map<std::pair<ValueId, int>, Joined> latest_;
};

}  // namespace

void nest_concats(Graph& graph) { ConcatNester(graph).run(); }

}  // namespace onnxc
