#include "frontend/ops/conversions.h"

#include "frontend/ops/elementwise.h"

namespace onnxc {
namespace {

ValueId cast_input(OpContext& op, const ModelType& type) {
  const std::string_view direction = op.choice("round_mode", {"up", "down", "nearest"});
  using enum NarrowRounding::Direction;
  return converted_result(op, op.input(0), type,
                          {op.flag("saturate", true), direction == "up"     ? Up
                                                      : direction == "down" ? Down
                                                                            : Nearest});
}

Results cast_to(OpContext& op) { return cast_input(op, ModelType(op.attribute<int64_t>("to"))); }

Results cast_like(OpContext& op) { return cast_input(op, ModelType(op.b, op.input(1))); }

Results reinterpret_bits(OpContext& op) {
  const ValueId input = op.input(0);
  if (const NarrowType* narrow = op.b.narrow_type(input))
    throw Unsupported("the bits of {} cannot be reinterpreted", narrow->name);
  const ElementType from = op.b.type(input).element;
  const ElementType to = element_type_of(op.attribute<int64_t>("to"));
  require(byte_size(from) == byte_size(to), "{} and {} differ in width", to_string(from),
          to_string(to));
  // A cast between integers keeps the low bits, and a bool stays 0 or 1.
  if (is_float(from) == is_float(to)) return converted(op.b, input, to);
  return unary(op.b, input, [&](const Expr& x) { return bitcast(x, to); });
}

}  // namespace

ModelType::ModelType(int64_t data_type)
    : narrow(narrow_type_of(data_type)),
      element(narrow != nullptr ? narrow->carrier : element_type_of(data_type)) {}

ModelType::ModelType(const OpBuilder& b, ValueId like)
    : narrow(b.narrow_type(like)), element(b.type(like).element) {}

ValueId converted_result(OpContext& op, ValueId x, const ModelType& type, NarrowRounding rounding) {
  op.set_narrow_result(type.narrow);
  if (type.narrow == op.b.narrow_type(x)) return converted(op.b, x, type.element);
  // A change of type makes a new value even if the carrier stays, since the type goes with it.
  return unary(op.b, x, [&](const Expr& number) {
    return type.narrow != nullptr ? narrowed(*type.narrow, number, rounding)
                                  : cast(number, type.element);
  });
}

OperatorFamily conversion_operators() {
  return {"Conversions",
          {
              {"BitCast", 26, reinterpret_bits, "No [narrow types](#narrow-types)"},
              {"Cast", 6, cast_to},
              {"CastLike", 15, cast_like},
          }};
}

}  // namespace onnxc
