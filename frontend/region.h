#pragma once

#include <map>
#include <set>
#include <string>

#include "frontend/index_checks.h"
#include "frontend/known_values.h"
#include "frontend/limits.h"
#include "frontend/model.h"
#include "frontend/onnx_value.h"
#include "frontend/op_builder.h"

namespace onnxc {

/// A Region is a graph under construction, with all that the importer knows of its values. The main
/// graph is one, and so is each branch and loop body that is left for the run to decide on.
class Region {
 public:
  Region(Graph& graph, SizeFacts& facts, Region* outer = nullptr);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  /// Adds a tensor that the model stores. If it has a narrow type, `contents` are its codes.
  ValueId add_stored(Tensor contents, const NarrowType* narrow = nullptr);

  /// Makes a value of the region around this one usable here. Constants, narrow weights and
  /// formulas in sizes are copied, and any other tensor becomes an input.
  ValueId capture(ValueId outer_value);
  OnnxValue capture(const OnnxValue& outer_value);
  /// These values of the outer region are the graph's last inputs, in order.
  const std::vector<ValueId>& captured() const { return captured_; }

  /// Returns a UInt32[2] that differs for each call, each run and each trip of the loops around
  /// this region. It comes from the run's seed, or else from `own_seed`.
  ValueId new_random_key(std::optional<float> own_seed);

  /// The body of a loop has the number of its trip here.
  std::optional<Extent> trip;
  Graph& graph;
  KnownValues known;
  OpBuilder b;
  IndexChecks checks;
  GrowthWatch growth;
  std::map<const StoredTensor*, ValueId> initializers;
  /// In the runs that take one branch of their If, these results have a lower rank in the model.
  std::set<ValueId> padded_results;

 private:
  ValueId copy_or_input(ValueId outer_value);
  /// Returns the words of a `runtime::RandomSeed`, with the trips mixed into the run's number.
  ValueId random_seed();
  int64_t count_random_key() {
    return outer_ != nullptr ? outer_->count_random_key() : random_keys_++;
  }

  Region* outer_;
  std::map<ValueId, ValueId> copies_;
  std::vector<ValueId> captured_;
  std::optional<ValueId> random_seed_;
  int64_t random_keys_ = 0;
};

/// An InnerRegion holds the subgraph of a control node, until that node takes it.
class InnerRegion {
 public:
  /// `name` tells this subgraph's facts about sizes from those of the others.
  InnerRegion(Region& outer, const std::string& name);

  Region& region() { return region_; }
  const std::vector<ValueId>& captured() const { return region_.captured(); }

  /// Adds the graph's outputs. From then on the outer region may make new sizes again.
  void close(const std::vector<ValueId>& outputs);
  TensorType output_type(size_t output) const { return graph_.type(graph_.outputs[output].value); }
  const NarrowType* output_narrow_type(size_t output) const {
    return region_.b.narrow_type(graph_.outputs[output].value);
  }
  /// Returns an extent of the subgraph as the outer region spells it, unless only the subgraph
  /// knows it.
  std::optional<Extent> seen_from_outside(const Extent& extent) const;
  /// Returns whether an extent of the subgraph is known to be `outer_extent` whenever it runs.
  bool agrees(const Extent& extent, const Extent& outer_extent) const;

  /// Returns the subgraph, with the inputs that it was given by hand followed by one for each of
  /// `captures`. Those must include `captured()`.
  SharedGraph finish(const std::vector<ValueId>& captures);

 private:
  Region& outer_;
  int first_own_size_;
  Graph graph_;
  Region region_;
};

}  // namespace onnxc
