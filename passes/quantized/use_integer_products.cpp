#include "passes/quantized/use_integer_products.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "ir/coordinates.h"
#include "ir/weight_limits.h"
#include "passes/quantized/rewriter.h"
#include "passes/quantized/weight_sums.h"

namespace onnxc {
namespace {

using enum ElementType;

/// A QuantizedFactor is `(stored - zero) * scale`, in the coordinates of a product's input. The
/// difference fits in 9 bits.
struct QuantizedFactor {
  Shape shape;
  Expr stored;
  Expr zero;
  std::optional<Expr> scale;

  Expr centred() const { return cast(stored, Int32) - zero; }
};

/// Returns whether some output may have all its taps in the padding.
bool has_empty_window(const Window& window, const Shape& image, const Shape& output) {
  for (size_t axis = kFirstSpatialAxis; const WindowAxis& along : window) {
    const Extent& inputs = image[axis];
    const Extent& outputs = output[axis++];
    if (inputs.is_open() || outputs.is_open()) {
      if (along.dilation > 1 || along.padding >= along.taps ||
          !always_at_most(along.input_at<Extent>(outputs - 1, 0), inputs - 1))
        return true;
      continue;
    }
    for (int64_t at = 0; at < outputs.fixed(); ++at) {
      const int64_t first_tap =
          ceil_div(std::max<int64_t>(-along.input_at<int64_t>(at, 0), 0), along.dilation);
      if (first_tap >= along.taps || along.input_at(at, first_tap) >= inputs.fixed()) return true;
    }
  }
  return false;
}

std::optional<QuantizedFactor> as_factor(Rewriter& r, ValueId value) {
  std::vector<Origin> passed;
  const std::optional<QuantizedElement> q =
      r.dequantized(r.unfolded(r.read(value), passed), passed);
  if (!q) return std::nullopt;
  // A model's own Int16 tensors have a zero point. Those without one come from `restate`.
  const bool holds_centred_bytes = q->value.element() == Int16 && !q->zero_point;
  if (!is_byte(q->value.element()) && !holds_centred_bytes) return std::nullopt;
  // If `restate` moved a run-time zero point, the epilogue repeats that, which saves a launch.
  return QuantizedFactor{r.b.shape(value), q->value, r.unfolded(q->zero_as(Int32), passed),
                         q->scale};
}

/// Returns the centred constant weights, as Int8 if all of them fit and else as Int16.
Tensor narrowest(const Rewriter& r, const QuantizedFactor& weights) {
  const ValueId source = source_of(weights.stored);
  if (weights.stored == r.read(source) && r.b.type(source) == TensorType{Int8, weights.shape} &&
      r.is_zero(weights.zero))
    return *r.b.graph().values[source].constant;
  Tensor shorts = r.tabulate(cast(weights.centred(), Int16), weights.shape);
  const std::span<const int16_t> values = shorts.elements<int16_t>();
  const auto [least, most] = std::ranges::minmax(values);
  if (least < INT8_MIN || most > INT8_MAX) return shorts;
  return Tensor::from({Int8, weights.shape}, std::vector<int8_t>(values.begin(), values.end()));
}

/// Says which products multiply bytes, and so in which form tensors are stored.
struct BytePlan {
  /// The target multiplies activations of this type, or else no bytes at all.
  std::optional<ElementType> activations;
  /// If the target needs a proof to multiply bytes, the products with these outputs have one.
  std::optional<std::map<ValueId, ShortSums>> proofs;
  /// These tensors of bytes have a reader without a proof, and so are stored as Int16.
  std::set<ValueId> widened;
};

BytePlan plan_bytes(Graph& graph, const Target& target) {
  if (const ByteDot dot = target.byte_dot(); dot != ByteDot::None)
    return {.activations = dot == ByteDot::OfInt8 ? Int8 : UInt8};
  const std::vector<WeightLimits> limits = weight_limits(target);
  if (limits.empty()) return {};

  BytePlan plan{.activations = limits.front().activations};
  std::map<ValueId, ShortSums>& proofs = plan.proofs.emplace();
  Rewriter r(graph);
  for (const Node& node : graph.nodes) {
    if (!node.is<Conv>() && !node.is<MatMul>()) continue;
    const std::optional<QuantizedFactor> lhs = as_factor(r, node.inputs[0]);
    const std::optional<QuantizedFactor> rhs = as_factor(r, node.inputs[1]);
    if (!lhs || !rhs || element_count(rhs->shape) == 0) continue;
    if (r.is_known(rhs->centred())) {
      const Tensor weights = narrowest(r, *rhs);
      if (weights.type().element == Int8) {
        // A depthwise convolution widens its bytes as it loads them, and needs no proof.
        const bool is_lanewise = is_depthwise(graph, node);
        const ShortSums proof =
            is_lanewise
                ? ShortSums{}
                : prove_short_sums(weights, WeightMatrices::of(node, weights.shape()), target);
        if (is_lanewise || proof.products > 0) proofs.emplace(node.output(), proof);
      }
    }
    if (!proofs.contains(node.output()))
      plan.widened.insert({source_of(lhs->stored), source_of(rhs->stored)});
  }
  return plan;
}

class IntegerProducts {
 public:
  IntegerProducts(Graph& graph, const Target& target)
      : graph_(graph), r_(graph), plan_(plan_bytes(graph, target)) {}

