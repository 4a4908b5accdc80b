#pragma once

// A graph that draws random numbers has a last input that the runtime fills: see RandomSeed.

#include "ir/graph_builder.h"
#include "runtime/support/random_seed.h"

namespace onnxc {

inline ValueId add_seed_input(GraphBuilder& b) {
  constexpr int64_t kWords = sizeof(runtime::RandomSeed) / sizeof(uint32_t);
  return b.input(runtime::RandomSeed::kInputName, {ElementType::UInt32, {kWords}});
}

inline bool has_seed_input(const Graph& graph) {
  return !graph.inputs.empty() && graph.inputs.back().name == runtime::RandomSeed::kInputName;
}

}  // namespace onnxc
