// Integer arithmetic, and logic on bits and predicates.
#include <algorithm>

#include "tests/cuda_sim/arithmetic.h"
#include "tests/cuda_sim/decoder.h"
#include "tests/cuda_sim/warp.h"

namespace cuda_sim {
namespace {

constexpr std::string_view kIntegers = "u16 u32 u64 s16 s32 s64";

template <class T>
constexpr uint32_t kBits = 8 * sizeof(T);

/// Holds the whole product of two Ts.
template <class T>
using Product = std::conditional_t<sizeof(T) == 8,
                                   std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>,
                                   std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;
template <class T>
using Doubled = std::conditional_t<sizeof(T) == 2, uint32_t, uint64_t>;

template <class T>
T wrapping_negate(T a) {
  return T{0} - a;
}
template <class T>
T wrapping_absolute(T a) {
  return a < 0 ? static_cast<T>(0 - static_cast<uint64_t>(a)) : a;
}
template <class T>
T minimum(T a, T b) {
  return std::min(a, b);
}
template <class T>
T maximum(T a, T b) {
  return std::max(a, b);
}
template <class T>
T multiply_low(T a, T b, T c) {
  return a * b + c;
}

template <class T>
T multiply_high(T a, T b, T c) {
  return static_cast<T>((static_cast<Product<T>>(a) * b >> kBits<T>)+c);
}

template <class T>
Doubled<T> multiply_wide(T a, T b, Doubled<T> c) {
  return static_cast<Doubled<T>>(static_cast<Product<T>>(a) * b) + c;
}

template <class T>
T wrapping_divide(T a, T b) {
  if (std::is_signed_v<T> && b == T(-1)) return static_cast<T>(0 - static_cast<uint64_t>(a));
  return b == 0 ? 0 : a / b;
}

template <class T>
T remainder(T a, T b) {
  return b == 0 || (std::is_signed_v<T> && b == T(-1)) ? 0 : a % b;
}

template <class T>
T bit_and(T a, T b) {
  return a & b;
}
template <class T>
T bit_or(T a, T b) {
  return a | b;
}
template <class T>
T bit_xor(T a, T b) {
  return a ^ b;
}
template <class T>
uint32_t leading_zeros(T a) {
  return std::countl_zero(a);
}
template <class T>
uint32_t count_ones(T a) {
  return std::popcount(a);
}
template <class T>
T shift_left(T a, uint32_t count) {
  return count < kBits<T> ? a << count : 0;
}

template <class T>
T shift_right(T a, uint32_t count) {
  return count < kBits<T> || std::is_signed_v<T> ? a >> std::min(count, kBits<T> - 1) : 0;
}

uint32_t funnel_shift(uint32_t low, uint32_t high, uint32_t count, uint32_t right, uint32_t clamp) {
  count = clamp ? std::min(count, 32U) : count % 32;
  return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> (right ? count : 32 - count));
}

template <class T>
T low_bits(uint32_t count) {
  return shift_left<T>(1, count) - 1;
}

template <class T>
T extract_field(T a, uint32_t position, uint32_t length) {
  length = std::min(length & 0xFF, kBits<T>);
  if (length == 0) return 0;
  const uint32_t unused = kBits<T> - length;
  return static_cast<T>(static_cast<uint64_t>(shift_right(a, position & 0xFF)) << unused) >> unused;
}

template <class T>
T insert_field(T field, T base, uint32_t position, uint32_t length) {
  const T mask = shift_left(low_bits<T>(length & 0xFF), position & 0xFF);
  return (base & ~mask) | (shift_left(field, position & 0xFF) & mask);
}

uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const uint32_t byte = ((selectors & 4 ? high : low) >> 8 * (selectors & 3)) & 0xFF;
    result |= (selectors & 8 ? (byte >> 7) * 0xFF : byte) << 8 * i;
  }
  return result;
}

/// PTX leaves a division by zero unspecified.
void run_division(Warp& warp, const Instruction& instruction) {
  LaneMask by_zero = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const uint64_t divisor = warp.read(instruction.sources[1], instruction.type.bits == 64, lane);
    by_zero |= LaneMask{extend(divisor, instruction.type) == 0} << lane;
  }
  instruction.inner(warp, instruction);
  warp.defined[instruction.destinations[0]] &= ~(by_zero & warp.active);
}

/// LLVM builds a packed value by inserting its parts into an undefined register.
void run_merge(Warp& warp, const Instruction& instruction) {
  const LaneMask defined =
      warp.defined[instruction.sources[0]] | warp.defined[instruction.sources[1]];
  instruction.inner(warp, instruction);
  warp.set_defined(instruction.destinations[0], defined);
}

/// One operand with the `Decisive` value defines the result, whatever the other is.
template <bool Decisive>
void run_predicate_logic(Warp& warp, const Instruction& instruction) {
  LaneMask decided = 0;
  for (const Row row : {instruction.sources[0], instruction.sources[1]}) {
    decided |= warp.defined[row] & (Decisive ? warp.true_lanes(row) : ~warp.true_lanes(row));
  }
  instruction.inner(warp, instruction);
  warp.defined[instruction.destinations[0]] |= decided & warp.active;
}

/// A mul is a mad whose third source is left at zero.
Handler decode_multiply(Decoder& decoder) {
  const std::optional<int> part = decoder.take_one_of({"lo", "hi", "wide"});
  decoder.require(part.has_value(), "expected .lo, .hi or .wide");
  const Type type = decoder.take_type(part == 2 ? "u16 u32 s16 s32" : kIntegers);
  const Type result{type.kind, static_cast<uint8_t>(part == 2 ? 2 * type.bits : type.bits)};
  if (decoder.name() == "mad") {
    decoder.operands(result, {type, type, result});
  } else {
    decoder.operands(result, {type, type});
  }
  if (part == 0) return for_word(type, []<class T>(T) { return lanewise<multiply_low<T>>(); });
  if (part == 1) return for_integer(type, []<class T>(T) { return lanewise<multiply_high<T>>(); });
  return for_integer(type, []<class T>(T) { return lanewise<multiply_wide<T>>(); });
}

