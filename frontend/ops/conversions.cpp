#include "frontend/ops/elementwise.h"

namespace onnxc {
namespace {

ValueId cast_input(OpContext& op, ElementType type) {
  op.ignore_attribute("saturate");  // These two attributes affect only float8 types.
  op.ignore_attribute("round_mode");
  return converted(op.b, op.input(0), type);
}

Results cast_to(OpContext& op) {
  return cast_input(op, element_type_of(op.attribute<int64_t>("to")));
}

Results cast_like(OpContext& op) { return cast_input(op, op.b.type(op.input(1)).element); }

Results reinterpret_bits(OpContext& op) {
  const ValueId input = op.input(0);
  const ElementType from = op.b.type(input).element;
  const ElementType to = element_type_of(op.attribute<int64_t>("to"));
  require(byte_size(from) == byte_size(to), "{} and {} differ in width", to_string(from),
          to_string(to));
  // A cast between integers keeps the low bits, and a bool stays 0 or 1.
  if (is_float(from) == is_float(to)) return converted(op.b, input, to);
  return unary(op.b, input, [&](const Expr& x) { return bitcast(x, to); });
}

}  // namespace

OperatorFamily conversion_operators() {
  return {"Conversions",
          {
              {"BitCast", 26, reinterpret_bits},
              {"Cast", 6, cast_to},
              {"CastLike", 15, cast_like},
          }};
}

}  // namespace onnxc
