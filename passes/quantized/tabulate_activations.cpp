#include "passes/quantized/tabulate_activations.h"

#include <algorithm>
#include <array>

#include "ir/coordinates.h"
#include "passes/quantized/rewriter.h"

namespace onnxc {
namespace {

constexpr int64_t kEntries = 256;

/// A Lookup describes a tensor in which each element is a function of the same element of `source`.
struct Lookup {
  ValueId source;
  ValueId table;  ///< The bits of the source's element index this table.
  /// Computing the function takes about as long as this many requantisations.
  int cost = 0;
};

/// A table lookup goes lane by lane, so it is slower than a few vector instructions.
constexpr int kCostOfLookup = 3;

bool is_costly(const Expr& expr) {
  constexpr std::array kCostly{Op::Exp, Op::Log, Op::Tanh, Op::Erf,
                               Op::Pow, Op::Sin, Op::Cos,  Op::Atan};
  return std::ranges::any_of(kCostly, [&](Op op) { return expr.is(op); });
}

class ActivationTabulator {
 public:
  explicit ActivationTabulator(Graph& graph) : graph_(graph), r_(graph) {}

  void run() {
    r_.run([&](const Node& node) -> std::optional<ValueId> {
      // A quantiser stores even the 3 and the 6 of a hardswish as bytes.
      if (node.is<Dequantize>() && graph_.type(node.output()).size() == 1 &&
          r_.is_known(r_.formula(node)))
        return r_.b.constant(r_.tabulate(r_.formula(node), graph_.shape(node.output())));
      const bool is_elementwise = node.is<Map>() || node.is_quantization();
      const std::optional<Lookup> lookup = is_elementwise ? as_lookup(node) : std::nullopt;
      if (!lookup) return std::nullopt;
      const TensorType type = graph_.type(node.output());
      if (lookup->cost < kCostOfLookup || !is_quantized(type.element)) {
        lookups_.emplace(node.output(), *lookup);
        return std::nullopt;
      }
      const Expr bits = bitcast(r_.read(lookup->source), ElementType::UInt8);
      r_.b.set_label("lookup");
      const ValueId result =
          r_.materialize(type.shape, r_.b.read(lookup->table, {cast(bits, ElementType::Index)}));
      lookups_.emplace(result, *lookup);
      return result;
    });
  }

 private:
  std::optional<Lookup> lookup_of(ValueId value) {
    if (const auto known = lookups_.find(value); known != lookups_.end()) return known->second;
    const ElementType type = graph_.type(value).element;
    if (!is_byte(type)) return std::nullopt;
    const ValueId all = r_.b.constant(Tensor::generate({type, {kEntries}}, Scalar::from_integer));
    return lookups_.emplace(value, Lookup{value, all}).first->second;
  }

  std::optional<Lookup> as_lookup(const Node& node) {
    std::optional<Lookup> result;
    for (ValueId input : node.inputs) {
      if (graph_.values[input].constant) continue;
      const std::optional<Lookup> lookup =
          reads_pointwise(graph_, node, input) ? lookup_of(input) : std::nullopt;
      if (!lookup || (result && result->source != lookup->source)) return std::nullopt;
      if (!result || lookup->cost > result->cost) result = lookup;
    }
    if (!result) return std::nullopt;

    const Expr formula = r_.formula(node);
    const auto of_entry = [&](const Expr& entry) {
      return rewrite(formula, [&](const Expr& expr, const Coordinates&) -> std::optional<Expr> {
        if (expr.as<Element>() == nullptr || graph_.values[source_of(expr)].constant)
          return std::nullopt;
        return r_.b.read(lookups_.at(source_of(expr)).table, {entry});
      });
    };
    if (!axes_of(of_entry(0)).empty()) return std::nullopt;
    const Shape shape{kEntries};
    result->table = r_.b.constant(r_.tabulate(of_entry(axis_symbols(shape)[0]), shape));
    if (node.is<Quantize>()) ++result->cost;
    if (std::ranges::any_of(post_order(formula), is_costly)) result->cost += kCostOfLookup;
    return result;
  }

  Graph& graph_;
  Rewriter r_;
  std::map<ValueId, Lookup> lookups_;
};

}  // namespace

void tabulate_activations(Graph& graph) { ActivationTabulator(graph).run(); }

}  // namespace onnxc
