#pragma once

// These functions convert between the compiler's tensor types and the artifact's.

#include <string>

#include "ir/graph.h"
#include "runtime/format/manifest.h"

namespace onnxc {

/// A value in a blocked layout is described by its stored shape. Only the artifact of a single task
/// has such inputs or outputs.
runtime::TensorInfo to_tensor_info(std::string name, const Value& value);

/// Throws UserError for an element type that the compiler lacks.
TensorType to_tensor_type(const runtime::TensorInfo& info);

}  // namespace onnxc
