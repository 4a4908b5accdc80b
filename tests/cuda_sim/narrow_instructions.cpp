// Arithmetic on the parts of a register: f16 and f16x2, dp4a, and the tensor cores' mma.
#include "tests/cuda_sim/decoder.h"
#include "tests/cuda_sim/half.h"
#include "tests/cuda_sim/warp.h"

namespace cuda_sim {
namespace {

constexpr Type kB16{Kind::Bits, 16};
constexpr Type kB32{Kind::Bits, 32};

/// A double loses bits of this sum only where they cannot decide how it rounds to f16.
uint32_t half_multiply_add(uint32_t a, uint32_t b, uint32_t c) {
  return to_half(double{from_half(a)} * from_half(b) + from_half(c));
}

/// Serves f16 too, whose upper half is unspecified.
uint32_t pair_multiply_add(uint32_t a, uint32_t b, uint32_t c) {
  return half_multiply_add(a, b, c) | half_multiply_add(a >> 16, b >> 16, c >> 16) << 16;
}

constexpr uint32_t kOnes = 0x3C003C00;
constexpr uint32_t kSigns = 0x80008000;

uint32_t pair_add(uint32_t a, uint32_t b) { return pair_multiply_add(a, kOnes, b); }
uint32_t pair_subtract(uint32_t a, uint32_t b) { return pair_add(a, b ^ kSigns); }
/// Negative zero is the addend that changes no product, not even its sign.
uint32_t pair_multiply(uint32_t a, uint32_t b) { return pair_multiply_add(a, b, kSigns); }

bool decode_half_arithmetic(Decoder& decoder) {
  const std::string_view name = decoder.name();
  if (name != "add" && name != "sub" && name != "mul" && name != "fma") return false;
  const std::optional<int> is_pair = decoder.take_one_of({"f16", "f16x2"});
  if (!is_pair) return false;
  decoder.require_target(53, 42);
  decoder.require(decoder.take("rn") || name != "fma", "expected .rn");

  Instruction& instruction = decoder.instruction;
  const Type type = *is_pair ? kB32 : kB16;
  decoder.operands(type, {});
  for (int i = 0; i < (name == "fma" ? 3 : 2); ++i)
    instruction.sources[i] = decoder.register_row(decoder.next_operand(), type);
  if (name == "fma") {
    instruction.count_products(Multiplier::Half, *is_pair + 1);
    instruction.run = lanewise<pair_multiply_add>();
  } else if (name == "mul") {
    instruction.run = lanewise<pair_multiply>();
  } else {
    instruction.run = name == "add" ? lanewise<pair_add>() : lanewise<pair_subtract>();
  }
  return true;
}

template <class A, class B>
uint32_t add_byte_products(uint32_t a, uint32_t b, uint32_t sum) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += static_cast<A>(a >> shift) * static_cast<B>(b >> shift);
  return sum;
}

void decode_dot_product(Decoder& decoder) {
  decoder.require_target(61, 50);
  const Type a = decoder.take_type("u32 s32");
  const Type b = decoder.take_type("u32 s32");
  decoder.operands(kU32, {a, b, kU32});
  const auto for_first = [&]<class A>(A) {
    return b.kind == Kind::Signed ? lanewise<add_byte_products<A, int8_t>>()
                                  : lanewise<add_byte_products<A, uint8_t>>();
  };
  decoder.instruction.run = a.kind == Kind::Signed ? for_first(int8_t{}) : for_first(uint8_t{});
  decoder.instruction.count_products(Multiplier::Byte, 4);
}

// Where the registers of an mma's operands start among its sources.
constexpr int kFirstOfA = 0;
constexpr int kFirstOfB = 4;
constexpr int kFirstOfC = 6;

/// D = A * B + C, of 16 x Depth by Depth x 8. Each register holds a block of 8 x 8 elements, of
/// which a lane has two neighbours in line `lane / 4`: in a row of A, C or D, or a column of B. The
/// blocks of A go down, then across.
///
/// The sums are rounded once. PTX leaves their rounding and order unspecified.
template <int Depth>
void run_matrix_multiply(Warp& warp, const Instruction& instruction) {
  if (const LaneMask absent = ~warp.active) {
    throw Fault(Status::LaunchFailed, std::countr_zero(warp.active),
                fmt::format("mma.sync needs lane {}, which is absent", std::countr_zero(absent)));
  }
  std::array<std::array<float, Depth>, 16> a_rows;
  std::array<std::array<float, Depth>, 8> b_columns;
  const auto unpack = [&](int source, auto& lines, int first_line, int first_term) {
    const uint32_t* pairs = warp.lanes<uint32_t>(instruction.sources[source]);
    for (int lane = 0; lane < kWarpSize; ++lane) {
      float* pair = &lines[first_line + lane / 4][first_term + lane % 4 * 2];
      pair[0] = from_half(pairs[lane]);
      pair[1] = from_half(pairs[lane] >> 16);
    }
  };
  for (int i = 0; i < Depth / 4; ++i) unpack(kFirstOfA + i, a_rows, i % 2 * 8, i / 2 * 8);
  for (int i = 0; i < Depth / 8; ++i) unpack(kFirstOfB + i, b_columns, 0, i * 8);
  for (const Row source : instruction.sources) warp.require_defined(source, "an mma's operand");

  std::array<Lanes<float>, 4> results;
  for (int i = 0; i < 4; ++i) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const auto& row = a_rows[lane / 4 + i / 2 * 8];
      const auto& column = b_columns[lane % 4 * 2 + i % 2];
      double sum = warp.lanes<float>(instruction.sources[kFirstOfC + i])[lane];
      for (int term = 0; term < Depth; ++term) sum += row[term] * column[term];
      results[i][lane] = static_cast<float>(sum);
    }
  }
  for (int i = 0; i < 4; ++i) warp.write(instruction.destinations[i], results[i], kAllLanes);
}

