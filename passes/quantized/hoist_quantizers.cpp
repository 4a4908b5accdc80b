#include "passes/quantized/hoist_quantizers.h"

#include <algorithm>

#include "passes/quantized/rewriter.h"

namespace onnxc {
namespace {

/// A quantiser moves up at most this many levels. Real models nest views only a few deep.
constexpr int kMostLevels = 8;

class QuantizerHoister {
 public:
  explicit QuantizerHoister(Graph& graph) : graph_(graph), r_(graph) {}

  void run() {
    r_.run([&](const Node& node) -> std::optional<ValueId> {
      const std::optional<ValueId> source = converted_input(node);
      if (!source || !passable_producer(*source, node)) return std::nullopt;
      done_.clear();
      return hoisted(node, *source, *source, kMostLevels);
    });
  }

 private:
  /// If `node` applies one function to each element of a tensor and gives narrow integers, returns
  /// that tensor. A per-tensor Quantize does so, as do the Maps that restate its result.
  std::optional<ValueId> converted_input(const Node& node) {
    if (!(node.is<Map>() || node.is<Quantize>()) ||
        !is_quantized(graph_.type(node.output()).element))
      return std::nullopt;
    const auto is_constant = [&](ValueId input) {
      return graph_.values[input].constant.has_value();
    };
    const auto source = std::ranges::find_if_not(node.inputs, is_constant);
    if (source == node.inputs.end() || !reads_pointwise(graph_, node, *source)) return std::nullopt;
    const Expr rest = applied(node, *source, literal(graph_.type(*source).element, 0));
    return r_.is_known(rest) && axes_of(rest).empty() ? std::optional(*source) : std::nullopt;
  }

  /// Returns the formula of `conversion`, with `argument` instead of the element of `source`.
  Expr applied(const Node& conversion, ValueId source, const Expr& argument) const {
    return rewrite(r_.formula(conversion), [&](const Expr& expr, const Coordinates&) {
      return expr == r_.read(source) ? std::optional(argument) : std::nullopt;
    });
  }

  bool keeps_order(const Node& conversion) const {
    if (!conversion.is<Quantize>()) return false;
    const std::optional<Expr> scale = r_.quantized_element(conversion).scale;
    return scale && r_.is_always(*scale, is_usual_scale);
  }

  /// Returns the producer of `value`, if `conversion` can move before it.
  std::optional<Node> passable_producer(ValueId value, const Node& conversion) {
    std::optional<Node> node = r_.producer(value);
    if (!node || r_.is_shared(value)) return std::nullopt;
    const bool takes_maxima = node->is<Pool>() && node->as<Pool>()->combiner == Combiner::Max;
    return node->is_view() || (takes_maxima && keeps_order(conversion)) ? node : std::nullopt;
  }

  /// Applies `conversion`, which reads `source`, to `value`, and moves it up to `levels` producers
  /// earlier.
  ValueId hoisted(const Node& conversion, ValueId source, ValueId value, int levels) {
    std::optional<Node> node = levels > 0 ? passable_producer(value, conversion) : std::nullopt;
    if (!node) {
      r_.b.set_origin(conversion.origin);
      if (conversion.is<Map>())
        return r_.materialize(r_.b.shape(value), applied(conversion, source, r_.read(value)));
      const QuantizedElement x = r_.quantized_element(conversion);
      Quantization quantization{.zero_point = r_.parameter({}, x.zero_point.value())};
      if (x.scale) quantization.scale = r_.parameter({}, *x.scale);
      return r_.b.quantize(value, quantization);
    }
    for (ValueId& input : node->inputs) {
      if (!done_.contains(input))
        done_.emplace(input, hoisted(conversion, source, input, levels - 1));
      input = done_.at(input);
    }
    r_.b.set_origin(node->origin);
    return r_.b.add(node->primitive, node->inputs,
                    {graph_.type(conversion.output()).element, r_.b.shape(value)});
  }

  Graph& graph_;
  Rewriter r_;
  /// This caches the converted form of each value, since a Concat may take one value several times.
  std::map<ValueId, ValueId> done_;
};

}  // namespace

void hoist_quantizers(Graph& graph) { QuantizerHoister(graph).run(); }

}  // namespace onnxc
