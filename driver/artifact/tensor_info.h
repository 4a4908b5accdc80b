#pragma once

// Between the compiler's tensor types and the artifact's.

#include <string>

#include "ir/graph.h"
#include "runtime/format/manifest.h"

namespace onnxc {

/// A blocked value, which only a lone task takes or gives, is described by its stored shape.
runtime::TensorInfo to_tensor_info(std::string name, const Value& value);

/// Throws UserError for an element type that the compiler lacks.
TensorType to_tensor_type(const runtime::TensorInfo& info);

}  // namespace onnxc
