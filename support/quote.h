#pragma once

#include "runtime/support/text.h"

namespace onnxc {

/// Names from a model, a file or a device reach messages and dumps through `quote`.
using runtime::quote;

}  // namespace onnxc
