#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/expr.h"
#include "ir/tensor.h"
#include "ir/type.h"

namespace onnxc {

enum class ValueId : int {};

/// A tensor of a graph: an input, a constant, or the result of one node.
struct Value {
  TensorType type;
  Layout layout;
  std::optional<Tensor> constant;
  /// Whether the model has it in Float16, so that it may be stored so again after `widen_halves`.
  bool was_half = false;

  int64_t stored_bytes() const { return stored_type(type, layout).bytes(); }
  bool has_padding() const { return stored_bytes() != type.bytes(); }
};

/// One spatial axis of a sliding window. Output `o` reads, with tap `t`, the input at
/// `o * stride + t * dilation - padding`. Taps that fall outside the input are left out, so the
/// padding at the far end is implied by the output's extent.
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

/// The number of taps along each axis.
Shape taps_of(const Window& window);

/// How a reduction joins its terms, in any order.
enum class Combiner { Sum, Product, Min, Max };

/// What a reduction of no terms gives.
Scalar identity_of(Combiner combiner, ElementType type);
Op op_of(Combiner combiner);

/// `output[i...] = body`, where `body` reads the inputs by Element and `i...` are the
/// `axis_symbols` of the output's shape. Elementwise operators, data movement and gathers.
struct Map {
  Expr body;
  bool operator==(const Map&) const = default;
};

/// Like Map, but combines `body` over further axes, whose symbols follow the output's.
struct Reduce {
  Combiner combiner = Combiner::Sum;
  Shape extents;
  Expr body;
  bool operator==(const Reduce&) const = default;
};

/// Combines each window of each channel: [N, C, spatial...] to [N, C, spatial'...]. The
/// result may be of the image's `accumulator_type`.
struct Pool {
  Combiner combiner = Combiner::Max;
  Window window;
  bool operator==(const Pool&) const = default;
};

// Each factor of the next two has the result's type, or is narrower, with that as its
// `accumulator_type`. Sums of narrow integers are exact. Short runs of Float16 products may be
// summed in Float16.

/// Image [N, C, spatial...] and weights [K, C / groups, taps...] to [N, K, spatial'...]. A bias is
/// a Map of its own.
struct Conv {
  Window window;
  int64_t groups = 1;
  /// Whether each output must be the plain sum of its own products, which rules out Winograd's
  /// method. See passes/keep_convs_direct.h.
  bool must_be_direct = false;
  bool operator==(const Conv&) const = default;
};

/// [batch..., M, K] times [batch..., K, N] to [batch..., M, N]. The batch axes broadcast.
struct MatMul {
  bool operator==(const MatMul&) const = default;
};

/// The same elements in the same row-major order, under the output's shape.
struct Reshape {
  bool operator==(const Reshape&) const = default;
};

struct Concat {
  int axis = 0;
  bool operator==(const Concat&) const = default;
};

// The next three work on lines: their tensors are [outer, length, inner], and each pair of an outer
// and an inner coordinate is a problem of its own.
constexpr int kLineAxis = 1;

/// Each element combined with all before it in its line.
struct Scan {
  Combiner combiner = Combiner::Sum;
  bool operator==(const Scan&) const = default;
};

/// The Int64 places of a line's first elements in sorted order, as many as the output's lines hold.
/// Equal elements keep their order, and NaN is greater than all else.
struct Sort {
  bool descending = false;
  bool operator==(const Sort&) const = default;
};

/// Data, Int64 places and updates to the data with the updates applied, in their order: each is
/// combined with the element at its place, or without a combiner replaces it. One whose place is
/// outside the line is dropped. The places have the updates' shape, or an inner extent of 1.
struct Scatter {
  std::optional<Combiner> combiner;
  bool operator==(const Scatter&) const = default;
};

/// Steps a state, which is a few vectors called slots, along sequences. The inputs are
///
///     the first state   [groups, sequences, slots, units]
///     the matrices      [groups, products, units, units], to be multiplied by a slot on the right
///
/// and then what the stages read. The output is every state, from the first on:
/// [groups, sequences, 1 + steps, slots, units]. It is never Float16.
struct Recurrence {
  /// A part of a step. The stages take the matrices, and give the slots, in order.
  struct Phase {
    int source = 0;    ///< The slot that its matrices multiply.
    int products = 0;  ///< How many matrices it takes.
    /// One unit of each slot that it gives, in StepSymbols. It knows only its own products.
    std::vector<Expr> results;
    bool operator==(const Phase&) const = default;
  };
  std::vector<Phase> phases;
  bool operator==(const Recurrence&) const = default;
};

/// What the expressions of a Recurrence are written in. The ids count up in this order.
struct StepSymbols {
  StepSymbols(const TensorType& output, int64_t product_count);

