#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <array>
#include <memory>
#include "ir/expr.h"
#include "ir/tensor.h"
#include "ir/type.h"

namespace onnxc {

enum class ValueId : int {};

/// A Value is a tensor of a graph: an input, a constant, or an output of one node.
struct Value {
  TensorType type;
  Layout layout;
  std::optional<Tensor> constant;
  /// The model has this value in Float16, so it may be stored that way again after `widen_halves`.
  bool was_half = false;
  /// This constant holds weights in a compact form that kernels decode, so it is never folded.
  bool is_packed = false;

  Extent stored_bytes() const { return stored_type(type, layout).bytes(); }
  bool has_padding() const { return stored_bytes() != type.bytes(); }
};

/// A WindowAxis is one spatial axis of a sliding window. With tap `t`, output `o` reads the input
/// at `o * stride + t * dilation - padding`. Taps that fall outside the input are left out, so the
/// output's extent implies the padding at the far end.
struct WindowAxis {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;

  template <typename Index>
  Index input_at(const Index& output, const Index& tap) const {
    return output * stride + tap * dilation - padding;
  }
  bool operator==(const WindowAxis&) const = default;
};
using Window = std::vector<WindowAxis>;

/// Returns the number of taps along each axis.
FixedShape taps_of(const Window& window);

/// A reduction joins its elements with a Combiner, in any order.
enum class Combiner { Sum, Product, Min, Max };

/// Returns the result of a reduction over no elements.
Scalar identity_of(Combiner combiner, ElementType type);
Op op_of(Combiner combiner);

/// A Map computes `output[i...] = body`, where `body` reads the inputs by Element and `i...` are
/// the `axis_symbols` of the output's shape. It covers elementwise operators, data movement and
/// gathers.
struct Map {
  Expr body;
  bool operator==(const Map&) const = default;
};

/// A Reduce is a Map that also combines `body` over further axes. Their symbols follow the
/// output's.
struct Reduce {
  Combiner combiner = Combiner::Sum;
  Shape extents;
  Expr body;
  bool operator==(const Reduce&) const = default;
};

/// A Pool combines each window of each channel, from [N, C, spatial...] to [N, C, spatial'...]. The
/// result may have the image's `accumulator_type`.
struct Pool {
  Combiner combiner = Combiner::Max;
  Window window;
  bool operator==(const Pool&) const = default;
};

// Each factor of a Conv or MatMul has the result's type, or a narrower type whose
// `accumulator_type` is the result's. Sums of narrow integers are exact, and Int16 holds bytes less
// a zero point. Short partial sums of Float16 products may be accumulated in Float16.

/// The type to which a kernel may round the Float32 factors of a Conv or MatMul, if it multiplies
/// faster that way. Tf32 and Float16 have 11 significant bits. Int8Blocks lets a pass round the
/// left factor of weights in blocks to bytes, and never reaches a task. A factor beyond the range
/// of Float16 must still give the right sum. The evaluator never rounds.
enum class FactorRounding { None, Tf32, Float16, Int8Blocks };

/// ShortSums records what a pass has proven of the constant Int8 weights of a Conv or MatMul: that
/// a kernel may add some of their products in Int16, whatever the other factor's bytes are. It
/// changes no result. ir/weight_limits.h says which products those are.
struct ShortSums {
  /// Each sum in Int16 has this many products. If this is 0, nothing has been proven.
  int products = 0;
  /// The parts of weights that are too large for that take at most this many steps of their own.
  int64_t excess_steps = 0;
  bool operator==(const ShortSums&) const = default;
};

/// A Conv takes an image [N, C, spatial...] and weights [K, C / groups, taps...], and gives [N, K,
/// spatial'...]. A bias is a separate Map.
struct Conv {
  Window window;
  int64_t groups = 1;
  /// If this is set, each output must be the plain sum of its own products, which rules out
  /// Winograd's method. See keep_convs_direct.h. Integers need it if their zero point varies.
  bool must_be_direct = false;
  FactorRounding rounding = FactorRounding::None;
  ShortSums short_sums = {};
  bool may_skip_zeros = false;  ///< See mark_sparse_products.h.
  bool operator==(const Conv&) const = default;
};

/// A MatMul multiplies [batch..., M, K] by [batch..., K, N], and broadcasts the batch axes.
struct MatMul {
  FactorRounding rounding = FactorRounding::None;
  ShortSums short_sums = {};
  bool may_skip_zeros = false;  ///< See mark_sparse_products.h.
  bool operator==(const MatMul&) const = default;
};

/// A Reshape gives the same elements in the same row-major order, under the output's shape.
struct Reshape {
  bool operator==(const Reshape&) const = default;
};

struct Concat {
  int axis = 0;
  bool operator==(const Concat&) const = default;
};

/// A SliceView gives as many elements along `axis` as its output has, from `start` on. Only
/// `make_views` adds one, where those lie together in memory. Any other slice is a Map.
struct SliceView {
  int axis = 0;
  int64_t start = 0;
  bool operator==(const SliceView&) const = default;
};

// Scan, Sort and Scatter work on lines. Their tensors are [outer, length, inner], and each pair of
// an outer and an inner coordinate picks one independent line.
constexpr int kLineAxis = 1;

/// A Scan combines each element with all those before it in its line.
struct Scan {
  Combiner combiner = Combiner::Sum;
  bool operator==(const Scan&) const = default;
};

/// A Sort sorts each line and keeps as many leading elements as the outputs' lines hold. Its two
/// outputs are those elements' Int64 indices in the input line, and their values. The sort is
/// stable, and NaN is greater than everything else.
struct Sort {
  bool descending = false;
  bool operator==(const Sort&) const = default;
};

/// A Scatter takes data, Int64 indices and updates, and applies the updates to the data in order.
/// Each update is combined with the element at its index, or replaces it if there is no combiner.
/// An update whose index is outside the line is dropped. The indices have the updates' shape, or an
/// inner extent of 1. The data has the result's shape, or one element that stands for all.
struct Scatter {
  std::optional<Combiner> combiner;
  /// No two updates of a line have the same index, so they can be applied in any order.
  bool has_distinct_indices = false;
  /// The result takes the place of the data in memory. `scatter_in_place` says when.
  bool is_in_place = false;
  bool operator==(const Scatter&) const = default;
};

/// A Compact takes a list of Bools, and gives the Int64 indices of the true ones in ascending
/// order. It gives as many as its output holds, and 0 for any that are missing.
struct Compact {
  bool operator==(const Compact&) const = default;
};

/// A Suppress is greedy non-maximum suppression. Its inputs are all Float32:
///
///     the boxes         [images, boxes, 4], each as its lowest corner and then its highest
///     the scores        [images, classes, boxes]
///     the most overlap  a scalar
///     the least score   a scalar that a score must exceed; without it all boxes take part
///
/// Each class of each image goes through its boxes in the order of a descending Sort of their
/// scores. It keeps a box unless its intersection over union with a kept one exceeds the most
/// overlap. The output is Int64 [images, classes, limit]: the first kept boxes, and then -1.
struct Suppress {
  bool operator==(const Suppress&) const = default;
};

/// A Recurrence steps a state along sequences. The state is a few vectors, called slots. The inputs
/// are
///
///     the first state   [groups, sequences, slots, units]
///     the matrices      [groups, products, units, units], to be multiplied by a slot on the right
///
/// followed by the tensors that the phases read. The output holds every state from the first on, as
/// [groups, sequences, 1 + steps, slots, units]. It is never Float16.
struct Recurrence {
  /// A step runs as one or more phases. They use the matrices, and compute the slots, in order.
  struct Phase {
    int source = 0;    ///< The phase's matrices multiply this slot.
    int products = 0;  ///< The phase uses this many matrices.
    /// Each expression gives one unit of a slot, in StepSymbols. It can use only this phase's
    /// products.
    std::vector<Expr> results;
    bool operator==(const Phase&) const = default;
  };
  std::vector<Phase> phases;
  bool operator==(const Recurrence&) const = default;
};

/// The expressions of a Recurrence are written in these symbols. Their ids ascend in this order.
struct StepSymbols {
  StepSymbols(const TensorType& output, int64_t product_count);

