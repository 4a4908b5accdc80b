#include "ir/scalar.h"

#include <limits>

namespace onnxc {

Scalar lowest(ElementType type) {
  if (is_float(type)) return Scalar::from_real(-std::numeric_limits<double>::infinity());
  return Scalar::from_integer(is_unsigned(type) ? 0 : ~highest(type).integer());
}

Scalar highest(ElementType type) {
  if (is_float(type)) return Scalar::from_real(std::numeric_limits<double>::infinity());
  if (is_unsigned(type)) return narrow(Scalar::from_integer(-1), type);
  return Scalar::from_integer(std::numeric_limits<int64_t>::max() >> (64 - 8 * byte_size(type)));
}

}  // namespace onnxc
