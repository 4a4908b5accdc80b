#include "passes/quantized/hoist_quantizers.h"

#include <algorithm>

#include "passes/quantized/patterns.h"
#include "passes/quantized/rewriter.h"

namespace onnxc {
namespace {

/// Views nest only a few deep in real models, and each level is built anew.
constexpr int kMostLevels = 8;

/// The same function of each element of one tensor.
struct Conversion {
  Expr formula;
  Expr argument;
  Origin origin;
  bool keeps_order;
};

class QuantizerHoister {
 public:
  explicit QuantizerHoister(Graph& graph) : graph_(graph), r_(graph) {}

  void run() {
    r_.run([&](const Node& node) -> std::optional<ValueId> {
      const std::optional<Conversion> conversion = as_conversion(node);
      if (!conversion || !passable_producer(source_of(conversion->argument), *conversion))
        return std::nullopt;
      done_.clear();
      return converted(source_of(conversion->argument), *conversion, kMostLevels);
    });
  }

 private:
  /// Takes quantisers, and the Maps that restate their results.
  std::optional<Conversion> as_conversion(const Node& node) {
    const ElementType type = graph_.type(node.output()).element;
    if (!node.is<Map>() || !is_quantized(type)) return std::nullopt;
    const auto source = std::ranges::find_if(
        node.inputs, [&](ValueId input) { return !graph_.values[input].constant; });
    if (source == node.inputs.end() || !reads_pointwise(graph_, node, *source)) return std::nullopt;

    Conversion conversion{r_.formula(node), r_.read(*source), node.origin, false};
    const Expr rest = applied(conversion, literal(conversion.argument.element(), 0));
    if (!r_.is_known(rest) || !axes_of(rest).empty()) return std::nullopt;
    const std::optional<Quantizer> quantizer = as_quantizer(conversion.formula);
    conversion.keeps_order = quantizer && quantizer->real == conversion.argument &&
                             quantizer->divisor && r_.is_known(quantizer->zero) &&
                             r_.is_always(*quantizer->divisor, is_usual_scale);
    return conversion;
  }

  static Expr applied(const Conversion& conversion, const Expr& argument) {
    return rewrite(conversion.formula, [&](const Expr& expr, const Coordinates&) {
      return expr == conversion.argument ? std::optional(argument) : std::nullopt;
    });
  }

  std::optional<Node> passable_producer(ValueId value, const Conversion& conversion) {
    std::optional<Node> node = r_.producer(value);
    if (!node || r_.is_shared(value)) return std::nullopt;
    const bool takes_maxima = node->is<Pool>() && node->as<Pool>()->combiner == Combiner::Max;
    return node->is_view() || (takes_maxima && conversion.keeps_order) ? node : std::nullopt;
  }

  ValueId converted(ValueId value, const Conversion& conversion, int levels) {
    std::optional<Node> node = levels > 0 ? passable_producer(value, conversion) : std::nullopt;
    if (!node) {
      r_.b.set_origin(conversion.origin);
      return r_.materialize(r_.b.shape(value), applied(conversion, r_.read(value)));
    }
    for (ValueId& input : node->inputs) {
      if (!done_.contains(input)) done_.emplace(input, converted(input, conversion, levels - 1));
      input = done_.at(input);
    }
    r_.b.set_origin(node->origin);
    return r_.b.add(node->primitive, node->inputs,
                    {conversion.formula.element(), r_.b.shape(value)});
  }

  Graph& graph_;
  Rewriter r_;
  /// What the current conversion has made of each value, which a Concat may take several times.
  std::map<ValueId, ValueId> done_;
};

}  // namespace

void hoist_quantizers(Graph& graph) { QuantizerHoister(graph).run(); }

}  // namespace onnxc