  Expr group = 0;
  Expr sequence = 0;
  Expr step = 0;
  Expr unit = 0;
  /// A slot has the value that an earlier phase of this step gave it, or else the previous step's.
  std::vector<Expr> slots;
  std::vector<Expr> products;

  std::vector<Expr> all() const;
};

// Quantize and Dequantize convert between Float32 values and the integers that stand for them. The
// inputs are the tensor, then a Float32 scale, then an integer zero point. A parameter that is left
// out is 1 or 0. The parameters broadcast over the tensor, except that each of their entries along
// `axis` serves `block` consecutive elements. `lower_quantization` turns both into Maps, so no task
// holds one.

/// Quantize computes `round(x / scale) + zero_point`, with ties to even, and saturates to the zero
/// point's type. The zero point is required.
struct Quantize {
  int axis = 0;
  int64_t block = 1;
  bool operator==(const Quantize&) const = default;
};

/// Dequantize computes `(q - zero_point) * scale`. Without a scale, the result is the Int32
/// difference.
struct Dequantize {
  int axis = 0;
  int64_t block = 1;
  bool operator==(const Dequantize&) const = default;
};

struct Graph;
using SharedGraph = std::shared_ptr<const Graph>;

// ReadSize, If and While are control nodes. They have no kernels of their own: the plan runs them.
// Each may define size symbols, which only the nodes after it can use.

/// A ReadSize gives the symbol `size` the value of an Int64 or Bool scalar. A run fails if that
/// lies outside the symbol's bounds. Nothing reads the node's output.
struct ReadSize {
  Extent size;
  bool operator==(const ReadSize&) const = default;
};

/// An If runs its first branch where the condition is not 0, and else its second. The inputs and
/// outputs of each branch are those of the node. Only the branch that runs must be valid: the
/// other's requirements and checks do not count.
struct If {
  Extent condition;
  std::array<SharedGraph, 2> branches;
  /// These symbols stand in the outputs' shapes where the branches' extents differ.
  std::vector<Extent> sizes;
  bool operator==(const If&) const = default;
};

/// A While runs its body `most_trips` times, or until the body says to stop. The body takes the
/// node's inputs, of which the first `carried` come from the previous trip. It gives a Bool scalar
/// that tells whether to go on, then the carried values, then one row of each scan output. The node
/// gives the carried values, then each scan output's rows stacked along a new first axis.
struct While {
  Extent most_trips;
  /// This symbol counts the trips that have ended, both within the body and after the loop.
  Extent trip;
  size_t carried = 0;
  SharedGraph body;
  /// These symbols stand for the extents that only the body knows. Those of a carried value are in
  /// the body's input and the node's output, and follow the value. Those of a row are in the node's
  /// output, and are 0 after no trip.
  std::vector<Extent> sizes;
  bool operator==(const While&) const = default;
};

using Primitive =
    std::variant<Map, Reduce, Pool, Conv, MatMul, Reshape, Concat, SliceView, Scan, Sort, Scatter,
                 Compact, Suppress, Recurrence, Quantize, Dequantize, ReadSize, If, While>;

/// An Origin records which ONNX node a node came from. It is used only for task names and messages.
struct Origin {
  /// The label, such as "conv2d" or "relu", goes into the task's name. A bias or a copy has none.
  std::string label;
  std::vector<std::string> onnx_nodes;
};

struct Node {
  Primitive primitive;
  std::vector<ValueId> inputs;
  /// A node has one output, unless its primitive says otherwise. All of them have the same shape,
  /// except those of a control node.
  std::vector<ValueId> outputs;
  Origin origin;