  void run() {
    r_.run([&](const Node& node) -> std::optional<ValueId> {
      if (dequantizes_bytes(graph_, node)) return restate(node);
      if (node.is<Pool>()) return take_maxima(node);
      return node.is<Conv>() || node.is<MatMul>() ? multiply(node) : std::nullopt;
    });
  }

 private:
  /// Makes a Dequantize of activations read them in the form that the target's products take.
  std::optional<ValueId> restate(const Node& node) {
    const QuantizedElement q = r_.quantized_element(node);
    if (r_.is_known(q.value)) return std::nullopt;
    const Shape shape = graph_.shape(node.output());
    const auto stored_once = [&](const Expr& key, const auto& make) {
      const auto [entry, is_new] = restated_.try_emplace(key);
      if (is_new) {
        r_.b.set_origin({});
        entry->second = r_.materialize(shape, make());
        r_.b.set_origin(node.origin);
      }
      return entry->second;
    };

    Quantization quantization = quantization_of(graph_, node);
    if (!plan_.activations || plan_.widened.contains(node.inputs[0])) {
      // A product centres such bytes itself, so that it sees how their zero point varies.
      if (!axes_of(q.zero_as(Int32)).empty()) return std::nullopt;
      const Expr widened = cast(q.value, Int32);
      const ValueId shorts = stored_once(widened - q.zero_as(Int32), [&] {
        return cast(widened - r_.precomputed(q.zero_as(Int32)), Int16);
      });
      quantization.zero_point.reset();
      return r_.b.dequantize(shorts, quantization);
    }

    // Flipping the top bit converts between Int8 and UInt8, and moves the zero point by 128.
    const ElementType wanted = *plan_.activations;
    if (q.value.element() == wanted) return std::nullopt;
    const ValueId bytes = stored_once(q.value, [&] {
      return bitcast(q.value ^ (wanted == UInt8 ? INT8_MIN : -INT8_MIN), wanted);
    });
    const Expr shift = literal(Int32, wanted == UInt8 ? 128 : -128);
    const std::optional<ValueId> zero = quantization.zero_point;
    quantization.zero_point =
        zero ? r_.parameter(r_.b.shape(*zero), cast(r_.read(*zero), Int32) + shift)
             : r_.parameter({}, shift);
    return r_.b.dequantize(bytes, quantization);
  }

  /// Dequantising preserves order, so a max pool can run on the integers and be dequantised after.
  std::optional<ValueId> take_maxima(const Node& node) {
    const std::optional<QuantizedFactor> image = as_factor(r_, node.inputs[0]);
    if (node.as<Pool>()->combiner != Combiner::Max || !image || !image->scale ||
        !axes_of(image->zero).empty() || !axes_of(*image->scale).empty() ||
        !r_.is_always(*image->scale, is_usual_scale))
      return std::nullopt;
    const Shape shape = graph_.shape(node.output());
    if (has_empty_window(node.as<Pool>()->window, image->shape, shape)) return std::nullopt;
    const ElementType type = image->stored.element();
    r_.b.set_label("");
    const ValueId stored = r_.materialize(image->shape, image->stored);
    r_.b.set_origin(node.origin);
    const ValueId maxima = r_.b.add(node.primitive, {stored}, {type, shape});
    r_.b.set_label("");
    Quantization quantization{.scale = r_.parameter(shape, *image->scale)};
    if (type != Int16) quantization.zero_point = r_.parameter(shape, image->zero);
    return r_.b.dequantize(maxima, quantization);
  }

  /// Restates `parameter` of the node's input number `position` in the output's coordinates.
  /// Returns nothing if the parameter varies along an axis that is summed over.
  std::optional<Expr> for_output(const Node& node, int position, const Expr& parameter) const {
    const Coordinates at = axis_symbols(graph_.shape(node.output()));
    const Shape& shape = graph_.shape(node.inputs[position]);
    Coordinates source(shape.size(), 0);
    std::vector<bool> is_summed(shape.size(), node.is<Conv>());
    if (node.is<Conv>()) {
      source[0] = at[position == 0 ? 0 : kChannelAxis];
      is_summed[0] = false;
    } else {
      source = broadcast_coordinates(at, shape);
      is_summed[shape.size() - 1 - position] = true;
    }
    for (const Expr& axis : axes_of(parameter))
      if (is_summed[axis.as<Symbol>()->id]) return std::nullopt;
    return at_coordinates(parameter, source);
  }