  Expr group = 0;
  Expr sequence = 0;
  Expr step = 0;
  Expr unit = 0;
  /// As an earlier stage of this step gave them, or else as the step found them.
  std::vector<Expr> slots;
  std::vector<Expr> products;

  std::vector<Expr> all() const;
};

using Primitive =
    std::variant<Map, Reduce, Pool, Conv, MatMul, Reshape, Concat, Scan, Sort, Scatter, Recurrence>;

/// Where a node came from. It carries no meaning: it names tasks and speaks to the user.
struct Origin {
  /// Its part in a task's name, such as "conv2d" or "relu". Empty for a bias or a copy.
  std::string label;
  std::vector<std::string> onnx_nodes;
};

struct Node {
  Primitive primitive;
  std::vector<ValueId> inputs;
  /// Results keep their order. Only a primitive that says so has more than one.
  std::vector<ValueId> outputs;
  Origin origin;

  /// The result of a node that has exactly one.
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
  /// Whether the node only gives bytes another name, once views have been made.
  bool is_view() const { return is<Reshape>() || is<Concat>(); }
  /// Whether its elements cannot be computed one by one. Such a node is a task by itself, and its
  /// tensors are row-major.
  bool is_irregular() const {
    return is<Scan>() || is<Sort>() || is<Scatter>() || is<Recurrence>();
  }
  /// The expression of a Map or Reduce, else null.
  const Expr* body() const;
};

/// An input or output of a graph, under the model's name for it.
struct Port {
  std::string name;
  ValueId value{};
};

/// A rule on the indices in a tensor, which only a run can judge. No kernel traps: one that meets a
/// bad index reads zero or writes nothing, and the run is failed afterwards, by these findings.
struct IndexCheck {
  /// For the user: `node "embed" (Gather) takes indices from -100 to 99`.
  std::string rule;
  /// A list of Int64, each of which is an index that breaks the rule, or else kNoFinding.
  ValueId findings{};
};

constexpr int64_t kNoFinding = INT64_MIN;
/// A check's findings are a multiple of this many, so that those of all checks can lie end to end
/// and still be aligned for any target.
constexpr int64_t kFindingsMultiple = 8;

/// A vector with one entry for each value of a graph.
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
  struct Entry {  // Keeps PerValue<bool> clear of std::vector<bool>.
    T value;
  };
  std::vector<Entry> entries_;
};

/// A computation on tensors of static shape. Every node comes after the nodes that it reads.
struct Graph {
  PerValue<Value> values;
  std::vector<Node> nodes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// A run fails with the first of these that has a finding.
  std::vector<IndexCheck> checks;

  const TensorType& type(ValueId id) const { return values[id].type; }
  const Shape& shape(ValueId id) const { return values[id].type.shape; }
  std::vector<ValueId> value_ids() const;

  /// What is read after a run: the outputs, then the checks' findings.
  std::vector<ValueId> results() const;
  void replace_results(const std::function<ValueId(ValueId)>& replacement);
};

/// Who makes and who reads each value. Valid until the graph's nodes change.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  /// Null for inputs and constants.
  const Node* producer(ValueId id) const { return producers_[id]; }
  /// In graph order, each node once.
  const std::vector<const Node*>& readers(ValueId id) const { return readers_[id]; }
  /// Whether it is among the graph's results.
  bool is_output(ValueId id) const { return is_output_[id]; }
  /// The one reader of a value that nothing else sees, the graph's caller included; else null.
  const Node* sole_reader(ValueId id) const;

 private:
  PerValue<const Node*> producers_;
  PerValue<std::vector<const Node*>> readers_;
  PerValue<bool> is_output_;
};

/// Whether `node` is a Conv with one filter for each channel, which reads no other channel.
bool is_depthwise(const Graph& graph, const Node& node);

/// Whether `node` is a floating-point Conv that Winograd's method could speed up: it has constant
/// weights, one group, two undilated axes, and on one of them three taps that are a stride apart.
bool suits_winograd(const Graph& graph, const Node& node);

/// Every place where the body of a Map or Reduce reads `value`.
std::vector<Coordinates> reads_of(const Node& node, ValueId value);

/// Whether `node` is a Map of `value`'s shape that reads it only at its own coordinates.
bool reads_pointwise(const Graph& graph, const Node& node, ValueId value);

}  // namespace onnxc
