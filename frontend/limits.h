#pragma once

// Limits on a model, far above real ones, past which it is refused before it has cost much time or
// memory. docs/operators.md states them.

#include <cstdint>
#include <unordered_set>

#include "ir/graph.h"

namespace onnxc {

/// Protocol Buffers reads no more.
constexpr int64_t kMaxFileBytes = INT32_MAX;
/// The messages and texts in a file, each of which takes up to 300 bytes once it is parsed.
constexpr int64_t kMaxFileEntries = 10'000'000;
/// In the file, and again in what its functions and loops unroll to.
constexpr int64_t kMaxNodes = 250'000;
/// Of subgraphs and functions.
constexpr int kMaxNesting = 64;
/// A subgraph lies in an attribute of a node, and the innermost one's types take a few levels more.
constexpr int kMaxMessageDepth = 3 * kMaxNesting + 6;
constexpr int kMaxRank = 32;
/// How many tensors one operator may cut its inputs into.
constexpr int64_t kMaxParts = 100'000;
/// What a member of a plain tar holds.
constexpr int64_t kMaxWeightBytes = (int64_t{8} << 30) - 1;

/// Throws Unsupported past kMaxParts.
void require_part_count(int64_t count);

/// Watches what operators add to a graph, since one may stand for any number of primitives.
class GrowthWatch {
 public:
  explicit GrowthWatch(const Graph& graph) : graph_(graph) {}

  /// Takes note of a tensor that the model stores, which does not count as growth.
  void note_stored(ValueId constant);
  /// Throws Unsupported if the graph has become too large, or a new node is beyond what a kernel
  /// can address. Nodes that it has seen must stay.
  void check();

 private:
  const Graph& graph_;
  size_t nodes_seen_ = 0;
  size_t values_seen_ = 0;
  std::unordered_set<const std::byte*> data_seen_;
  int64_t table_bytes_ = 0;
};

}  // namespace onnxc
