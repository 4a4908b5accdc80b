#pragma once

// `verify` must import a model as the compiler did. Where a variant's inputs and outputs do not
// tell how that was, the variant records the options.

#include <string>

#include "frontend/import.h"

namespace onnxc {

/// Returns the text for `runtime::Variant::import_options`. It is empty where the ports tell all,
/// so that older runtimes still load such an artifact.
std::string record_options(const ImportOptions& options, const Graph& imported, bool has_states);

/// An empty text gives the default options. Throws UserError if this onnxc cannot read the text.
ImportOptions recorded_options(const std::string& text);

}  // namespace onnxc