const std::vector<Operand>& take_fragment(Decoder& decoder, size_t registers) {
  const Operand& fragment = decoder.next_operand();
  decoder.require(fragment.form == Operand::Form::Vector && fragment.parts.size() == registers,
                  "a fragment has the wrong number of registers");
  return fragment.parts;
}

void decode_matrix_multiply(Decoder& decoder) {
  const std::optional<int> is_deep = decoder.take_one_of({"m16n8k8", "m16n8k16"});
  decoder.require(decoder.take("sync") && decoder.take("aligned") && is_deep &&
                      decoder.take("row") && decoder.take("col"),
                  "expected .sync.aligned, .m16n8k8 or .m16n8k16, and .row.col");
  for (const std::string_view type : {"f32", "f16", "f16", "f32"}) decoder.take_type(type);
  decoder.require_target(*is_deep ? 80 : 75, *is_deep ? 70 : 65);

  Instruction& instruction = decoder.instruction;
  const int depth = *is_deep ? 16 : 8;
  for (int i = 0; const Operand& part : take_fragment(decoder, 4))
    instruction.destinations[i++] = decoder.destination_row(part, kF32);
  for (int i = kFirstOfA; const Operand& part : take_fragment(decoder, depth / 4))
    instruction.sources[i++] = decoder.register_row(part, kB32);
  for (int i = kFirstOfB; const Operand& part : take_fragment(decoder, depth / 8))
    instruction.sources[i++] = decoder.register_row(part, kB32);
  for (int i = kFirstOfC; const Operand& part : take_fragment(decoder, 4))
    instruction.sources[i++] = decoder.source_row(part, kF32);
  instruction.run =
      *is_deep ? vectorised<run_matrix_multiply<16>>() : vectorised<run_matrix_multiply<8>>();
  instruction.count_products(Multiplier::Tensor, 16 * 8 * depth / kWarpSize);
}

}  // namespace

bool decode_narrow(Decoder& decoder) {
  if (decoder.name() == "dp4a") decode_dot_product(decoder);
  if (decoder.name() == "mma") decode_matrix_multiply(decoder);
  return decoder.instruction.run != nullptr || decode_half_arithmetic(decoder);
}

}  // namespace cuda_sim
