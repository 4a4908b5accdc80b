#pragma once

// This file finds NVIDIA's driver, and puts its failures into words.

#include <string_view>

#include "runtime/cuda/api.h"
#include "runtime/support/error.h"

namespace onnxc::runtime::cuda {

/// Loads and starts the driver on first use. The driver then stays loaded, since it runs threads.
const Api& api();

/// Returns an error that reads "cannot `action`: ", then the driver's words for `status`, and the
/// remedy where one is known.
Error failure(Status status, std::string_view action);
/// Takes the remedy from `cause`, for when the driver gave a vaguer status than the true one.
Error failure(Status status, std::string_view action, Status cause);

inline void check(Status status, std::string_view action) {
  if (status != Status::Success) throw failure(status, action);
}

}  // namespace onnxc::runtime::cuda
