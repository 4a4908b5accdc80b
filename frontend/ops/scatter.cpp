#include "frontend/ops/formulas.h"

namespace onnxc {

OperatorFamily scatter_operators() { return {"Scatters", {}}; }

}  // namespace onnxc
