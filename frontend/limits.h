#pragma once

// A model that is past one of these limits is refused before it has cost much time or memory. They
// lie far above real models, and docs/operators.md states them.

#include <cstdint>
#include <unordered_set>

#include "ir/graph.h"

namespace onnxc {

/// Protocol Buffers cannot read a larger file.
constexpr int64_t kMaxFileBytes = INT32_MAX;
/// This limits the messages and strings in a file. Each takes up to 300 bytes once it is parsed.
constexpr int64_t kMaxFileEntries = 10'000'000;
/// This limits the nodes in the file, and again the nodes after functions and loops are unrolled.
constexpr int64_t kMaxNodes = 250'000;
/// Subgraphs and functions may be nested this deep.
constexpr int kMaxNesting = 64;
/// Each level of subgraphs takes three levels of messages, and the innermost types take a few more.
constexpr int kMaxMessageDepth = 3 * kMaxNesting + 6;
constexpr int kMaxRank = 32;
/// One operator may cut its inputs into at most this many tensors.
constexpr int64_t kMaxParts = 100'000;
/// A member of a plain tar archive can hold at most this many bytes.
constexpr int64_t kMaxWeightBytes = (int64_t{8} << 30) - 1;

/// Throws Unsupported if `count` exceeds kMaxParts.
void require_part_count(int64_t count);

/// GrowthWatch limits what operators add to a graph, since one operator may expand to any number of
/// primitives.
class GrowthWatch {
 public:
  explicit GrowthWatch(const Graph& graph) : graph_(graph) {}

  /// Registers a tensor that the model itself stores, which does not count as growth.
  void note_stored(ValueId constant);
  /// Throws Unsupported if the graph has grown too large, or if a kernel could not address a new
  /// node's tensors. Nodes that an earlier call has seen must not be removed.
  void check();

 private:
  const Graph& graph_;
  size_t nodes_seen_ = 0;
  size_t values_seen_ = 0;
  std::unordered_set<const std::byte*> data_seen_;
  int64_t table_bytes_ = 0;
};

}  // namespace onnxc