  std::optional<ValueId> multiply(const Node& node) {
    const std::optional<QuantizedFactor> lhs = as_factor(r_, node.inputs[0]);
    const std::optional<QuantizedFactor> rhs = as_factor(r_, node.inputs[1]);
    const Shape shape = graph_.shape(node.output());
    if (!lhs || !rhs || element_count(shape) == 0 || element_count(lhs->shape) == 0)
      return std::nullopt;
    if (!lhs->scale) return integer_product(node, *lhs, *rhs);

    const Extent k_extent =
        node.is<Conv>() ? element_count(rhs->shape) / rhs->shape[0] : lhs->shape.back();
    const std::optional<Expr> lhs_scale = for_output(node, 0, *lhs->scale);
    const std::optional<Expr> rhs_scale = for_output(node, 1, *rhs->scale);
    if (!lhs_scale || !rhs_scale || k_extent.bounds().max > kLargestScaledK) return std::nullopt;
    const ValueId sums = integer_product(node, *lhs, *rhs);
    const Expr scale = *lhs_scale * *rhs_scale;
    if (r_.is_known(scale) && axes_of(scale).size() <= 1)
      return r_.b.dequantize(sums, {.scale = r_.parameter(shape, scale)});
    // A tensor of these scales would need a launch of its own, or be as large as the output.
    return r_.materialize(shape, cast(r_.read(sums), Float32) * r_.precomputed(scale));
  }

  /// Adds the integer product, and clears the label of the builder's origin for the Maps after it.
  ValueId integer_product(const Node& node, const QuantizedFactor& lhs,
                          const QuantizedFactor& rhs) {
    r_.b.set_label("");
    const ValueId weights =
        r_.is_known(rhs.centred()) ? r_.b.constant(narrowest(r_, rhs)) : as_shorts(rhs);
    const std::optional<Tensor> known = graph_.values[weights].constant;
    const std::optional<Expr> zero = for_output(node, 0, lhs.zero);
    const bool takes_bytes = plan_.activations && is_byte(lhs.stored.element()) && zero && known &&
                             known->type().element == Int8 &&
                             (!plan_.proofs || plan_.proofs->contains(node.output()));
    Primitive product = node.primitive;
    auto* conv = std::get_if<Conv>(&product);
    // Winograd's transforms fit Int16 only if the pixels of a channel share a zero point.
    const auto is_spatial = [](const Expr& axis) {
      return axis.as<Symbol>()->id >= kFirstSpatialAxis;
    };
    if (conv != nullptr && std::ranges::any_of(axes_of(lhs.zero), is_spatial))
      conv->must_be_direct = true;
    if (takes_bytes && plan_.proofs) {
      (conv != nullptr ? conv->short_sums : std::get<MatMul>(product).short_sums) =
          plan_.proofs->at(node.output());
    }
    const ValueId image = takes_bytes ? r_.materialize(lhs.shape, lhs.stored) : as_shorts(lhs);

    const Shape shape = graph_.shape(node.output());
    r_.b.set_origin(node.origin);
    const ValueId sums = r_.b.add(product, {image, weights}, {Int32, shape});
    r_.b.set_label("");
    if (!takes_bytes || r_.is_zero(*zero)) return sums;
    const Expr weight_sums =
        node.is<Conv>() ? conv_weight_sums(r_.b, *known, node.as<Conv>()->window, lhs.shape, shape)
                        : matmul_weight_sums(r_.b, *known, shape);
    return r_.materialize(shape, r_.read(sums) - times(weight_sums, *zero));
  }

  /// Multiplies a table's entry by `factor`. A single known factor is folded into the table.
  Expr times(const Expr& entry, const Expr& factor) {
    if (!r_.is_known(factor) || !axes_of(factor).empty()) return entry * factor;
    const ValueId table = source_of(entry);
    const Tensor products = r_.tabulate(r_.read(table) * factor, graph_.shape(table));
    return r_.b.read(r_.b.constant(products), entry.operands());
  }

  ValueId as_shorts(const QuantizedFactor& factor) {
    return r_.materialize(factor.shape, factor.stored.element() == Int16
                                            ? factor.stored
                                            : cast(factor.centred(), Int16));
  }

  Graph& graph_;
  Rewriter r_;
  BytePlan plan_;
  /// This caches the new form of each tensor, keyed by the formula that it replaces.
  std::unordered_map<Expr, ValueId> restated_;
};

}  // namespace

void use_integer_products(Graph& graph, const Target& target) {
  IntegerProducts(graph, target).run();
}

}  // namespace onnxc
