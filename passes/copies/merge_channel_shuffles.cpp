#include "passes/copies/merge_channel_shuffles.h"

#include <algorithm>
#include <map>

#include "ir/coordinates.h"
#include "ir/moves.h"
#include "passes/copies/channel_reads.h"
#include "passes/copies/slices.h"

namespace onnxc {
namespace {

using MoveChain = std::vector<const Node*>;

/// Returns the nodes of the shuffle that ends in `last`, in running order, or else none.
MoveChain shuffle_ending_in(const Graph& graph, const Uses& uses, const Node& last) {
  const auto private_producer = [&](const Node& node) {
    return uses.sole_reader(node.inputs[0]) == &node ? uses.producer(node.inputs[0]) : nullptr;
  };
  const Node* move = last.is<Reshape>() ? private_producer(last) : nullptr;
  if (move == nullptr || !move->is_move() || move->inputs.size() != 1) return {};
  const Node* first = private_producer(*move);
  const Shape& shape = graph.shape(last.output());
  if (first == nullptr || !first->is<Reshape>() || graph.shape(first->inputs[0]) != shape)
    return {};

  MoveChain chain{first, move, &last};
  const Expr picked = element_of_chain(graph, chain, axis_symbols(shape),
                                       [&](ValueId image, const Coordinates& at) {
                                         return element(0, graph.type(image).element, at);
                                       });
  if (picked.as<Element>() == nullptr || !picks_channel(picked.operands(), shape)) return {};
  return chain;
}

/// Returns whether only slices read `value`, which together take no more than it has.
bool is_split(const Graph& graph, const Uses& uses, ValueId value) {
  Extent taken = 0;
  for (const Node* reader : uses.readers(value)) {
    if (!as_slice(graph, *reader)) return false;
    taken += graph.type(reader->output()).size();
  }
  return !uses.is_output(value) && always_at_most(taken, graph.type(value).size());
}

/// Returns the Concat of a few parts' channels that nothing but `reader` reads, if there is one.
const Node* concat_before(const Uses& uses, const Node& reader) {
  constexpr size_t kMostParts = 4;
  const Node* node = uses.producer(reader.inputs[0]);
  const bool is_wanted = node != nullptr && node->is<Concat>() &&
                         node->as<Concat>()->axis == kChannelAxis &&
                         node->inputs.size() <= kMostParts;
  return is_wanted && uses.sole_reader(reader.inputs[0]) == &reader ? node : nullptr;
}

void append_shuffle(Graph& graph, const Node* concat, const MoveChain& chain) {
  GraphBuilder b(graph);
  Origin origin{"channel_shuffle", origin_of_chain(chain).onnx_nodes};
  if (concat != nullptr)
    origin.onnx_nodes.insert(origin.onnx_nodes.begin(), concat->origin.onnx_nodes.begin(),
                             concat->origin.onnx_nodes.end());
  b.set_origin(std::move(origin));
  b.map(b.shape(chain.back()->output()), [&](const Coordinates& at) {
    return element_of_chain(graph, chain, at, [&](ValueId image, const Coordinates& from) {
      return concat != nullptr ? concatenated_element(b, concat->inputs, kChannelAxis, from)
                               : b.read(image, from);
    });
  });
  graph.nodes.back().outputs = chain.back()->outputs;
}

}  // namespace

void merge_channel_shuffles(Graph& graph) {
  const Uses uses(graph);
  std::map<const Node*, MoveChain> chain_ending_in;
  for (const Node& node : graph.nodes) {
    const MoveChain shuffle = shuffle_ending_in(graph, uses, node);
    if (shuffle.empty()) continue;
    if (!is_split(graph, uses, node.output())) {
      chain_ending_in[&node] = shuffle;
      continue;
    }
    for (const Node* slice : uses.readers(node.output()))
      (chain_ending_in[slice] = shuffle).push_back(slice);
  }
  // `uses` points into the old nodes, which stay at their addresses when the vector is moved.
  for (const Node& node : std::exchange(graph.nodes, {})) {
    if (const auto chain = chain_ending_in.find(&node); chain != chain_ending_in.end()) {
      append_shuffle(graph, concat_before(uses, *chain->second.front()), chain->second);
    } else {
      graph.nodes.push_back(node);
    }
  }
}

}  // namespace onnxc
