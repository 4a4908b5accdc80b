#include "passes/shrink_pointwise_convs.h"

#include <algorithm>
#include <map>

#include "ir/coordinates.h"
#include "ir/graph_builder.h"

namespace onnxc {
namespace {

/// With fewer channels than this, a product costs no more than moving its result.
constexpr int64_t kFewestChannelsToMove = 16;
/// One side must have this many times the pixels of the other.
constexpr int64_t kLeastPixelRatio = 3;

using NodeChain = std::vector<const Node*>;

bool is_movable_conv(const Graph& graph, const Node& node) {
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || conv->groups != 1 || conv->window != Window(conv->window.size()))
    return false;
  Shape image = graph.shape(node.inputs[0]);
  const Shape& result = graph.shape(node.output());
  image[kChannelAxis] = result[kChannelAxis];
  const Value& weights = graph.values[node.inputs[1]];
  return image == result && weights.constant && weights.type.element == ElementType::Float32;
}

bool has_more_pixels(const Graph& graph, ValueId large, ValueId small) {
  return graph.type(large).size().typical() >=
         kLeastPixelRatio * graph.type(small).size().typical();
}

/// Returns whether `formula` is a weighted sum of pixels of the image and the channel that `own`
/// names. Neither the weights nor the pixels' places may depend on the channel or on a tensor.
bool is_sum_of_pixels(const Expr& formula, const Coordinates& own) {
  const auto is_geometry = [&](const Expr& expr) {
    return !reads_tensor(expr) && std::ranges::count(post_order(expr), own[kChannelAxis]) == 0;
  };
  const std::vector<Expr>& x = formula.operands();
  if (formula.is(Op::Add)) return is_sum_of_pixels(x[0], own) && is_sum_of_pixels(x[1], own);
  if (formula.is(Op::Mul)) return is_sum_of_pixels(x[0], own) && is_geometry(x[1]);
  return formula.as<Element>() != nullptr && x.size() == own.size() && x[0] == own[0] &&
         x[kChannelAxis] == own[kChannelAxis] &&
         std::all_of(x.begin() + kFirstSpatialAxis, x.end(), is_geometry);
}

/// Returns the Maps that enlarge an image into `value` for one reader, in running order, if any.
NodeChain enlargement_of(const Graph& graph, const Uses& uses, ValueId value) {
  const Extent channels = graph.shape(value)[kChannelAxis];
  if (!always_at_most(kFewestChannelsToMove, channels)) return {};
  NodeChain maps;
  ValueId source = value;
  for (const Node* node = uses.producer(source);
       node != nullptr && node->is<Map>() && node->inputs.size() == 1 &&
       uses.sole_reader(source) != nullptr &&
       is_sum_of_pixels(*node->body(), axis_symbols(graph.shape(source))) &&
       graph.shape(node->inputs[0])[kChannelAxis] == channels;
       node = uses.producer(source)) {
    maps.insert(maps.begin(), node);
    source = node->inputs[0];
  }
  return has_more_pixels(graph, value, source) ? maps : NodeChain{};
}

/// An Averaging is a Pool that sums or a Reduce that sums all pixels, and the Map that divides the
/// sums. The convolution before it may have a bias.
struct Averaging {
  const Node* bias = nullptr;
  const Node* pool = nullptr;
  const Node* division = nullptr;
};

bool is_bias(const Graph& graph, const Node& node, ValueId sums) {
  if (!node.is<Map>() || !node.body()->is(Op::Add) || node.inputs.size() != 2 ||
      node.inputs[0] != sums || !reads_pointwise(graph, node, sums))
    return false;
  const Expr channel = axis_symbols(graph.shape(sums))[kChannelAxis];
  const auto is_element = [](const Expr& term) { return term.as<Element>() != nullptr; };
  return graph.values[node.inputs[1]].constant &&
         std::ranges::all_of(node.body()->operands(), is_element) &&
         std::ranges::all_of(node.body()->operand(1).operands(),
                             [&](const Expr& at) { return at == channel || at.is_integer(0); });
}

/// Only whole windows average a bias to itself.
bool has_whole_windows(const Graph& graph, const Node& pool) {
  for (int axis = kFirstSpatialAxis; const WindowAxis& window : pool.as<Pool>()->window) {
    const auto last =
        window.input_at<Extent>(graph.shape(pool.output())[axis] - 1, window.taps - 1);
    if (window.padding != 0 || !always_at_most(last + 1, graph.shape(pool.inputs[0])[axis++]))
      return false;
  }
  return true;
}

/// Returns how many pixels each sum of `node` has, if it is worth moving before `conv`.
std::optional<Extent> pixels_in_sum(const Graph& graph, const Uses& uses, const Node& conv,
                                    const Node& node) {
  const Shape& image = graph.shape(conv.output());
  const bool is_sole_reader = uses.sole_reader(node.inputs[0]) == &node;
  if (const auto* pool = node.as<Pool>()) {
    if (pool->combiner != Combiner::Sum || !is_sole_reader || !has_whole_windows(graph, node))
      return std::nullopt;
    return element_count(taps_of(pool->window));
  }
  const Shape pixels(image.begin() + kFirstSpatialAxis, image.end());
  Shape sums(image.size(), 1);
  std::copy_n(image.begin(), kFirstSpatialAxis, sums.begin());
  const Coordinates at = joined(axis_symbols(std::span(image).first(kFirstSpatialAxis)),
                                axis_symbols(pixels, static_cast<int>(image.size())));
  const Reduce global{Combiner::Sum, pixels, element(0, ElementType::Float32, at)};
  if (!node.is<Reduce>() || *node.as<Reduce>() != global || graph.shape(node.output()) != sums)
    return std::nullopt;
  // If the convolution stays for other readers, its weights are read twice, and its input too.
  const int64_t channels = graph.shape(conv.inputs[0])[kChannelAxis].typical();
  const bool reads_less =
      channels <= std::min(image[kChannelAxis].typical(), element_count(pixels).typical());
  return is_sole_reader || reads_less ? std::optional(element_count(pixels)) : std::nullopt;
}

std::optional<Averaging> averaging_after(const Graph& graph, const Uses& uses, const Node& conv) {
  if (!always_at_most(kFewestChannelsToMove, graph.shape(conv.output())[kChannelAxis]))
    return std::nullopt;
  const Node* bias = uses.sole_reader(conv.output());
  if (bias != nullptr && !is_bias(graph, *bias, conv.output())) bias = nullptr;
  for (const Node* pool : uses.readers((bias != nullptr ? *bias : conv).output())) {
    const std::optional<Extent> pixels = pixels_in_sum(graph, uses, conv, *pool);
    if (!pixels) continue;
    const ValueId sums = pool->output();
    const Node* division = uses.sole_reader(sums);
    const Expr average =
        element(0, ElementType::Float32, axis_symbols(graph.shape(sums))) / *pixels;
    if (division != nullptr && division->is<Map>() && reads_pointwise(graph, *division, sums) &&
        *division->body() == average && has_more_pixels(graph, conv.output(), sums))
      return Averaging{bias, pool, division};
  }
  return std::nullopt;
}

class ConvShrinker {
 public:
  explicit ConvShrinker(Graph& graph) : graph_(graph), uses_(graph), b_(graph) {}

