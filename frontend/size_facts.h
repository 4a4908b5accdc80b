#pragma once

// Each open axis of an input starts with a symbol of its own. Operators then show that some of them
// are equal, or have bounds. The model is imported again with those facts applied to its inputs,
// round after round, until nothing new is learned.

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "ir/graph_builder.h"

namespace onnxc {

/// An OpenAxis is an axis of an input whose extent neither the model nor a flag fixes.
struct OpenAxis {
  std::string input;
  size_t axis = 0;
  /// The label is empty if the model gives none, or one that says nothing, such as "?".
  std::string label;
  /// The symbol's id is the axis's position among the open ones.
  SizeSymbol symbol;
  bool user_chose_typical = false;
};

/// SizeFacts holds what is known about the inputs' sizes in one scope: the main graph, a branch or
/// a loop's body. A fact is *settled* if it was known when the round began, and otherwise *news*.
class SizeFacts {
 public:
  /// Makes the scope of the main graph. `axes` must outlive it.
  explicit SizeFacts(const std::vector<OpenAxis>& axes);

  /// Returns the axis that a symbol stands for, or null for a size that a run computes.
  const OpenAxis* axis_of(const SizeSymbol& symbol) const;
  /// Returns whether two extents have a symbol in common, or symbols of axes with one label.
  bool are_related(const Extent& a, const Extent& b) const;

  /// Applies the settled facts to a shape from outside the scope.
  Shape inside(Shape shape) const;
  Expr formula_inside(const Expr& formula) const;
  /// Restates a shape of a subgraph's scope in the symbols of the scope around it.
  Shape outside(Shape shape) const;
  /// Applies the news to an extent of this scope.
  Extent with_news(const Extent& extent) const;

  /// Learns from a condition that must hold in this scope, because `node` needs it.
  void learn(const Extent& condition, const std::string& node);
  /// Gives a remaining symbol another typical value.
  void set_typical(SizeSymbol symbol, int64_t typical);

  /// Returns whether this scope or one within it has news. If so, another round follows, and an
  /// error of this round may not come back.
  bool has_news() const;
  /// Starts the next round.
  void settle();

  /// Returns the scope of a subgraph, which lasts from round to round.
  SizeFacts& scope(const std::string& path);
  /// Adds to a subgraph the requirements that make its scope's settled facts true.
  void enforce(GraphBuilder& subgraph) const;

 private:
  void learn_equality(const Extent& a, const Extent& b, const std::string& node);
  void learn_from_labels(const Extent& condition, const std::string& node);
  void learn_bounds(const Extent& condition, SizeSymbol symbol, const std::string& node);
  /// Returns what `symbol` must be for `difference` to be 0, if that is a sum of other inputs'
  /// sizes.
  std::optional<Extent> solve(const Extent& difference, const SizeSymbol& symbol) const;
  void replace(const SizeSymbol& symbol, const Extent& value, const std::string& node);

  const std::vector<OpenAxis>& axes_;
  const SizeFacts* outer_ = nullptr;
  /// Both maps have an entry for each open axis, in terms of the symbols that remain.
  SizeValues settled_;
  SizeValues latest_;
  /// This lists, for each symbol's id, the other axes whose extents in `latest_` have used it.
  std::map<int, std::set<int>> users_;
  bool is_settled_ = true;
  /// This names, for each symbol's id, the node that the last fact about it came from.
  std::map<int, std::string> sources_;
  std::map<std::string, std::unique_ptr<SizeFacts>> scopes_;
};

/// Returns a phrase such as `axis 1 of the input "x"`.
std::string describe_axis(const OpenAxis& axis);

}  // namespace onnxc
