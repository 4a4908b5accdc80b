#pragma once

// Finding NVIDIA's driver, and putting its failures into words.

#include <string_view>

#include "runtime/cuda/api.h"
#include "runtime/support/error.h"

namespace onnxc::runtime::cuda {

/// Loads and starts the driver on first use. It then stays loaded, since it runs threads.
const Api& api();

/// "cannot `action`: ", the driver's words for `status`, and the remedy where one is known.
Error failure(Status status, std::string_view action);
/// The same where the driver gave a vaguer status than the cause deserves.
Error failure(Status status, std::string_view action, Status cause);

inline void check(Status status, std::string_view action) {
  if (status != Status::Success) throw failure(status, action);
}

}  // namespace onnxc::runtime::cuda
