#pragma once

#include <initializer_list>
#include <set>
#include <unordered_set>

#include "frontend/known_values.h"
#include "frontend/messages.h"
#include "frontend/model.h"
#include "ir/graph_builder.h"

namespace onnxc {

/// The element types that an operand may have.
enum class Types { Any, Number, Float, Integer, Bool };

using Integers = std::vector<int64_t>;

/// One ONNX node, as its operator sees it. Whatever is asked for is checked, and counts as read.
///
/// Operators throw UserError for what is malformed and Unsupported for what onnxc lacks. They state
/// only the cause: the importer adds the node, its operands' types and the remedy.
class OpContext {
 public:
  /// `operands` has one entry for each input of `node`, empty if that is omitted.
  OpContext(GraphBuilder& builder, KnownValues& known, const OnnxNode& node, int64_t opset,
            std::vector<std::optional<ValueId>> operands,
            const std::unordered_set<std::string_view>& used_values);

  GraphBuilder& b;

  int64_t opset() const { return opset_; }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool is_output_used(int position) const;

  bool has_input(int position) const;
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

  /// The contents of an input that must be known at compile time.
  Tensor known_input(int position, Types types);
  /// The same, for a list of integers.
  Integers known_integers(int position);
  /// The same, for a single element.
  Scalar known_scalar(int position, Types types);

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
  float real(std::string_view name, float otherwise);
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
  const OnnxNode& node_;
  int64_t opset_;
  std::vector<std::optional<ValueId>> operands_;
  const std::unordered_set<std::string_view>& used_values_;
  std::set<int> read_inputs_;
  std::set<std::string_view> read_attributes_;
};

}  // namespace onnxc
