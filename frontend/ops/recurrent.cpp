#include "frontend/ops/formulas.h"

namespace onnxc {

OperatorFamily recurrent_operators() { return {"Recurrences", {}}; }

}  // namespace onnxc
