#include "quantizer/weight_blocks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "ir/coordinates.h"
#include "ir/evaluator.h"
#include "ir/index_algebra.h"
#include "ir/outline.h"
#include "passes/decoding/single_row.h"
#include "passes/fold_constants.h"
#include "passes/quantized/rewriter.h"
#include "quantizer/block_codes.h"
#include "support/quote.h"

namespace onnxc {
namespace {

/// Smaller matrices cost next to nothing as floats.
constexpr int64_t kFewestWeightsInBlocks = 4096;
/// Tables of shorter rows hold anchors, angles and the like, rather than embeddings.
constexpr int64_t kShortestTableRow = 64;

/// A WeightSite is a node that reads a constant matrix: a MatMul, or a move that picks rows.
struct WeightSite {
  ValueId weights{};
  bool is_table = false;
  /// As in WeightRows, a product has a row for each of its N.
  int64_t rows = 0;
  int64_t length = 0;

  int64_t size() const { return rows * length; }
  bool has_shape_of(const WeightSite& other) const {
    return rows == other.rows && length == other.length;
  }
};

/// `is_known` may be shorter than the graph's values, since new ones are never weights.
std::optional<WeightSite> weight_site(const Graph& graph, const PerValue<bool>& is_known,
                                      const Node& node) {
  const auto knows = [&](ValueId id) {
    return static_cast<size_t>(id) < is_known.size() && is_known[id];
  };
  const bool is_table = node.is_move() && node.body()->operands().size() == 2 &&
                        reads_tensor(node.body()->operand(0));
  if ((!is_table && !node.is<MatMul>()) || knows(node.output())) return std::nullopt;
  const ValueId weights = node.inputs[is_table ? node.body()->as<Element>()->input : 1];
  const TensorType& type = graph.type(weights);
  if (!knows(weights) || computed_type(type.element) != ElementType::Float32) return std::nullopt;
  WeightSite site{weights, is_table, type.shape.end()[-2].fixed(), type.shape.back().fixed()};
  if (!is_table) std::swap(site.rows, site.length);
  if (is_table && (site.length < kShortestTableRow || site.size() < kFewestWeightsInBlocks))
    return std::nullopt;
  return site;
}

/// Lists the sites of the graph and of its subgraphs. A merged decoder has its weights in both
/// branches of an If, so only the subgraph with the most sites counts.
std::vector<WeightSite> weight_sites(const Graph& graph) {
  const PerValue<bool> is_known = find_known_values(graph);
  std::vector<WeightSite> sites;
  for (const Node& node : graph.nodes) {
    if (const auto site = weight_site(graph, is_known, node)) sites.push_back(*site);
    std::vector<WeightSite> most;
    for (const SharedGraph& subgraph : subgraphs_of(node))
      if (auto inner = weight_sites(*subgraph); inner.size() > most.size()) most = std::move(inner);
    sites.insert(sites.end(), most.begin(), most.end());
  }
  return sites;
}

/// Returns the width of a site's codes, or 0 to pass it over.
using BitRule = std::function<int(const WeightSite&)>;

/// The errors of a language model's head go straight into its logits, and those of its table into
/// every layer. Four bits cost them as much accuracy as they cost all other layers together.
BitRule bits_for_int4(const Graph& graph) {
  const std::vector<WeightSite> sites = weight_sites(graph);
  WeightSite vocabulary;
  for (const WeightSite& site : sites)
    if (site.is_table && site.size() > vocabulary.size()) vocabulary = site;
  int64_t others = 0;
  int64_t alike = 0;
  for (const WeightSite& site : sites) {
    if (!site.has_shape_of(vocabulary)) others += site.size();
    if (site.has_shape_of(vocabulary) && !site.is_table) ++alike;
  }
  // Several products of the table's shape are layers that just happen to have it.
  return [=](const WeightSite& site) {
    if (!site.has_shape_of(vocabulary) || (!site.is_table && alike > 1))
      return site.is_table ? 8 : 4;
    return vocabulary.size() < others ? 8 : 4;
  };
}

/// Returns a view of the constant itself, if the site reads it through moves and Casts alone.
std::optional<WeightRows> view_of_constant(Rewriter& r, const WeightSite& site) {
  const Graph& graph = r.b.graph();
  std::vector<Origin> passed;
  Expr read = r.unfolded(r.read(site.weights), passed);
  while (read.is(Op::Cast) && is_float(read.operand(0).element()))
    read = r.unfolded(read.operand(0), passed);
  if (read.as<Element>() == nullptr) return std::nullopt;
  const std::optional<Tensor>& constant = graph.values[source_of(read)].constant;
  if (!constant || !is_inside(read.operands(), constant->type().shape).is_integer(1))
    return std::nullopt;

  const LinearForm offset = linear_form(flatten(read.operands(), constant->shape()));
  WeightRows matrix{*constant, site.rows, site.length, offset.constant};
  for (const auto& [axis, stride] : offset.terms) {
    if (axis.as<Symbol>() == nullptr) return std::nullopt;
    const bool is_last = axis.as<Symbol>()->id == graph.type(site.weights).rank() - 1;
    (is_last == site.is_table ? matrix.stride : matrix.row_stride) += stride;
  }
  return matrix;
}

/// Computes the weights, unless that takes a heavy node or they come from bytes.
std::optional<WeightRows> evaluated_weights(Rewriter& r, const WeightSite& site) {
  const Graph& graph = r.b.graph();
  std::vector<Node> nodes;
  std::set<ValueId> seen;
  const std::function<bool(ValueId)> visit = [&](ValueId value) {
    if (!seen.insert(value).second) return true;
    const std::optional<Node> node = r.producer(value);
    if (!node) return !is_byte(graph.type(value).element);
    if (!(node->is<Map>() || node->is_view()) || !std::ranges::all_of(node->inputs, visit))
      return false;
    nodes.push_back(*node);
    return true;
  };
  if (!visit(site.weights)) return std::nullopt;
  return WeightRows{.tensor = evaluate(outline(graph, nodes, {}, {&site.weights, 1}), {}).front(),
                    .rows = site.rows,
                    .length = site.length,
                    .row_stride = site.is_table ? site.length : 1,
                    .stride = site.is_table ? 1 : site.rows};
}

/// A table of whole numbers is a mask or holds indices, and must stay exact. A model may compare
/// its entries, or turn a mask's 1 into 0 and then multiply by 1e38.
bool holds_whole_numbers(const WeightRows& table) {
  for (int64_t row = 0; row < table.rows; ++row)
    for (int64_t k = 0; k < table.length; ++k)
      if (const float entry = table.at(row, k); entry != std::trunc(entry)) return false;
  return true;
}

class WeightQuantizer {
 public:
  WeightQuantizer(const PrecisionOptions& options, BitRule bits_for)
      : options_(options), bits_for_(std::move(bits_for)) {}

