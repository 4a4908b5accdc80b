#pragma once

#include <functional>
#include <initializer_list>
#include <set>
#include <unordered_set>

#include "frontend/index_checks.h"
#include "frontend/known_values.h"
#include "frontend/messages.h"
#include "frontend/model.h"
#include "ir/graph_builder.h"

namespace onnxc {

/// The element types that an operand may have.
enum class Types { Any, Number, Float, Integer, Bool };

using Integers = std::vector<int64_t>;

/// Sequences and optionals exist only at compile time. An optional that holds something is that
/// thing.
using Sequence = std::vector<ValueId>;
struct EmptyOptional {};
using OnnxValue = std::variant<ValueId, Sequence, EmptyOptional>;

/// One entry for each input of a node, empty if that is omitted.
using Operands = std::vector<std::optional<OnnxValue>>;

/// Where in the model a node stands.
struct NodeSite {
  int64_t opset = 0;  ///< Of the node's domain.
  std::string path;   ///< The nodes that it lies in: "outer/inner/".
  std::span<const Guard> guards;
  const std::unordered_set<std::string_view>& used_values;
  /// Adds a subgraph of the node to the graph, and returns its outputs.
  std::function<std::vector<OnnxValue>(const OnnxGraph&, const Operands&, std::optional<Guard>)>
      inline_subgraph;
};

/// One ONNX node, as its operator sees it. Whatever is asked for is checked, and counts as read.
///
/// Operators throw UserError for what is malformed and Unsupported for what onnxc lacks. They state
/// only the cause: the importer adds the node, its operands' types and the remedy.
class OpContext {
 public:
  OpContext(GraphBuilder& builder, KnownValues& known, IndexChecks& checks, const OnnxNode& node,
            Operands operands, NodeSite site);

  GraphBuilder& b;

  int64_t opset() const { return site_.opset; }
  int input_count() const { return static_cast<int>(operands_.size()); }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool is_output_used(int position) const;

  bool has_input(int position) const;
  /// A tensor, a sequence or an optional.
  OnnxValue any_input(int position);
  Sequence sequence(int position);
  ValueId input(int position, Types types = Types::Any);
  /// An input that has the element type of `other`.
  ValueId input_like(int position, ValueId other);
  /// The same, for an input of one element, which is given rank 0.
  ValueId scalar_like(int position, ValueId other);
  /// An input of shape [N, C, ...].
  ValueId image(int position, Types types);
  /// At least one, all of one element type.
  std::vector<ValueId> all_inputs(Types types);
  void ignore_input(int position) { read_inputs_.insert(position); }

  /// The contents of a value, unless they depend on the data in the model's inputs. Throws
  /// Unsupported if they cost too much.
  std::optional<Tensor> if_known(ValueId value);
  /// The contents of an input that must be known at compile time.
  Tensor known_input(int position, Types types);
  /// The same, for a list of integers.
  Integers known_integers(int position);
  /// The same, for a single element.
  Scalar known_scalar(int position, Types types);

  /// Makes a run fail, with this node's name, if an index in the operand breaks the rule.
  void check_indices(ValueId indices, IndexRule rule);
  /// Promises that a result lies within `bounds`, which spares its users their checks.
  void note_bounds(ValueId result, Interval bounds) { checks_.bounds().note(result, bounds); }

  /// Adds a copy of `graph` that works on `arguments`, and returns its outputs. It always runs, but
  /// where its `guard` does not hold, its indices may be out of range.
  std::vector<OnnxValue> inline_subgraph(const OnnxGraph& graph,
                                         const std::vector<OnnxValue>& arguments,
                                         std::optional<Guard> guard = {}) const;

  /// `T` is one of the kinds of Attribute.
  template <typename T>
  std::optional<T> optional_attribute(std::string_view name);
  template <typename T>
  T attribute(std::string_view name) {
    std::optional<T> value = optional_attribute<T>(name);
    require(value.has_value(), "the attribute {} is missing", quote(name));
    return *std::move(value);
  }
  int64_t integer(std::string_view name, int64_t otherwise);
  float floating(std::string_view name, float otherwise);
  bool flag(std::string_view name, bool otherwise = false);
  /// A string attribute that is one of `choices`; the first is its default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices);
  /// A list that is the attribute `name` in old opsets, and an input from opset `moved_in` on.
  std::optional<Integers> attribute_or_input(std::string_view name, int position, int moved_in);
  /// For an attribute that has no bearing on the result.
  void ignore_attribute(std::string_view name) { find_attribute(name); }

  /// Throws Unsupported if the operator left an attribute or an input unread.
  void require_all_read() const;

 private:
  const Attribute* find_attribute(std::string_view name);
  std::string describe_input(int position) const;

  KnownValues& known_;
  IndexChecks& checks_;
  const OnnxNode& node_;
  Operands operands_;
  NodeSite site_;

  std::set<int> read_inputs_;
  std::set<std::string_view> read_attributes_;
};

}  // namespace onnxc