  /// Returns the output of a node that has exactly one.
  ValueId output() const {
    check(outputs.size() == 1, "the node has one output");
    return outputs.front();
  }

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&primitive);
  }
  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(primitive);
  }
  /// Returns whether the node only aliases memory and needs no kernel, once `make_views` has run.
  bool is_view() const { return is<Reshape>() || is<Concat>() || is<SliceView>(); }
  /// Returns whether the node's elements cannot be computed independently. Such a node is a task by
  /// itself, and its tensors are row-major.
  bool is_irregular() const {
    return is<Scan>() || is<Sort>() || is<Scatter>() || is<Compact>() || is<Suppress>() ||
           is<Recurrence>() || is_control();
  }
  bool is_control() const { return is<ReadSize>() || is<If>() || is<While>(); }
  bool is_in_place() const { return is<Scatter>() && as<Scatter>()->is_in_place; }
  bool is_quantization() const { return is<Quantize>() || is<Dequantize>(); }
  /// Returns whether the node is a Map that only copies elements, as a transpose or a slice does.
  bool is_move() const { return is<Map>() && body()->as<Element>() != nullptr; }
  /// Returns the expression of a Map or Reduce, and null for any other node.
  const Expr* body() const;
};

/// A Port is an input or output of a graph, with the name that the model gives it.
struct Port {
  std::string name;
  ValueId value{};
  /// The model labels the axes of an input with these names. An axis may have none, and so may all.
  std::vector<std::string> labels = {};
};

/// A message shows each extent with its value in the run.
using MessagePart = std::variant<std::string, Extent>;

/// A Requirement is a condition on sizes, without which the graph's nodes mean nothing. A run is
/// refused with the message as soon as the condition is known to be 0, before any node that uses
/// its symbols. The message has only symbols that are known by then.
struct Requirement {
  Extent condition;
  std::vector<MessagePart> message;
};

/// A State pairs an input with the output that the next run takes in its place.
struct State {
  size_t input = 0;
  size_t output = 0;
  /// Both tensors have this axis of the model's moved to the front.
  int outer_axis = 0;
  /// The input has this shape in the first run. Its symbols are those of inputs that are no states.
  Shape first_shape;
};

