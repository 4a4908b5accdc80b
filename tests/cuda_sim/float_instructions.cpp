// Arithmetic on f32 and f64. Approximate instructions give the host's result, which is within the
// error that PTX allows them.
#include <algorithm>
#include <cmath>

#include "tests/cuda_sim/arithmetic.h"
#include "tests/cuda_sim/decoder.h"
#include "tests/cuda_sim/warp.h"

namespace cuda_sim {
namespace {

template <class T>
T multiply(T a, T b) {
  return a * b;
}
template <class T>
T multiply_add(T a, T b, T c) {
  return std::fma(a, b, c);
}
template <class T>
T divide(T a, T b) {
  return a / b;
}
template <class T>
T reciprocal(T a) {
  return 1 / a;
}
template <class T>
T square_root(T a) {
  return std::sqrt(a);
}
template <class T>
T negate(T a) {
  return -a;
}
template <class T>
T absolute(T a) {
  return std::abs(a);
}
template <class T>
T copy_sign(T sign, T magnitude) {
  return std::copysign(magnitude, sign);
}
template <class T>
uint32_t is_infinite(T a) {
  return std::isinf(a);
}
float reciprocal_root(float a) { return 1 / std::sqrt(a); }
float power_of_two(float a) { return std::exp2(a); }
float binary_logarithm(float a) { return std::log2(a); }
float sine(float a) { return std::sin(a); }
float cosine(float a) { return std::cos(a); }
float hyperbolic_tangent(float a) { return std::tanh(a); }

/// Negative zero is less than zero, and a NaN loses to a number unless `keep_nan` is set.
template <class T>
T extreme(T a, T b, uint32_t greater, uint32_t keep_nan) {
  if (std::isnan(a)) return keep_nan ? a : b;
  if (std::isnan(b)) return keep_nan ? b : a;
  const bool a_is_less = a == b ? std::signbit(a) : a < b;
  return a_is_less == (greater != 0) ? b : a;
}

void run_with_modifiers(Warp& warp, const Instruction& instruction) {
  Instruction plain = instruction;
  for (int i = 0; instruction.flush_subnormals && i < instruction.elements; ++i) {
    const float* source = warp.lanes<float>(instruction.sources[i]);
    plain.sources[i] = kScratchRow + i;
    std::transform(source, source + kWarpSize, warp.lanes<float>(plain.sources[i]), flushed<float>);
    warp.defined[plain.sources[i]] = warp.defined[instruction.sources[i]];
  }
  instruction.inner(warp, plain);
  if (instruction.type != kF32) return;

  const Row destination = instruction.destinations[0];
  Lanes<float> results;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    float result = warp.lanes<float>(destination)[lane];
    if (instruction.flush_subnormals) result = flushed(result);
    if (instruction.saturate) result = result > 0 ? std::min(result, 1.0F) : 0;
    results[lane] = result;
  }
  warp.write(destination, results, warp.defined[destination]);
}

Type take_operands(Decoder& decoder, int sources, std::string_view types = "f32 f64") {
  Instruction& instruction = decoder.instruction;
  const Type type = instruction.type = decoder.take_type(types);
  instruction.elements = sources;
  instruction.flush_subnormals =
      type == kF32 && decoder.name() != "copysign" && decoder.take("ftz");
  decoder.operands(type, {});
  for (int i = 0; i < sources; ++i)
    instruction.sources[i] = decoder.source_row(decoder.next_operand(), type);
  return type;
}

Handler decode_sum_or_product(Decoder& decoder) {
  const std::string_view name = decoder.name();
  const bool fused = name == "fma" || name == "mad";
  if (!fused && name != "add" && name != "sub" && name != "mul") return nullptr;
  decoder.require(decoder.take("rn") || !fused, "expected .rn");
  const Type type = take_operands(decoder, fused ? 3 : 2);
  decoder.instruction.saturate = type == kF32 && decoder.take("sat");
  if (fused) decoder.instruction.count_products(Multiplier::Float, 1);
  return for_float(type, [&]<class T>(T) {
    if (fused) return lanewise<multiply_add<T>>();
    if (name == "mul") return lanewise<multiply<T>>();
    return name == "add" ? lanewise<add<T>>() : lanewise<subtract<T>>();
  });
}

Handler decode_quotient_or_root(Decoder& decoder) {
  const std::string_view name = decoder.name();
  if (name != "div" && name != "rcp" && name != "sqrt") return nullptr;
  const Type type = take_operands(decoder, name == "div" ? 2 : 1);
  const bool approximate =
      type == kF32 && (decoder.take("approx") || (name == "div" && decoder.take("full")));
  decoder.require(approximate || decoder.take("rn"), "expected .rn or an approximation");
  return for_float(type, [&]<class T>(T) -> Handler {
    if (name == "div") return run_lanewise<divide<T>>;
    return name == "rcp" ? run_lanewise<reciprocal<T>> : run_lanewise<square_root<T>>;
  });
}

Handler decode_sign_or_extreme(Decoder& decoder) {
  const std::string_view name = decoder.name();
  if (name == "neg" || name == "abs") {
    return for_float(take_operands(decoder, 1), [&]<class T>(T) -> Handler {
      return name == "neg" ? run_lanewise<negate<T>> : run_lanewise<absolute<T>>;
    });
  }
  if (name == "copysign") {
    return for_float(take_operands(decoder, 2),
                     []<class T>(T) -> Handler { return run_lanewise<copy_sign<T>>; });
  }
  if (name != "min" && name != "max") return nullptr;
  const Type type = take_operands(decoder, 2);
  const bool keep_nan = type == kF32 && decoder.take("NaN");
  if (keep_nan) decoder.require_target(80, 70);
  decoder.instruction.sources[2] = decoder.builder.constant(name == "max");
  decoder.instruction.sources[3] = decoder.builder.constant(keep_nan);
  return for_float(type, []<class T>(T) { return lanewise<extreme<T>>(); });
}

/// LLVM spells the other tests of a value's class as comparisons.
Handler decode_class_test(Decoder& decoder) {
  if (decoder.name() != "testp") return nullptr;
  decoder.require(decoder.take("infinite"), "expected .infinite");
  const Type type = decoder.take_type("f32 f64");
  decoder.operands(kPredicate, {type});
  return for_float(type, []<class T>(T) -> Handler { return run_lanewise<is_infinite<T>>; });
}

Handler decode_approximation(Decoder& decoder) {
  constexpr std::array<std::pair<std::string_view, Handler>, 6> kFunctions{{
      {"rsqrt", run_lanewise<reciprocal_root>},
      {"ex2", run_lanewise<power_of_two>},
      {"lg2", run_lanewise<binary_logarithm>},
      {"sin", run_lanewise<sine>},
      {"cos", run_lanewise<cosine>},
      {"tanh", run_lanewise<hyperbolic_tangent>},
  }};
  for (const auto& [name, handler] : kFunctions) {
    if (decoder.name() != name) continue;
    if (name == "tanh") decoder.require_target(75, 70);
    decoder.require(decoder.take("approx"), "expected .approx");
    take_operands(decoder, 1, "f32");
    return handler;
  }
  return nullptr;
}

}  // namespace

void wrap_float_modifiers(Instruction& instruction) {
  if (instruction.flush_subnormals || instruction.saturate) wrap(instruction, run_with_modifiers);
}

bool decode_float(Decoder& decoder) {
  for (const auto decode : {decode_sum_or_product, decode_quotient_or_root, decode_sign_or_extreme,
                            decode_class_test, decode_approximation}) {
    decoder.instruction.run = decode(decoder);
    if (!decoder.instruction.run) continue;
    wrap_float_modifiers(decoder.instruction);
    return true;
  }
  return false;
}

}  // namespace cuda_sim
