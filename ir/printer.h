#pragma once

// These functions print every IR as readable text. Nothing parses the text, so it is free to
// change.

#include <string>
#include <string_view>

#include "ir/graph.h"
#include "ir/kernel.h"
#include "ir/task.h"
#include "support/quote.h"

namespace onnxc {

/// Prints an expression, with Element `i` as `input_names[i]`. A subexpression that is used twice
/// is printed once, as in `t0 * t0 where t0 = a + b`.
std::string print(const Expr& expr, const std::vector<std::string>& input_names = {});

/// Prints an input or a constant, as in `%1: const float32[64, 3, 7, 7]`.
std::string print_declaration(const Graph& graph, ValueId value);
/// Prints a node, as in `%2: float32[1, 64, 112, 112]/8c = conv(%0, %1) ...`. The suffix `/8c`
/// means a channel block of 8.
std::string print_node(const Graph& graph, const Node& node);

/// Prints a size with its bounds, as in `size seq in 1..512, typically 64`.
std::string print(const SizeSymbol& symbol);

std::string print(const Graph& graph);
std::string print(const TaskGraph& program);
std::string print(const Kernel& kernel);

}  // namespace onnxc
