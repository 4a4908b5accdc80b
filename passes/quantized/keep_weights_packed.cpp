#include "passes/quantized/keep_weights_packed.h"

#include <algorithm>
#include <unordered_map>

#include "ir/coordinates.h"
#include "ir/index_algebra.h"
#include "passes/fold_constants.h"
#include "passes/quantized/packed_array.h"
#include "passes/quantized/rewriter.h"

namespace onnxc {
namespace {

/// Smaller weights cost next to nothing as floats.
constexpr int64_t kFewestWeights = 1024;
/// Decoding takes time, so the packed form must have at most this share of the bytes.
constexpr double kLargestShare = 0.8;
/// A kernel repeats the decoding formula for each vector of weights that it unrolls.
constexpr size_t kLongestDecoder = 256;

bool is_read(const Expr& expr) { return expr.as<Element>() != nullptr; }

bool depends_on(const Expr& formula, const Expr& axis) {
  return std::ranges::count(axes_of(formula), axis) > 0;
}

/// An Encoding says how the weights at the `axis_symbols` of [batch..., K, N] come from constants.
struct Encoding {
  struct Array {
    PackedArray layout;
    ValueId stored{};
  };

  Expr formula;
  /// These replace the formula's reads of the model's own constants.
  std::unordered_map<Expr, Array> arrays;

  Expr decoded(const GraphBuilder& b, const Coordinates& at) const {
    const auto entry = [&](const Expr& read, ElementType type) {
      const Array& array = arrays.at(read);
      return cast(array.layout.read(b, array.stored, at), type);
    };
    return rewrite(formula, [&](const Expr& expr, const Coordinates&) -> std::optional<Expr> {
      if (const auto* axis = expr.as<Symbol>()) return at.at(axis->id);
      if (arrays.contains(expr)) return entry(expr, expr.element());
      // An entry is wide already, and would lose time on a detour through its narrow type.
      const bool widens =
          expr.is(Op::Cast) && arrays.contains(expr.operand(0)) &&
          (expr.element() == ElementType::Int32 || expr.element() == ElementType::Float32 ||
           expr.element() == ElementType::Index);
      if (widens) return entry(expr.operand(0), expr.element());
      return std::nullopt;
    });
  }
};

class WeightPacker {
 public:
  explicit WeightPacker(Graph& graph)
      : graph_(graph), r_(graph), is_known_(find_known_values(graph)) {}

  void run() {
    r_.run([&](const Node& node) -> std::optional<ValueId> {
      if (is_known(node.outputs.front())) return std::nullopt;
      if (node.is<MatMul>()) return multiply_by_decoder(node);
      return node.is_move() ? gather_and_decode(node) : std::nullopt;
    });
  }

 private:
  bool is_known(ValueId value) const {
    return static_cast<size_t>(value) < is_known_.size() && is_known_[value];
  }

  std::optional<ValueId> multiply_by_decoder(const Node& node) {
    const ValueId weights = node.inputs[1];
    if (graph_.type(weights).element != ElementType::Float32) return std::nullopt;
    const Encoding* encoding = encoding_of(weights, false);
    if (encoding == nullptr) return std::nullopt;
    r_.b.set_label("");
    const ValueId decoder = r_.b.map(
        r_.b.shape(weights), [&](const Coordinates& at) { return encoding->decoded(r_.b, at); });
    r_.b.set_origin(node.origin);
    return r_.b.inherit_precision(node.output(), r_.b.add(node.primitive, {node.inputs[0], decoder},
                                                          r_.b.type(node.output())));
  }

  /// A table's rows are stored as a product's columns are, so tied embeddings are stored once.
  std::optional<ValueId> gather_and_decode(const Node& node) {
    const Expr read = r_.formula(node);
    if (read.operands().size() < 2 || !reads_tensor(read.operand(0))) return std::nullopt;
    const Encoding* encoding = encoding_of(source_of(read), true);
    if (encoding == nullptr) return std::nullopt;
    Coordinates at = read.operands();
    const Expr is_in_table = is_inside(at, graph_.shape(source_of(read)));
    std::ranges::rotate(at, at.begin() + 1);
    const Expr element =
        select(is_in_table, encoding->decoded(r_.b, at), literal(read.element(), 0));
    return r_.b.inherit_precision(node.output(),
                                  r_.materialize(r_.b.shape(node.output()), element));
  }

  /// Returns null for weights that are better folded. The first axis of a table counts as its last.
  const Encoding* encoding_of(ValueId weights, bool is_table) {
    if (!is_known(weights) || graph_.type(weights).size().fixed() < kFewestWeights) return nullptr;
    const auto [entry, is_new] = encodings_.try_emplace({weights, is_table});
    if (is_new) {
      Shape shape = graph_.shape(weights);
      if (is_table) std::ranges::rotate(shape, shape.begin() + 1);
      Coordinates at = axis_symbols(shape);
      if (is_table) std::ranges::rotate(at, at.end() - 1);
      if (const std::optional<Expr> formula = in_constants(r_.b.read(weights, at)))
        entry->second = encode(*formula, shape);
    }
    return entry->second ? &*entry->second : nullptr;
  }

