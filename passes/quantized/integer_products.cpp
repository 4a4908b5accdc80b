#include "passes/quantized/integer_products.h"

#include <algorithm>
#include <unordered_map>

#include "ir/coordinates.h"
#include "passes/quantized/patterns.h"
#include "passes/quantized/rewriter.h"
#include "passes/quantized/weight_sums.h"

namespace onnxc {
namespace {

using enum ElementType;

/// More terms than this could overflow an Int32, which the reals that they stand for would not.
constexpr int64_t kMostScaledTerms = INT32_MAX / (UINT8_MAX * UINT8_MAX);

/// `(stored - zero) * scale`, in the coordinates of a product's input. The difference has 9 bits.
struct QuantizedFactor {
  Shape shape;
  Expr stored;
  Expr zero;
  std::optional<Expr> scale;

  Expr centred() const { return cast(stored, Int32) - zero; }
};

bool is_zero(double value) { return value == 0; }

/// Whether some output has all its taps in the padding.
bool has_empty_window(const Window& window, const Shape& image, const Shape& output) {
  for (size_t axis = kFirstSpatialAxis; const WindowAxis& along : window) {
    for (int64_t at = 0; at < output[axis]; ++at) {
      const int64_t first_tap =
          ceil_div(std::max<int64_t>(-along.input_at<int64_t>(at, 0), 0), along.dilation);
      if (first_tap >= along.taps || along.input_at(at, first_tap) >= image[axis]) return true;
    }
    ++axis;
  }
  return false;
}

class IntegerProducts {
 public:
  IntegerProducts(Graph& graph, const Target& target)
      : graph_(graph), r_(graph), dot_(target.byte_dot()) {}

  void run() {
    r_.run([&](const Node& node) -> std::optional<ValueId> {
      if (node.is<Map>()) return restate(node);
      if (node.is<Pool>()) return take_maxima(node);
      return node.is<Conv>() || node.is<MatMul>() ? multiply(node) : std::nullopt;
    });
  }

 private:
  /// Has a centring Map read its tensor in the form that products take.
  std::optional<ValueId> restate(const Node& node) {
    const std::optional<Centred> centred = as_centred(r_.formula(node));
    if (!centred || r_.is_known(centred->stored) || !is_byte_sized(centred->zero))
      return std::nullopt;
    const Shape shape = graph_.shape(node.output());
    const auto stored_once = [&](const Expr& formula, const auto& make) {
      const auto [entry, is_new] = restated_.try_emplace(formula);
      if (is_new || graph_.shape(entry->second) != shape) {
        r_.b.set_origin({});
        entry->second = r_.materialize(shape, make());
        r_.b.set_origin(node.origin);
      }
      return r_.read(entry->second);
    };

    if (dot_ == ByteDot::None) {
      const Expr shorts = stored_once(r_.formula(node), [&] {
        return cast(cast(centred->stored, Int32) - r_.precomputed(centred->zero), Int16);
      });
      centred_shorts_.insert(source_of(shorts));
      return r_.materialize(shape, cast(shorts, Int32));
    }
    const ElementType wanted = dot_ == ByteDot::OfInt8 ? Int8 : UInt8;
    if (centred->stored.element() == wanted) return std::nullopt;
    const int shift = wanted == UInt8 ? 128 : -128;
    const Expr bytes = stored_once(centred->stored, [&] {
      return bitcast(centred->stored ^ (wanted == UInt8 ? INT8_MIN : -INT8_MIN), wanted);
    });
    return r_.materialize(shape, cast(bytes, Int32) - (centred->zero + shift));
  }

  /// Whether `zero` is plainly a zero point, and not just any Int32.
  static bool is_byte_sized(const Expr& zero) {
    if (zero.is(Op::Add))
      return zero.operand(1).constant() && std::abs(zero.operand(1).constant()->integer()) == 128 &&
             is_byte_sized(zero.operand(0));
    return zero.is(Op::Cast) && is_byte(zero.operand(0).element());
  }

  std::optional<QuantizedFactor> as_factor(ValueId value) {
    std::vector<Origin> passed;
    const Shape shape = graph_.shape(value);
    Expr formula = r_.unfolded(r_.read(value), passed);
    std::optional<Expr> scale;
    if (const std::optional<Scaled> scaled = as_scaled(formula)) {
      scale = scaled->scale;
      formula = r_.unfolded(scaled->integer, passed);
    }
    if (const std::optional<Centred> centred = as_centred(formula);
        centred && is_byte_sized(centred->zero))
      return QuantizedFactor{shape, centred->stored, centred->zero, scale};
    if (formula.is(Op::Cast) && formula.element() == Int32 &&
        formula.operand(0).as<Element>() != nullptr &&
        centred_shorts_.contains(source_of(formula.operand(0))))
      return QuantizedFactor{shape, formula.operand(0), literal(Int32, 0), scale};
    return std::nullopt;
  }