Handler decode_arithmetic(Decoder& decoder) {
  const std::string_view name = decoder.name();
  if (name == "mul" || name == "mad") return decode_multiply(decoder);
  if (name == "neg" || name == "abs") {
    const Type type = decoder.take_type("s16 s32 s64");
    decoder.operands(type, {type});
    if (name == "neg")
      return for_word(type, []<class T>(T) { return lanewise<wrapping_negate<T>>(); });
    if (type.bits == 16) return lanewise<wrapping_absolute<int16_t>>();
    return type.bits == 32 ? lanewise<wrapping_absolute<int32_t>>()
                           : lanewise<wrapping_absolute<int64_t>>();
  }
  const auto binary = [&] {
    const Type type = decoder.instruction.type = decoder.take_type(kIntegers);
    decoder.operands(type, {type, type});
    return type;
  };
  if (name == "add") return for_word(binary(), []<class T>(T) { return lanewise<add<T>>(); });
  if (name == "sub") return for_word(binary(), []<class T>(T) { return lanewise<subtract<T>>(); });
  if (name == "min")
    return for_integer(binary(), []<class T>(T) { return lanewise<minimum<T>>(); });
  if (name == "max")
    return for_integer(binary(), []<class T>(T) { return lanewise<maximum<T>>(); });
  if (name != "div" && name != "rem") return nullptr;
  decoder.instruction.inner = for_integer(binary(), [&]<class T>(T) -> Handler {
    return name == "div" ? run_lanewise<wrapping_divide<T>> : run_lanewise<remainder<T>>;
  });
  return run_division;
}

Handler decode_logic(Decoder& decoder) {
  const std::string_view name = decoder.name();
  if (name != "and" && name != "or" && name != "xor" && name != "not") return nullptr;
  Instruction& instruction = decoder.instruction;
  const Type type = decoder.take_type("pred b16 b32 b64");
  if (name == "not") {
    decoder.operands(type, {type});
    instruction.sources[1] = decoder.builder.constant(extend(UINT64_MAX, type), type.bits == 64);
  } else {
    decoder.operands(type, {type, type});
  }
  if (name == "xor" || name == "not") {
    return for_word(type, []<class T>(T) { return lanewise<bit_xor<T>>(); });
  }
  instruction.inner = for_word(type, [&]<class T>(T) {
    return name == "and" ? lanewise<bit_and<T>>() : lanewise<bit_or<T>>();
  });
  if (type != kPredicate) return instruction.inner;
  return name == "and" ? vectorised<run_predicate_logic<false>>()
                       : vectorised<run_predicate_logic<true>>();
}

Handler decode_shift(Decoder& decoder) {
  const std::string_view name = decoder.name();
  if (name == "shf") {
    const std::optional<int> right = decoder.take_one_of({"l", "r"});
    const std::optional<int> clamp = decoder.take_one_of({"wrap", "clamp"});
    decoder.require(right && clamp, "expected .l or .r, and .wrap or .clamp");
    const Type type = decoder.take_type("b32");
    decoder.operands(type, {type, type, kU32});
    decoder.instruction.sources[3] = decoder.builder.constant(*right);
    decoder.instruction.sources[4] = decoder.builder.constant(*clamp);
    return run_lanewise<funnel_shift>;
  }
  if (name != "shl" && name != "shr") return nullptr;
  const Type type =
      decoder.take_type(name == "shl" ? "b16 b32 b64" : "b16 b32 b64 u16 u32 u64 s16 s32 s64");
  decoder.operands(type, {type, kU32});
  if (name == "shl") return for_word(type, []<class T>(T) { return lanewise<shift_left<T>>(); });
  return for_integer(type, []<class T>(T) { return lanewise<shift_right<T>>(); });
}

Handler decode_bit_field(Decoder& decoder) {
  const std::string_view name = decoder.name();
  if (name == "bfe") {
    const Type type = decoder.take_type("u32 u64 s32 s64");
    decoder.operands(type, {type, kU32, kU32});
    return for_integer(type, []<class T>(T) { return lanewise<extract_field<T>>(); });
  }
  if (name == "bfi") {
    const Type type = decoder.take_type("b32 b64");
    decoder.operands(type, {type, type, kU32, kU32});
    decoder.instruction.inner =
        for_word(type, []<class T>(T) { return lanewise<insert_field<T>>(); });
    return run_merge;
  }
  if (name == "prmt") {
    const Type type = decoder.take_type("b32");
    decoder.operands(type, {type, type, type});
    decoder.instruction.inner = lanewise<permute_bytes>();
    return run_merge;
  }
  if (name != "clz" && name != "popc") return nullptr;
  const Type type = decoder.take_type("b32 b64");
  decoder.operands(kU32, {type});
  return for_word(type, [&]<class T>(T) -> Handler {
    return name == "clz" ? run_lanewise<leading_zeros<T>> : run_lanewise<count_ones<T>>;
  });
}

}  // namespace

bool decode_integer(Decoder& decoder) {
  for (const auto decode : {decode_arithmetic, decode_logic, decode_shift, decode_bit_field}) {
    decoder.instruction.run = decode(decoder);
    if (decoder.instruction.run) return true;
  }
  return false;
}

}  // namespace cuda_sim
