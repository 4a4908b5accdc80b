#include "passes/choose_layouts.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/coordinates.h"
#include "ir/graph_builder.h"
#include "ir/match.h"
#include "ir/work.h"
#include "passes/copies/channel_reads.h"

namespace onnxc {
namespace {

constexpr int kDotChannels = 4;

bool is_integer_conv(const Graph& graph, const Node& node) {
  return node.is<Conv>() && graph.type(node.output()).element == ElementType::Int32;
}

class LayoutChooser {
 public:
  LayoutChooser(Graph& graph, Layout blocked, bool shuffles_lanes)
      : graph_(graph), blocked_(blocked), shuffles_lanes_(shuffles_lanes) {}

  void run() {
    if (shuffles_lanes_) {
      const Uses uses(graph_);
      find_blocked_reshapes(uses);
      find_last_pools(uses);
    }
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const Layout layout = choose(node);
      for (ValueId output : node.outputs) graph_.values[output].layout = layout;
      graph_.nodes.push_back(std::move(node));
    }
    for (Port& output : graph_.outputs) output.value = row_major(output.value);
  }

 private:
  /// A Reshape of the pixels alone can keep its channels in blocks. That is worthwhile if its
  /// result is only moved on, since that move changes the layout faster than an epilogue does.
  void find_blocked_reshapes(const Uses& uses) {
    const auto moves = [](const Node* node) { return node->is<Concat>() || node->is_move(); };
    for (const Node& node : graph_.nodes) {
      if (!node.is<Reshape>()) continue;
      const Shape& from = graph_.shape(node.inputs[0]);
      const Shape& to = graph_.shape(node.output());
      if (std::min(std::ssize(from), std::ssize(to)) > kFirstSpatialAxis &&
          std::equal(to.begin(), to.begin() + kFirstSpatialAxis, from.begin()) &&
          !uses.is_output(node.output()) && std::ranges::all_of(uses.readers(node.output()), moves))
        blocked_reshapes_.insert(node.output());
    }
  }

  /// A pool that reads each pixel once, and whose rows fill vectors, takes less time than copying a
  /// plain image into blocks would. This finds those whose results need no blocks either.
  void find_last_pools(const Uses& uses) {
    const auto is_disjoint = [](const WindowAxis& axis) { return axis.taps <= axis.stride; };
    for (const Node& node : graph_.nodes) {
      const auto* pool = node.as<Pool>();
      if (pool != nullptr && std::ranges::all_of(pool->window, is_disjoint) &&
          pool->window.back().stride <= 2 &&
          graph_.shape(node.output()).back().typical() >= 2 * int64_t{blocked_.channel_block} &&
          std::ranges::all_of(uses.readers(node.output()), &Node::is<Reshape>))
        last_pools_.insert(node.output());
    }
  }

  /// Returns the layout of the node's output, and redirects its inputs to the layouts that it
  /// needs.
  Layout choose(Node& node) {
    const auto read_row_major = [&] {
      for (ValueId& input : node.inputs) input = row_major(input);
      return Layout{};
    };
    if (shuffles_lanes_ && node.body() != nullptr) block_sampled_images(node);
    return match(
        node.primitive, [&](const Map&) { return follow_inputs(node); },
        [&](const Reduce&) { return follow_inputs(node); },
        [&](const Pool&) {
          const bool stays_plain =
              last_pools_.contains(node.output()) && !is_blocked(node.inputs[0]);
          return stays_plain ? Layout{} : choose_for_channelwise(node);
        },
        [&](const Conv& conv) { return choose_for_conv(node, conv); },
        [&](const Reshape&) {
          return blocked_reshapes_.contains(node.output()) ? graph_.values[node.inputs[0]].layout
                                                           : read_row_major();
        },
        [&](const Concat&) {
          const bool any =
              std::ranges::any_of(node.inputs, [&](ValueId input) { return is_blocked(input); });
          if (any && graph_.shape(node.output())[kChannelAxis].is_open()) return read_row_major();
          return any ? blocked_ : Layout{};
        },
        [&](const auto&) { return read_row_major(); });
  }

  Layout choose_for_conv(Node& node, const Conv& conv) {
    const int64_t filters = graph_.shape(node.output())[kChannelAxis].fixed();
    const bool can_pack =
        graph_.values[node.inputs[1]].constant && graph_.type(node.inputs[0]).size() != 0;
    if (can_pack && is_depthwise(graph_, node)) return choose_for_channelwise(node);
    const bool fills_blocks =
        conv.groups == 1 || filters / conv.groups % blocked_.channel_block == 0;
    if (can_pack && fills_blocks && is_worth_blocking(node.output())) {
      // A dot product reads a pixel's channels at once, so even a first layer's image is blocked.
      if (is_integer_conv(graph_, node) && !is_blocked(node.inputs[0]))
        node.inputs[0] = in_layout(
            node.inputs[0], graph_.shape(node.inputs[0])[kChannelAxis].fixed() <= kDotChannels
                                ? Layout{kDotChannels}
                                : blocked_);
      return blocked_;
    }
    for (ValueId& input : node.inputs) input = row_major(input);
    return {};
  }

