#include "backends/mali/drivers.h"

namespace onnxc::mali {

Expr computes_halves(bool wants, const Target& target) {
  return wants && target.backend_traits().driver_decides_half_arithmetic ? driver_computes_halves()
                                                                         : boolean(wants);
}

/// The rest go on counters, coordinates and 64-bit pointers, which a Midgard packs badly into its
/// quads. The figures are where Mesa 25.0 began to spill as the tiles of 16 kinds of layer grew.
bool spills_under_mesa(int64_t registers, const Target& target) {
  const int64_t reserved = target.is_midgard() ? 20 : 16;
  return target.kind_traits().has_several_drivers &&
         registers + reserved > target.gpu->registers_per_thread;
}

}  // namespace onnxc::mali
