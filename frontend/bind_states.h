#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace onnxc {

/// A StateRule is one `--state OUTPUT=INPUT`. A `*` matches any text, and the same on both sides.
struct StateRule {
  std::string output;
  std::string input;
};

/// Makes states of the pairs of ports that the rules name. Throws UserError if a rule names none,
/// or if an output cannot take its input's place.
///
/// A state that grows by a Concat is stored with that axis first, so that what is new lies after
/// what is old and `make_views` can append in place. Its readers get a move that undoes this. The
/// pass leaves dead nodes behind.
void bind_states(Graph& graph, const std::vector<StateRule>& rules);

}  // namespace onnxc
