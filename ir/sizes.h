#pragma once

// These functions find and replace the size symbols in expressions, nodes, graphs and kernels.

#include <vector>

#include <set>
#include "ir/graph.h"
#include "ir/kernel.h"

namespace onnxc {

Shape substitute(Shape shape, const SizeValues& values);
Expr substitute(const Expr& expr, const SizeValues& values);
/// The subgraphs of an If or While are replaced too.
Primitive substitute(Primitive primitive, const SizeValues& values);
/// The result may have empty tensors with nodes that make them, if a size becomes 0.
Graph substitute(Graph graph, const SizeValues& values);

/// Returns the distinct symbols that a node's tensors and formulas use, in order of appearance.
/// Those that the node or its subgraphs define are among them.
std::vector<SizeSymbol> symbols_of(const Graph& graph, const Node& node);
/// Returns the distinct symbols of a requirement's condition and message.
std::vector<SizeSymbol> symbols_of(const Requirement& requirement);
/// Returns the distinct symbols of a graph's inputs, nodes and requirements.
std::vector<SizeSymbol> symbols_of(const Graph& graph);

/// Returns the symbols that have their values only once `node` has run.
std::vector<Extent> sizes_defined_by(const Node& node);

/// Returns whether `node` defines a symbol that the shape of `type` uses.
bool is_sized_by(const Node& node, const TensorType& type);
/// Returns the ids of the symbols that the control nodes of `graph` itself define.
std::set<int> sizes_defined_in(const Graph& graph);
/// Returns whether `extent` uses a symbol whose id is in `ids`.
bool uses_any(const Extent& extent, const std::set<int>& ids);

/// Spells the message of a requirement, with `values` for its symbols.
std::string message_of(const Requirement& requirement, const SizeValues& values);

/// Returns each symbol's typical value.
SizeValues typical_sizes(const std::vector<SizeSymbol>& symbols);

/// Returns the values that the shapes of a run's inputs give the graph's symbols. Throws UserError
/// if a shape does not fit its input.
SizeValues bind_sizes(const Graph& graph, const std::vector<FixedShape>& shapes);

/// Returns the atoms that a kernel's code uses. A launch passes their values in this order, as
/// integer arguments after the buffers. An emitter spells each Size leaf as one of those arguments.
std::vector<Extent> size_arguments(const Kernel& kernel);

}  // namespace onnxc
