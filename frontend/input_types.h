#pragma once

#include "frontend/import.h"
#include "frontend/model.h"
#include "frontend/size_facts.h"

namespace onnxc {

/// Throws UserError if a flag names something that `graph` lacks.
void check_option_names(const OnnxGraph& graph, const ImportOptions& options);

/// A ModelInput is an input of the model under the flags.
struct ModelInput {
  /// Each open axis has a symbol of its own.
  TensorType type;
  std::vector<std::string> labels;
  std::optional<Tensor> constant;
  std::optional<ImageFormat> image;
};

struct ModelInputs {
  std::map<std::string, ModelInput> by_name;
  std::vector<OpenAxis> open_axes;
};

/// Applies --override: the named inputs lose their initializers, and follow the other inputs.
void override_initializers(OnnxGraph& graph, const std::vector<std::string>& names);

/// Applies --dim, --shape, --typical and --const. Throws UserError if they contradict the model or
/// each other, or if an input's rank stays unknown.
ModelInputs resolve_inputs(const std::vector<OnnxInput>& inputs, const ImportOptions& options);

}  // namespace onnxc
