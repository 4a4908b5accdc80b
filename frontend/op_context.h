#pragma once

#include <functional>
#include <initializer_list>
#include <set>
#include <unordered_set>

#include "frontend/branch_guesses.h"
#include "frontend/index_checks.h"
#include "frontend/known_values.h"
#include "frontend/messages.h"
#include "frontend/model.h"
#include "frontend/op_builder.h"
#include "frontend/region.h"

namespace onnxc {

/// Types names the element types that an operator accepts for an operand.
enum class Types { Any, Number, Float, Integer, Bool };

using Integers = std::vector<int64_t>;

/// A NodeSite describes where a node stands in the model.
struct NodeSite {
  int64_t opset = 0;  ///< This is the version of the node's own domain.
  std::string path;   ///< The path names the enclosing nodes, as in "outer/inner/".
  BranchGuesses& guesses;
  const std::unordered_set<std::string_view>& used_values;
  /// Adds a subgraph of the node to a region, and returns its outputs.
  std::function<OnnxValues(const OnnxGraph&, const Operands&, Region&)> inline_subgraph;
};

/// An operator reads its ONNX node through an OpContext. Each accessor checks what it returns and
/// marks it as read.
///
/// Operators throw UserError for what is malformed and Unsupported for what onnxc lacks. They state
/// only the cause: the importer adds the node, its operands' types and the remedy.
class OpContext {
 public:
  OpContext(Region& region, const OnnxNode& node, Operands operands, NodeSite site);

  OpBuilder& b;

  int64_t opset() const { return site_.opset; }
  int input_count() const { return static_cast<int>(operands_.size()); }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool is_output_used(int position) const;

  bool has_input(int position) const;
  /// Returns an input that may be a tensor, a sequence or an optional.
  OnnxValue any_input(int position);
  Sequence sequence(int position);
  ValueId input(int position, Types types = Types::Any);
  /// Returns an input that must have the element type of `other`.
  ValueId input_like(int position, ValueId other);
  /// Returns an input of one element, with the element type of `other`, reshaped to rank 0.
  ValueId scalar_like(int position, ValueId other);
  /// Returns an input that must have the shape [N, C, ...].
  ValueId image(int position, Types types);
  /// Returns all inputs. There must be at least one, and all must have the same element type.
  std::vector<ValueId> all_inputs(Types types);
  /// Makes the accessors give `value` from now on, so that one operator can be built on another.
  void replace_input(int position, ValueId value) { operands_.at(position) = value; }
  void ignore_input(int position) { read_inputs_.insert(position); }

  /// Returns the contents of a value, unless they differ from run to run. Throws
  /// Unsupported if they cost too much to compute.
  std::optional<Tensor> if_known(ValueId value);
  /// Returns the contents of an input that must be known at compile time.
  Tensor known_input(int position, Types types);
  /// Returns an input that must be a list of integers known at compile time.
  Integers known_integers(int position);
  /// Returns an input that must be a single element known at compile time.
  Scalar known_scalar(int position, Types types);

  // The next four functions read operands that decide a shape. They may be constants, or be
  // computed from sizes or from data.

  /// Returns a formula for each number of a short list. `b.size_of` turns any formula of them into
  /// an extent, and a Map can use them as they are.
  std::vector<Expr> entries(int position, Types types = Types::Integer);
  /// Returns a formula for an input of one element.
  Expr entry(int position, Types types = Types::Integer);
  /// Returns a list of integers as extents, none of which is negative.
  Shape extents(int position);
  /// Reads the entries of a list that is the attribute `name` before opset `moved_in`.
  std::optional<std::vector<Expr>> attribute_or_entries(std::string_view name, int position,
                                                        int moved_in);

  /// Makes a run fail, with this node's name, if an index in the operand breaks the rule.
  void check_indices(ValueId indices, IndexRule rule);
  /// Promises that a result lies within `bounds`, so that its readers need no index checks.
  void note_bounds(ValueId result, const Range& bounds) { checks_.bounds().note(result, bounds); }

  // The next functions serve the operators that have subgraphs.

  Region& region() const { return region_; }
  BranchGuesses& guesses() const { return site_.guesses; }
  /// Returns the node's name, after those of the nodes around it.
  std::string full_name() const { return site_.path + node_.name; }
  /// Returns a name for a size that this node defines.
  std::string size_name(std::string_view role) const;
  /// Adds a copy of `graph` that works on `arguments`, and returns its outputs. Both belong to
  /// `into`, which is by default the node's own region.
  OnnxValues inline_subgraph(const OnnxGraph& graph, const OnnxValues& arguments,
                             Region* into = nullptr) const;

  /// Reads an attribute. `T` is one of the alternatives of Attribute.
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
  /// Reads a string attribute that must be one of `choices`. The first choice is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices);
  /// Reads a list that is the attribute `name` in old opsets, and an input from opset `moved_in`
  /// on.
  std::optional<Integers> attribute_or_input(std::string_view name, int position, int moved_in);
  /// Marks as read an attribute that does not affect the result.
  void ignore_attribute(std::string_view name) { find_attribute(name); }

  /// States the narrow type of the operator's results, or with null that it has given them theirs.
  /// Without this, each result has the type of the first operand that has the same carrier.
  void set_narrow_result(const NarrowType* type) { narrow_result_ = type; }
  void pass_on_narrow_type(const OnnxValues& results);

  /// Throws Unsupported if the operator left an attribute or an input unread.
  void require_all_read() const;

 private:
  const Attribute* find_attribute(std::string_view name);
  std::vector<Expr> elements_of(int position);
  std::string describe_input(int position) const;

  Region& region_;
  KnownValues& known_;
  IndexChecks& checks_;
  const OnnxNode& node_;
  Operands operands_;
  NodeSite site_;

  std::optional<const NarrowType*> narrow_result_;
  std::set<int> read_inputs_;
  std::set<std::string_view> read_attributes_;
};

}  // namespace onnxc