/// An IndexCheck is a rule on a tensor of indices that can be checked only at run time. No kernel
/// traps on a bad index: it reads zero or writes nothing. The runtime then fails the run, based on
/// the check's findings.
struct IndexCheck {
  /// The user sees this text, such as `node "embed" (Gather) takes indices from -100 to 99`.
  std::string rule;
  /// Each element of this Int64 list is an index that breaks the rule, or else kNoFinding.
  ValueId findings{};
};

constexpr int64_t kNoFinding = INT64_MIN;
/// The number of a check's findings is a multiple of this, so that the findings of all checks can
/// lie end to end and still be aligned for any target.
constexpr int64_t kFindingsMultiple = 8;

/// PerValue is a vector with one entry for each value of a graph.
template <typename T>
class PerValue {
 public:
  PerValue() = default;
  explicit PerValue(size_t count, const T& initial = {}) : entries_(count, Entry{initial}) {}

  T& operator[](ValueId id) { return entries_.at(static_cast<size_t>(id)).value; }
  const T& operator[](ValueId id) const { return entries_.at(static_cast<size_t>(id)).value; }
  size_t size() const { return entries_.size(); }
  ValueId add(T value) {
    entries_.push_back({std::move(value)});
    return static_cast<ValueId>(entries_.size() - 1);
  }

 private:
  struct Entry {  // The wrapper avoids the std::vector<bool> specialisation.
    T value;
  };
  std::vector<Entry> entries_;
};

/// A Graph is a computation on tensors of known rank. Its nodes are in topological order.
///
/// A size symbol gets its value from an input's axis whose extent is just that symbol, from a
/// control node, or in a subgraph from the graph around it. Every other open axis of an input must
/// equal its formula. An open extent may be 0 in a run, and the requirements keep it from being
/// negative.
struct Graph {
  PerValue<Value> values;
  std::vector<Node> nodes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// A run fails with the first of these checks that has a finding.
  std::vector<IndexCheck> checks;
  std::vector<Requirement> requirements;
  std::vector<State> states;
  /// The graph and its subgraphs use only ids of size symbols below this.
  int size_count = 0;

  const TensorType& type(ValueId id) const { return values[id].type; }
  const Shape& shape(ValueId id) const { return values[id].type.shape; }
  std::vector<ValueId> value_ids() const;

  /// Returns the values that are read after a run: the outputs, then the checks' findings.
  std::vector<ValueId> results() const;
  void replace_results(const std::function<ValueId(ValueId)>& replacement);
};

/// Uses indexes the producer and the readers of each value. It is valid until the nodes change.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  /// Returns null for inputs and constants.
  const Node* producer(ValueId id) const { return producers_[id]; }
  /// Returns the nodes that read the value, in graph order and each once.
  const std::vector<const Node*>& readers(ValueId id) const { return readers_[id]; }
  /// Returns whether the value is one of the graph's `results()`.
  bool is_output(ValueId id) const { return is_output_[id]; }
  /// Returns the only reader of a value, or null if it has others or is a result of the graph.
  const Node* sole_reader(ValueId id) const;

 private:
  PerValue<const Node*> producers_;
  PerValue<std::vector<const Node*>> readers_;
  PerValue<bool> is_output_;
};

/// Returns the branches of an If or the body of a While. Other nodes have no subgraphs.
std::vector<SharedGraph> subgraphs_of(const Node& node);

/// Returns whether `node` is a decoder: a Map that computes weights from constants, of which some
/// are packed. It runs within the task of the MatMul that reads it.
bool is_decoder(const Graph& graph, const Node& node);

/// Returns how a Conv or MatMul may round its factors, and None for any other node.
FactorRounding rounding_of(const Node& node);
/// Returns what is proven of the weights of a Conv or MatMul, and no proof for any other node.
ShortSums short_sums_of(const Node& node);
/// Returns whether `node` is a Conv or MatMul that may leave out the zeros of its first factor.
bool may_skip_zeros(const Node& node);

/// Returns whether `node` is a Conv in which each channel has one filter that reads only it.
bool is_depthwise(const Graph& graph, const Node& node);

/// Returns whether Winograd's method could speed up `node`. It must be a Conv with constant
/// weights, one group and one or two axes, along one of which neighbouring windows overlap.
bool suits_winograd(const Graph& graph, const Node& node);

/// Returns the coordinates of every read of `value` in the body of a Map or Reduce.
std::vector<Coordinates> reads_of(const Node& node, ValueId value);

/// Returns whether `node` is a Map, Quantize or Dequantize that has the shape of `value` and reads
/// it only at the output's own coordinates.
bool reads_pointwise(const Graph& graph, const Node& node, ValueId value);

}  // namespace onnxc