  /// Inlines Maps and Reshapes until the formula reads only the model's own constants.
  std::optional<Expr> in_constants(Expr formula) {
    std::vector<Origin> passed;
    while (!r_.is_known(formula)) {
      const Expr before = formula;
      formula = rewrite(formula, [&](const Expr& expr, const Coordinates& at) {
        return is_read(expr) ? std::optional(r_.unfolded(with_operands(expr, at), passed))
                             : std::nullopt;
      });
      if (formula == before || post_order(formula).size() > kLongestDecoder) return std::nullopt;
    }
    return formula;
  }

  std::optional<Encoding> encode(const Expr& formula, const Shape& shape) {
    std::vector<Expr> reads = post_order(formula);
    std::erase_if(reads, std::not_fn(is_read));
    const auto is_float_read = [](const Expr& read) { return is_float(read.element()); };
    const auto is_packed = [&](const Expr& read) {
      return graph_.values[source_of(read)].is_packed;
    };
    if (std::ranges::all_of(reads, is_float_read) || std::ranges::any_of(reads, is_packed))
      return std::nullopt;

    Encoding encoding{formula};
    int64_t bytes = 0;
    for (const Expr& read : reads) {
      // A table of codewords, and a parameter that all columns share, stay as they are.
      std::optional<PackedArray> array;
      if (depends_on(read, axis_symbols(shape).back()) &&
          std::ranges::none_of(read.operands(), reads_tensor))
        if (auto source = source_of_array(read, shape))
          array = PackedArray::plan(*std::move(source));
      bytes += array ? array->bytes() : graph_.type(source_of(read)).bytes().fixed();
      if (array) encoding.arrays.emplace(read, Encoding::Array{*std::move(array)});
    }
    const int64_t folded_bytes = TensorType{formula.element(), shape}.bytes().fixed();
    if (encoding.arrays.empty() || bytes > kLargestShare * folded_bytes) return std::nullopt;
    for (const Expr& read : reads) {
      const auto array = encoding.arrays.find(read);
      if (array == encoding.arrays.end()) continue;
      array->second.stored = r_.b.constant(array->second.layout.pack());
      graph_.values[array->second.stored].is_packed = true;
    }
    return encoding;
  }

  /// Returns how many neighbours along K get the same element from `read`.
  static int64_t block_of(const Expr& read, const Shape& shape) {
    const size_t k_axis = shape.size() - 2;
    int64_t block = 1;
    for (const Expr& part : post_order(read)) {
      const std::optional<Scalar> divisor =
          part.is(Op::Div) ? part.operand(1).constant() : std::nullopt;
      if (!divisor || divisor->integer() <= block) continue;
      Shape split = shape;
      split[k_axis] = ceil_div(shape[k_axis], divisor->integer());
      split.emplace_back(divisor->integer());
      Coordinates at = axis_symbols(split);
      at[k_axis] = at[k_axis] * divisor->integer() + at.back();
      if (!depends_on(at_coordinates(read, at), at.back())) block = divisor->integer();
    }
    return block;
  }

  /// Uses the constant itself if `read` strides through it, since the evaluator is slow. Returns
  /// nothing if an array would repeat each element often, as it would a scale for blocks along N.
  std::optional<PackedArray::Source> source_of_array(const Expr& read, Shape shape) const {
    const size_t k_axis = shape.size() - 2;
    const int64_t block = block_of(read, shape);
    const Coordinates of_weights = axis_symbols(shape);
    shape[k_axis] = ceil_div(shape[k_axis], block);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (!depends_on(read, of_weights[axis])) shape[axis] = 1;
    Coordinates at = axis_symbols(shape);
    at[k_axis] = at[k_axis] * block;
    const Expr entry = at_coordinates(read, at);

    Tensor tensor = *graph_.values[source_of(read)].constant;
    constexpr int64_t kMostRepeats = 4;
    if (element_count(shape).fixed() > kMostRepeats * tensor.size()) return std::nullopt;
    LinearForm offset = linear_form(flatten(entry.operands(), tensor.shape()));
    const auto is_axis = [](const auto& term) {
      return term.first.template as<Symbol>() != nullptr;
    };
    if (!std::ranges::all_of(offset.terms, is_axis) ||
        !is_inside(entry.operands(), tensor.type().shape).is_integer(1)) {
      tensor = r_.tabulate(entry, shape);
      offset = linear_form(flatten(axis_symbols(shape), shape));
    }
    FixedShape strides(shape.size());
    for (const auto& [axis, stride] : offset.terms) strides[axis.as<Symbol>()->id] += stride;
    return PackedArray::Source{std::move(tensor), fixed(shape), std::move(strides), offset.constant,
                               block};
  }

  Graph& graph_;
  Rewriter r_;
  PerValue<bool> is_known_;
  /// The key is the weights, and whether they are a table.
  std::map<std::pair<ValueId, bool>, std::optional<Encoding>> encodings_;
};

}  // namespace

void keep_weights_packed(Graph& graph) { WeightPacker(graph).run(); }

}  // namespace onnxc