  void rewrite(Graph& graph) {
    apply_to_subgraphs(graph, [&](Graph& subgraph) { rewrite(subgraph); });
    const PerValue<bool> is_known = find_known_values(graph);
    Rewriter r(graph);
    r.run([&](const Node& node) -> std::optional<ValueId> {
      const std::optional<WeightSite> site = weight_site(graph, is_known, node);
      if (!site || bits_for_(*site) == 0) return std::nullopt;
      const auto [codes, kept_because] = codes_for(r, node, *site);
      note(node, codes != nullptr ? codes->error : 0, kept_because);
      if (codes == nullptr) return std::nullopt;
      return site->is_table ? gather_from(*codes, r, node) : multiply_by(*codes, r.b, node);
    });
  }

  WeightReport report;

 private:
  struct Encoded {
    WeightRows matrix;
    std::optional<BlockCodes> codes;
  };

  /// Returns the site's codes, or else the reason why it gets none.
  std::pair<const BlockCodes*, std::string_view> codes_for(Rewriter& r, const Node& node,
                                                           const WeightSite& site) {
    if (options_.keeps(node)) return {nullptr, "--keep-fp32 names it"};
    if (r.b.type(site.weights).size() != site.size())
      return {nullptr, "it has a batch of matrices"};
    if (site.size() < kFewestWeightsInBlocks || site.length < BlockCodes::kBlock)
      return {nullptr, "it is small"};
    std::optional<WeightRows> matrix = view_of_constant(r, site);
    if (!matrix) matrix = evaluated_weights(r, site);
    if (!matrix) return {nullptr, "its weights are quantised already, or computed"};
    if (site.is_table && holds_whole_numbers(*matrix))
      return {nullptr, "its table holds whole numbers, as a mask does"};
    const std::optional<BlockCodes>& codes = encode_once(*matrix, bits_for_(site));
    if (!codes) return {nullptr, "its weights are not finite"};
    return {&*codes, ""};
  }

