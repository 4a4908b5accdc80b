#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "frontend/declarations.h"
#include "frontend/import.h"
#include "frontend/model.h"
#include "runtime/format/manifest.h"

namespace onnxc {

/// A survey holds what can be said of an ONNX file without choosing a target.
struct ModelSurvey {
  Opsets opsets;
  std::vector<runtime::MetadataEntry> metadata;
  std::vector<OnnxInput> inputs;
  std::vector<std::string> output_names;
  /// These are the named dimensions of the inputs, in order.
  std::vector<std::string> symbolic_dimensions;
  /// This counts each operator in the main graph, its subgraphs and the local functions.
  std::map<std::string, int> operators;

  /// This is set if the model does not compile as asked, but may once the ranks, extents or values
  /// of more inputs are fixed.
  bool needs_fixed_inputs = false;
  /// We guessed these flags in order to try compiling, because the model needs an open extent
  /// fixed.
  std::vector<std::string> assumed_flags;
  /// This says why the model does not compile. If it compiles, the last three fields are filled in.
  std::optional<std::string> obstacle;
  /// This is set if the only obstacle is that no guess at the open extents suited the model.
  bool needs_sizes = false;
  std::vector<runtime::TensorInfo> outputs;
  size_t layers = 0;
  uint64_t flops = 0;
};

/// Tries the import and the passes, with guesses for open extents if they must be fixed. Throws
/// UserError only if the file is no model, or `options` names what it lacks.
ModelSurvey survey_model(const std::filesystem::path& path, ImportOptions options);

/// Only reads the file, and throws UserError if it is no model.
Declarations survey_declarations(const std::filesystem::path& path);

/// Returns a name such as "float32", or says what else the input is.
std::string element_type_name(const OnnxInput& input);

}  // namespace onnxc