  void run(ResultsGo results) {
    // Each replacement is filed under the last of the nodes that it replaces.
    std::map<const Node*, std::function<ValueId()>> replacements;
    for (const Node& node : graph_.nodes) {
      if (!is_movable_conv(graph_, node)) continue;
      if (const std::optional<Averaging> averaging = averaging_after(graph_, uses_, node)) {
        replacements[averaging->division] = [=, this, &node] {
          return pool_first(node, *averaging);
        };
      } else if (std::ranges::any_of(parts_read_by(node), [&](ValueId part) {
                   return !enlargement_of(graph_, uses_, part).empty();
                 })) {
        replacements[&node] = [this, &node] { return enlarge_last(node); };
      }
    }
    if (replacements.empty()) return;
    const PerValue<double> margins = find_error_margins(graph_, results);
    // `uses_` points into the old nodes, which stay at their addresses when the vector is moved.
    for (const Node& node : std::exchange(graph_.nodes, {})) {
      const auto replacement = replacements.find(&node);
      if (replacement != replacements.end() && margins[node.output()] >= kLeastErrorMargin) {
        replacement->second();
        graph_.nodes.back().outputs = node.outputs;
      } else {
        graph_.nodes.push_back(node);
      }
    }
  }

 private:
  ValueId pool_first(const Node& conv, const Averaging& averaging) {
    const Shape shape = b_.shape(averaging.pool->output());
    Shape pooled = shape;
    pooled[kChannelAxis] = b_.shape(conv.inputs[0])[kChannelAxis];
    b_.set_origin(averaging.pool->origin);
    const ValueId sums =
        averaging.pool->is<Pool>()
            ? b_.add(averaging.pool->primitive, {conv.inputs[0]}, {ElementType::Float32, pooled})
            : repeat(*averaging.pool, pooled, conv.inputs[0]);
    const ValueId averages = repeat(*averaging.division, pooled, sums);
    const ValueId result = convolve(conv, averages, conv.inputs[1]);
    return averaging.bias != nullptr ? repeat(*averaging.bias, shape, result) : result;
  }