  Layout choose_for_channelwise(Node& node) {
    const Layout layout = is_worth_blocking(node.output()) ? blocked_ : Layout{};
    node.inputs[0] = in_layout(node.inputs[0], layout);
    return layout;
  }

  /// Where data decide which pixels are interpolated, as in GridSample, only the channels of a
  /// pixel can be loaded as a vector. That pays for a copy of the image if it is read often enough.
  void block_sampled_images(Node& node) {
    constexpr double kFewestTaps = 4;
    const auto is_variable = [&](ValueId input) { return !graph_.values[input].constant; };
    if (!is_worth_blocking(node.output()) || std::ranges::count_if(node.inputs, is_variable) < 2)
      return;
    const Expr channel = axis_symbols(graph_.shape(node.output()))[kChannelAxis];
    const auto samples = [&](const Coordinates& at) {
      return at[kChannelAxis] == channel && reads_tensor(at.back());
    };
    const auto size_of = [&](ValueId id) {
      return static_cast<double>(graph_.type(id).size().typical());
    };
    for (ValueId& input : node.inputs) {
      const std::vector<Coordinates> reads = reads_of(node, input);
      const double loads = iteration_count(graph_, node) * static_cast<double>(reads.size());
      if (is_worth_blocking(input) && std::ranges::all_of(reads, samples) &&
          loads >= std::max(kFewestTaps * size_of(node.output()), size_of(input)))
        input = in_layout(input, blocked_);
    }
  }

  /// A Map or Reduce is blocked if its channels are those of a blocked input.
  Layout follow_inputs(const Node& node) const {
    if (!is_worth_blocking(node.output())) return {};
    const Shape& shape = graph_.shape(node.output());
    const Expr channel = axis_symbols(shape)[kChannelAxis];
    for (ValueId input : node.inputs) {
      if (!is_blocked(input)) continue;
      for (const Coordinates& read : reads_of(node, input)) {
        const bool is_shuffled =
            shuffles_lanes_ && node.is<Map>() &&
            (picks_channel(read, shape) || keeps_lanes(read, shape, blocked_.channel_block));
        if ((read[kChannelAxis] - channel).constant() || is_shuffled) return blocked_;
      }
    }
    return {};
  }

  /// If a tensor has fewer channels than half a block, most lanes would hold padding.
  bool is_worth_blocking(ValueId value) const {
    const TensorType& type = graph_.type(value);
    const ElementType sum = accumulator_type(type.element);
    return (sum == ElementType::Float32 || sum == ElementType::Int32) &&
           type.rank() > kFirstSpatialAxis && type.shape[kChannelAxis].is_fixed() &&
           2 * type.shape[kChannelAxis].fixed() >= blocked_.channel_block;
  }

  bool is_blocked(ValueId value) const { return graph_.values[value].layout.is_blocked(); }

  ValueId row_major(ValueId value) {
    return is_row_major(graph_.type(value), graph_.values[value].layout) ? value
                                                                         : in_layout(value, {});
  }

  ValueId in_layout(ValueId value, Layout layout) {
    if (graph_.values[value].layout == layout) return value;
    const auto [copy, is_new] = copies_.try_emplace({value, layout.channel_block});
    if (is_new) copy->second = GraphBuilder(graph_).copy(value, layout);
    return copy->second;
  }

  Graph& graph_;
  Layout blocked_;
  /// The target's Maps can reorder channels, or transpose, within vectors.
  bool shuffles_lanes_;
  std::set<ValueId> blocked_reshapes_;
  std::set<ValueId> last_pools_;
  /// This caches the copies of values in other layouts, keyed by the value and the block size.
  std::map<std::pair<ValueId, int>, ValueId> copies_;
};

}  // namespace

void choose_layouts(Graph& graph, const Target& target, ElementType images) {
  // NEON widens eight narrow integers at a time.
  const bool has_neon_integers =
      target.has("neon") && std::ranges::any_of(graph.nodes, [&](const Node& node) {
        return is_integer_conv(graph, node);
      });
  LayoutChooser(
      graph,
      has_neon_integers ? Layout{target.lanes(ElementType::Int16)} : target.blocked_layout(images),
      !target.gpu)
      .run();
}

}  // namespace onnxc