  /// Dequantising keeps the order, so it may as well follow a max pool.
  std::optional<ValueId> take_maxima(const Node& node) {
    const std::optional<QuantizedFactor> image = as_factor(node.inputs[0]);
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
    if (type == Int16) centred_shorts_.insert(maxima);
    const Expr widened = cast(r_.read(maxima), Int32);
    const ValueId centred = r_.materialize(shape, type == Int16 ? widened : widened - image->zero);
    return r_.materialize(shape, cast(r_.read(centred), Float32) * *image->scale);
  }

  /// `parameter` of the node's input number `position`, in the coordinates of the output. Nothing
  /// if it varies along an axis that is summed over.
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
    const std::optional<QuantizedFactor> lhs = as_factor(node.inputs[0]);
    const std::optional<QuantizedFactor> rhs = as_factor(node.inputs[1]);
    const Shape shape = graph_.shape(node.output());
    if (!lhs || !rhs || element_count(shape) == 0 || element_count(lhs->shape) == 0)
      return std::nullopt;
    if (!lhs->scale) return integer_product(node, *lhs, *rhs);

    const int64_t terms =
        node.is<Conv>() ? element_count(rhs->shape) / rhs->shape[0] : lhs->shape.back();
    const std::optional<Expr> lhs_scale = for_output(node, 0, *lhs->scale);
    const std::optional<Expr> rhs_scale = for_output(node, 1, *rhs->scale);
    if (!lhs_scale || !rhs_scale || terms > kMostScaledTerms) return std::nullopt;
    const Expr sums = r_.read(integer_product(node, *lhs, *rhs));
    return r_.materialize(shape, cast(sums, Float32) * r_.precomputed(*lhs_scale * *rhs_scale));
  }

  /// Adds the product, and leaves the builder's origin without a label for the Maps behind it.
  ValueId integer_product(const Node& node, const QuantizedFactor& lhs,
                          const QuantizedFactor& rhs) {
    r_.b.set_label("");
    const ValueId weights =
        r_.is_known(rhs.centred()) ? r_.b.constant(narrowest(rhs)) : as_shorts(rhs);
    const std::optional<Tensor> known = graph_.values[weights].constant;
    const std::optional<Expr> zero = for_output(node, 0, lhs.zero);
    const bool takes_bytes = dot_ != ByteDot::None && is_byte(lhs.stored.element()) && zero &&
                             known && known->type().element == Int8;
    const ValueId image = takes_bytes ? r_.materialize(lhs.shape, lhs.stored) : as_shorts(lhs);

    const Shape shape = graph_.shape(node.output());
    r_.b.set_origin(node.origin);
    const ValueId sums = r_.b.add(node.primitive, {image, weights}, {Int32, shape});
    r_.b.set_label("");
    if (!takes_bytes || r_.is_always(*zero, is_zero)) return sums;
    const Expr weight_sums =
        node.is<Conv>() ? conv_weight_sums(r_.b, *known, node.as<Conv>()->window, lhs.shape, shape)
                        : matmul_weight_sums(r_.b, *known, shape);
    return r_.materialize(shape, r_.read(sums) - times(weight_sums, *zero));
  }

  /// A read of a table, times `factor`; which goes into the table if it is one known number.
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

  /// Centred constant weights, as Int8 if all fit and else as Int16.
  Tensor narrowest(const QuantizedFactor& weights) {
    const ValueId source = source_of(weights.stored);
    if (weights.stored == r_.read(source) &&
        graph_.type(source) == TensorType{Int8, weights.shape} &&
        r_.is_always(weights.zero, is_zero))
      return *graph_.values[source].constant;
    Tensor shorts = r_.tabulate(cast(weights.centred(), Int16), weights.shape);
    const std::span<const int16_t> values = shorts.elements<int16_t>();
    const auto [least, most] = std::ranges::minmax(values);
    if (least < INT8_MIN || most > INT8_MAX) return shorts;
    return Tensor::from({Int8, weights.shape}, std::vector<int8_t>(values.begin(), values.end()));
  }

  Graph& graph_;
  Rewriter r_;
  ByteDot dot_;
  /// The new form of each tensor, by the formula that it replaces.
  std::unordered_map<Expr, ValueId> restated_;
  std::set<ValueId> centred_shorts_;
};

}  // namespace

void use_integer_products(Graph& graph, const Target& target) {
  IntegerProducts(graph, target).run();
}

}  // namespace onnxc
