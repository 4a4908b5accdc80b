#pragma once

// Kernels are chosen and tuned for one size of each open axis. These functions pick it.

#include "frontend/size_facts.h"

namespace onnxc {

/// Guesses how long an input's open axis usually is, from its label and its place.
int64_t usual_extent(std::string_view label, size_t axis, size_t rank);

/// Gives the remaining symbols typical values that meet the graph's requirements, and if possible
/// those of its branches, as near to the usual ones as it finds. Throws UserError if the values
/// from --typical do not meet them.
void choose_typical_sizes(const std::vector<OpenAxis>& axes, const Graph& graph, SizeFacts& facts);

}  // namespace onnxc
