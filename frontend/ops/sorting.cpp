#include "frontend/ops/formulas.h"

namespace onnxc {

OperatorFamily sorting_operators() { return {"Sorting and running sums", {}}; }

}  // namespace onnxc