  const std::optional<BlockCodes>& encode_once(const WeightRows& matrix, int bits) {
    const std::pair key(bits, Scalar::from_float(matrix.at(0, 0)).integer());
    for (auto [entry, end] = encoded_.equal_range(key); entry != end; ++entry)
      if (entry->second.matrix.equals(matrix)) return entry->second.codes;
    const auto& codes =
        encoded_.emplace(key, Encoded{matrix, encode_in_blocks(matrix, bits)})->second.codes;
    if (codes) (bits == 4 ? report.in_4_bits : report.in_8_bits) += codes->codes.size();
    return codes;
  }

  /// An ONNX node has one cost, however many nodes it has become.
  void note(const Node& node, double error, std::string_view kept_because) {
    const std::string name = node.origin.onnx_nodes.empty() ? "" : node.origin.onnx_nodes.front();
    if (name.empty() || noted_.insert(name).second)
      report.costs.push_back({name, error, std::string(kept_because)});
  }

  static ValueId in_type(GraphBuilder& b, ValueId value, ElementType type) {
    if (b.type(value).element == type) return value;
    b.set_label("");
    return b.elementwise({value}, [&](const std::vector<Expr>& x) { return cast(x[0], type); });
  }

  /// The weights are Float32 also in a Float16 model, as to round them would cost time and digits.
  static ValueId multiply_by(const BlockCodes& codes, GraphBuilder& b, const Node& product) {
    const FixedShape& shape = codes.codes.shape();
    const TensorType result = b.type(product.output());
    b.set_label("");
    const ValueId weights = b.map(
        {shape[1], shape[0]}, [&](const Coordinates& at) { return codes.weight(b, at[1], at[0]); });
    ValueId rows = in_type(b, product.inputs[0], ElementType::Float32);
    // The old weights may have had leading axes of 1, which the result has too.
    Shape row_shape = result.shape;
    row_shape.back() = shape[1];
    rows = b.reshape(rows, row_shape);
    b.set_origin(product.origin);
    const ValueId sums = b.add(MatMul{FactorRounding::Int8Blocks}, {rows, weights},
                               {ElementType::Float32, result.shape});
    return in_type(b, sums, result.element);
  }

  static ValueId gather_from(const BlockCodes& codes, Rewriter& r, const Node& gather) {
    const TensorType result = r.b.type(gather.output());
    const ValueId table = r.b.map(codes.codes.type().shape, [&](const Coordinates& at) {
      return codes.weight(r.b, at[0], at[1]);
    });
    const ValueId rows = r.materialize(result.shape, r.b.read(table, r.formula(gather).operands()));
    return in_type(r.b, rows, result.element);
  }

  const PrecisionOptions& options_;
  BitRule bits_for_;
  /// The key is the width of the codes, and the bits of the first weight.
  std::multimap<std::pair<int, int64_t>, Encoded> encoded_;
  std::set<std::string> noted_;
};

std::string in_millions(int64_t count) {
  return fmt::format("{:.3g} million", static_cast<double>(count) / 1e6);
}

}  // namespace

std::string WeightReport::summary() const {
  std::string text = "int4: the model has no constant matrix to quantise";
  if (in_4_bits + in_8_bits > 0) {
    const LayerCost& worst = *std::ranges::max_element(costs, {}, &LayerCost::error);
    text = fmt::format("int4: {} weights have 4 bits", in_millions(in_4_bits));
    if (in_8_bits > 0) text += fmt::format(", and {} of embeddings have 8", in_millions(in_8_bits));
    text += fmt::format("\n  Their relative error is at most {:.1f}%, in {}.", 100 * worst.error,
                        quote(worst.node));
  }
  std::map<std::string, std::vector<std::string>> kept;
  for (const LayerCost& cost : costs)
    if (!cost.kept_because.empty()) kept[cost.kept_because].push_back(cost.node);
  for (const auto& [reason, nodes] : kept)
    text += fmt::format("\n  Left as it is, since {}: {}{}.", reason, quote(nodes.front()),
                        nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : "");
  return text;
}

WeightReport quantize_weights(Graph& graph, const PrecisionOptions& options) {
  WeightQuantizer quantizer(options, bits_for_int4(graph));
  quantizer.rewrite(graph);
  return std::move(quantizer.report);
}

void quantize_tables(Graph& graph, const PrecisionOptions& options) {
  constexpr int64_t kFewestWeightsInLargeTable = 1 << 18;
  WeightQuantizer(options, [](const WeightSite& site) {
    return site.is_table && site.size() >= kFewestWeightsInLargeTable ? 8 : 0;
  }).rewrite(graph);
}

}  // namespace onnxc