  ValueId enlarge_last(const Node& conv) {
    std::vector<std::pair<NodeChain, std::vector<int64_t>>> enlarged;
    std::vector<ValueId> other_parts;
    std::vector<int64_t> other_channels;
    for (int64_t next = 0; const ValueId part : parts_read_by(conv)) {
      const NodeChain maps = enlargement_of(graph_, uses_, part);
      if (maps.empty()) other_parts.push_back(part);
      if (!maps.empty()) enlarged.push_back({maps, {}});
      std::generate_n(std::back_inserter(maps.empty() ? other_channels : enlarged.back().second),
                      graph_.shape(part)[kChannelAxis].fixed(), [&] { return next++; });
    }
    std::vector<ValueId> addends;
    if (!other_parts.empty()) {
      b_.set_origin(uses_.producer(conv.inputs[0])->origin);
      const ValueId others = b_.concat(other_parts, kChannelAxis);
      if (other_parts.size() > 1) b_.inherit_precision(conv.inputs[0], others);
      addends.push_back(convolve(conv, others, weights_for(conv, other_channels)));
    }
    for (const auto& [maps, channels] : enlarged) {
      ValueId image = convolve(conv, maps.front()->inputs[0], weights_for(conv, channels));
      for (const Node* map : maps) {
        Shape shape = b_.shape(map->output());
        shape[kChannelAxis] = b_.shape(image)[kChannelAxis];
        image = repeat(*map, shape, image);
      }
      addends.push_back(image);
    }
    b_.set_origin({"", conv.origin.onnx_nodes});
    ValueId sum = addends.front();
    for (const ValueId addend : std::span(addends).subspan(1))
      sum = b_.inherit_precision(
          conv.output(), b_.elementwise({sum, addend}, [](const auto& x) { return x[0] + x[1]; }));
    return sum;
  }

  /// Returns the parts of a Concat of channels that only `conv` reads, or else the whole image.
  std::vector<ValueId> parts_read_by(const Node& conv) const {
    const Node* concat = uses_.producer(conv.inputs[0]);
    const bool has_parts = concat != nullptr && concat->is<Concat>() &&
                           concat->as<Concat>()->axis == kChannelAxis &&
                           uses_.sole_reader(conv.inputs[0]) == &conv &&
                           std::ranges::all_of(concat->inputs, [&](ValueId part) {
                             return graph_.shape(part)[kChannelAxis].is_fixed();
                           });
    return has_parts ? concat->inputs : std::vector{conv.inputs[0]};
  }

  ValueId weights_for(const Node& conv, const std::vector<int64_t>& channels) {
    const Tensor all = *graph_.values[conv.inputs[1]].constant;
    TensorType type = all.type();
    const int64_t count = std::ssize(channels);
    type.shape[kChannelAxis] = count;
    const ValueId picked = b_.constant(Tensor::generate(type, [&](int64_t offset) {
      return all.at(offset / count * all.shape()[kChannelAxis] + channels[offset % count]);
    }));
    return b_.inherit_precision(conv.inputs[1], picked);
  }

  ValueId convolve(const Node& conv, ValueId image, ValueId weights) {
    const Shape shape = b_.shape(image);
    b_.set_origin(conv.origin);
    return b_.inherit_precision(conv.output(),
                                b_.conv(image, weights, *conv.as<Conv>(),
                                        Shape(shape.begin() + kFirstSpatialAxis, shape.end())));
  }

  /// Adds a Map or Reduce like `map`, which has another shape and reads `image` as its first input.
  ValueId repeat(const Node& map, const Shape& shape, ValueId image) {
    b_.set_origin(map.origin);
    const ValueId result =
        b_.rebuild(map, shape, [&](const Coordinates& at, const Coordinates& over) {
          return formula_at(map, joined(at, over), [&](ValueId input, const Coordinates& from) {
            return b_.read(input == map.inputs[0] ? image : input, from);
          });
        });
    return b_.inherit_precision(map.output(), result);
  }

  Graph& graph_;
  Uses uses_;
  GraphBuilder b_;
};

}  // namespace

void shrink_pointwise_convs(Graph& graph, ResultsGo results) { ConvShrinker(graph).run(results); }

}  // namespace onnxc
