#pragma once

#include "frontend/import.h"
#include "frontend/model.h"

namespace onnxc {

/// Throws UserError if --dim, --shape or --outputs names something that `graph` lacks.
void check_option_names(const OnnxGraph& graph, const ImportOptions& options);

/// Returns the static type of each input under --dim and --shape. If any extent stays unknown, it
/// throws a UserError that lists the flags to add.
std::vector<TensorType> input_types(const std::vector<OnnxInput>& inputs,
                                    const ImportOptions& options);

}  // namespace onnxc
