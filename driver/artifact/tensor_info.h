#pragma once

// These functions convert between the compiler's tensor types and the artifact's.

#include <string>

#include "ir/graph.h"
#include "runtime/commands/npy.h"

namespace onnxc {

/// A value in a blocked layout is described by its stored shape. Only the artifact of a single task
/// has such inputs or outputs. An open extent gets an axis with its formula as the label, and with
/// its bounds and typical value. The caller must give that axis its register.
runtime::TensorInfo to_tensor_info(std::string name, const Value& value);

/// The tensor must have no open axis. Throws UserError for an element type that the compiler lacks.
TensorType to_tensor_type(const runtime::TensorInfo& info);

Tensor to_tensor(const runtime::HostTensor& tensor);
runtime::HostTensor to_host_tensor(std::string name, const Tensor& tensor);

}  // namespace onnxc
