#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace onnxc {

struct ImportOptions {
  std::map<std::string, int64_t> dimensions;  ///< The flag `--dim NAME=N` sets these.
  std::map<std::string, FixedShape> shapes;   ///< The flag `--shape INPUT=1x3x224x224` sets these.
  std::vector<std::string> outputs;  ///< The flag `--outputs` cuts the graph at these values.
};

/// Reads an ONNX file into a graph of static shapes and plain layouts. Throws UserError, which
/// names the file, for anything that is wrong with the model or the options.
///
/// The graph's inputs are the model's, in order, without the initializers. Unused ones stay, unless
/// `options.outputs` cuts the graph. Dead nodes may remain, and only small constants are folded.
Graph import_onnx(const std::filesystem::path& model, const ImportOptions& options);

}  // namespace onnxc
