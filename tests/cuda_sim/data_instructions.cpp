// Moves, selections, comparisons and shuffles.
#include "tests/cuda_sim/decoder.h"
#include "tests/cuda_sim/warp.h"

namespace cuda_sim {
namespace {

using Form = Operand::Form;

constexpr std::string_view kValueTypes = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64";

template <class T>
T copy(T a) {
  return a;
}
template <class T>
T choose(T a, T b, uint32_t predicate) {
  return predicate ? a : b;
}

void run_select(Warp& warp, const Instruction& instruction) {
  const auto& sources = instruction.sources;
  const LaneMask first = warp.true_lanes(sources[2]);
  const LaneMask chosen = (first & warp.defined[sources[0]]) | (~first & warp.defined[sources[1]]);
  const LaneMask defined = chosen & warp.defined[sources[2]];
  instruction.inner(warp, instruction);
  warp.set_defined(instruction.destinations[0], defined);
}

/// The result is defined if any part is, since LLVM packs vectors that it has only partly filled.
void run_pack(Warp& warp, const Instruction& instruction) {
  const Type part = instruction.source_type;
  Lanes<uint64_t> packed{};
  LaneMask defined = 0;
  for (int i = 0; i < instruction.elements; ++i) {
    const uint32_t* words = warp.lanes<uint32_t>(instruction.sources[i]);
    for (int lane = 0; lane < kWarpSize; ++lane)
      packed[lane] |= extend(words[lane], part) << i * part.bits;
    defined |= warp.defined[instruction.sources[i]];
  }
  warp.write(instruction.destinations[0], instruction.type.bits == 64, packed, defined);
}

void run_unpack(Warp& warp, const Instruction& instruction) {
  const Row source = instruction.sources[0];
  for (int i = 0; i < instruction.elements; ++i) {
    Lanes<uint32_t> part;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const uint64_t packed = warp.read(source, instruction.type.bits == 64, lane);
      part[lane] = static_cast<uint32_t>(packed >> i * instruction.source_type.bits);
    }
    warp.write(instruction.destinations[i], part, warp.defined[source]);
  }
}

void decode_packing(Decoder& decoder, const Operand& destination, const Operand& source) {
  Instruction& instruction = decoder.instruction;
  const bool packs = source.form == Form::Vector;
  const std::vector<Operand>& parts = (packs ? source : destination).parts;
  decoder.require(instruction.type.kind == Kind::Bits && (parts.size() == 2 || parts.size() == 4),
                  "expected a bit type in two or four parts");
  instruction.elements = parts.size();
  const Type part = instruction.source_type = {
      Kind::Bits, static_cast<uint8_t>(instruction.type.bits / parts.size())};
  if (packs) {
    instruction.destinations[0] = decoder.destination_row(destination, instruction.type);
    for (size_t i = 0; i < parts.size(); ++i)
      instruction.sources[i] = decoder.source_row(parts[i], part);
  } else {
    instruction.sources[0] = decoder.source_row(source, instruction.type);
    for (size_t i = 0; i < parts.size(); ++i)
      instruction.destinations[i] = decoder.destination_row(parts[i], part);
  }
  instruction.run = packs ? run_pack : run_unpack;
}

void decode_move(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const Type type = instruction.type =
      decoder.take_type("pred b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64");
  const Operand& destination = decoder.next_operand();
  const Operand& source = decoder.next_operand();
  if (destination.form == Form::Vector || source.form == Form::Vector) {
    return decode_packing(decoder, destination, source);
  }
  instruction.destinations[0] = decoder.destination_row(destination, type);
  const bool is_address =
      source.form == Form::Variable && source.space != Space::Parameter && type.bits >= 32;
  instruction.sources[0] = is_address ? decoder.builder.constant(source.value, type.bits == 64)
                                      : decoder.source_row(source, type);
  instruction.run = for_word(type, []<class T>(T) { return lanewise<copy<T>>(); });
}

void decode_select(Decoder& decoder) {
  const Type type = decoder.take_type(kValueTypes);
  decoder.operands(type, {type, type, kPredicate});
  decoder.instruction.inner = for_word(type, []<class T>(T) { return lanewise<choose<T>>(); });
  decoder.instruction.run = vectorised<run_select>();
}

// A comparison is the set of the relations for which it holds.
constexpr uint32_t kLess = 1;
constexpr uint32_t kEqual = 2;
constexpr uint32_t kGreater = 4;
constexpr uint32_t kUnordered = 8;
constexpr uint32_t kAnyRelation = 15;

/// `table` has four bits of relations for when `other` is false, then four for when it is true.
template <class T>
uint32_t compare(T a, T b, uint32_t other, uint32_t table, uint32_t truth) {
  const uint32_t ordered = (a < b) * kLess + (a == b) * kEqual + (a > b) * kGreater;
  return ((table >> 4 * other) & (ordered ? ordered : kUnordered)) != 0 ? truth : 0;
}

uint32_t take_relations(Decoder& decoder, Type type) {
  // In each list a comparison's place, counted from 1, is its set of ordered relations.
  if (type.kind == Kind::Bits) {
    if (const auto unequal = decoder.take_one_of({"eq", "ne"}))
      return *unequal ? kLess | kGreater : kEqual;
  } else if (const auto place = decoder.take_one_of({"lt", "eq", "le", "gt", "ne", "ge"})) {
    return *place + 1;
  }
  if (type.kind == Kind::Unsigned) {
    if (const auto place = decoder.take_one_of({"lo", "eq", "ls", "hi", "ne", "hs"}))
      return *place + 1;
  }
  if (type.kind == Kind::Float) {
    if (decoder.take("num")) return kLess | kEqual | kGreater;
    if (decoder.take("nan")) return kUnordered;
    if (const auto place = decoder.take_one_of({"ltu", "equ", "leu", "gtu", "neu", "geu"})) {
      return (*place + 1) | kUnordered;
    }
  }
  decoder.require(false, "expected a comparison that the type has");
  return 0;
}

void decode_comparison(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const Type result = decoder.name() == "set" ? decoder.take_type("u32 s32 f32") : kPredicate;
  const Type type = decoder.take_type(kValueTypes);
  decoder.operands(result, {type, type});

  const uint32_t relations = take_relations(decoder, type);
  uint32_t if_false = relations;
  uint32_t if_true = relations;
  if (const auto logic = decoder.take_one_of({"and", "or", "xor"})) {
    if (logic == 0) if_false = 0;
    if (logic == 1) if_true = kAnyRelation;
    if (logic == 2) if_true ^= kAnyRelation;
    Operand other = decoder.next_operand();
    if (std::exchange(other.negated, false)) std::swap(if_false, if_true);
    instruction.sources[2] = decoder.source_row(other, kPredicate);
  }
  instruction.sources[3] = decoder.builder.constant(if_true << 4 | if_false);
  instruction.sources[4] = decoder.builder.constant(result == kF32 ? std::bit_cast<uint32_t>(1.0F)
                                                                   : extend(UINT64_MAX, result));

  const auto handler = []<class T>(T) { return lanewise<compare<T>>(); };
  instruction.run =
      type.kind == Kind::Float ? for_float(type, handler) : for_integer(type, handler);
  instruction.flush_subnormals = type == kF32 && decoder.take("ftz");
  instruction.elements = 2;
  wrap_float_modifiers(instruction);
}

enum class Shuffle { Up, Down, Butterfly, Index };

/// The lane that `lane` reads, or -1 if that is outside its segment.
int shuffle_source(Shuffle mode, int lane, uint32_t distance, uint32_t bounds) {
  const int operand = static_cast<int>(distance % kWarpSize);
  const int segment = static_cast<int>((bounds >> 8) % kWarpSize);
  const int limit = (lane & segment) | (static_cast<int>(bounds % kWarpSize) & ~segment);
  if (mode == Shuffle::Up) return lane - operand >= limit ? lane - operand : -1;
  const int source = mode == Shuffle::Down        ? lane + operand
                     : mode == Shuffle::Butterfly ? lane ^ operand
                                                  : (lane & segment) | (operand & ~segment);
  return source <= limit ? source : -1;
}

template <Shuffle Mode>
void run_shuffle(Warp& warp, const Instruction& instruction) {
  const auto& sources = instruction.sources;
  for (int i = 1; i < 4; ++i) warp.require_defined(sources[i], "a shuffle's lane");
  Lanes<uint32_t> values{};
  Lanes<uint32_t> in_range{};
  LaneMask defined = 0;
  for (LaneMask rest = warp.active; rest != 0; rest &= rest - 1) {
    const int lane = std::countr_zero(rest);
    const auto operand = [&](int i) { return warp.lanes<uint32_t>(sources[i])[lane]; };
    const int wanted = shuffle_source(Mode, lane, operand(1), operand(2));
    const int source = wanted < 0 ? lane : wanted;
    // A mask may name lanes that the block does not have, as long as nobody reads them.
    const LaneMask members = operand(3);
    const LaneMask needed = (members & warp.present) | LaneMask{1} << source | LaneMask{1} << lane;
    if (const LaneMask absent = needed & ~(warp.active & members)) {
      throw Fault(
          Status::LaunchFailed, lane,
          fmt::format("shfl.sync needs lane {}, which is absent", std::countr_zero(absent)));
    }
    values[lane] = warp.lanes<uint32_t>(sources[0])[source];
    in_range[lane] = wanted >= 0;
    defined |= ((warp.defined[sources[0]] >> source) & 1) << lane;
  }
  warp.write(instruction.destinations[0], values, defined);
  warp.write(instruction.destinations[1], in_range, kAllLanes);
}

void decode_shuffle(Decoder& decoder) {
  constexpr std::array<Handler, 4> kHandlers{run_shuffle<Shuffle::Up>, run_shuffle<Shuffle::Down>,
                                             run_shuffle<Shuffle::Butterfly>,
                                             run_shuffle<Shuffle::Index>};
  Instruction& instruction = decoder.instruction;
  const std::optional<int> mode = decoder.take_one_of({"up", "down", "bfly", "idx"});
  decoder.require(decoder.take("sync") && mode, "expected .sync and a mode");
  decoder.require_target(30, 60);
  const Type type = decoder.take_type("b32");
  const Operand& result = decoder.next_operand();
  const bool is_pair = result.form == Form::Pair;
  instruction.destinations[0] = decoder.destination_row(is_pair ? result.parts[0] : result, type);
  if (is_pair) instruction.destinations[1] = decoder.destination_row(result.parts[1], kPredicate);
  for (int i = 0; i < 4; ++i)
    instruction.sources[i] = decoder.source_row(decoder.next_operand(), type);
  instruction.run = kHandlers[*mode];
}

}  // namespace

bool decode_data(Decoder& decoder) {
  const std::string_view name = decoder.name();
  if (name == "mov") decode_move(decoder);
  if (name == "selp") decode_select(decoder);
  if (name == "setp" || name == "set") decode_comparison(decoder);
  if (name == "shfl") decode_shuffle(decoder);
  return decoder.instruction.run != nullptr;
}

}  // namespace cuda_sim
