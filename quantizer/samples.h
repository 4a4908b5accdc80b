#pragma once

// The quantiser reads no files and builds no code. Its caller gives it samples, and a way to run
// graphs.

#include <functional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace onnxc {

/// Samples are read one at a time, and again whenever they are needed, so a data set may be larger
/// than memory.
struct Samples {
  /// Messages show these names, such as "photos/cat.jpg". There is one for each sample.
  std::vector<std::string> names;
  /// Returns a tensor for each input of the graph. Throws UserError, which names the sample.
  std::function<std::vector<Tensor>(size_t sample)> read;

  size_t size() const { return names.size(); }
};

/// A Program computes a graph's outputs from its inputs. Throws UserError.
using Program = std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs)>;
using ProgramBuilder = std::function<Program(Graph)>;

}  // namespace onnxc
