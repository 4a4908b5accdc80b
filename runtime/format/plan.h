#pragma once

// A plan is a small program on int64 registers that decides which launches run, and at which sizes.
// docs/artifact.md describes its text.

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/format/size.h"

namespace onnxc::runtime {

/// `FloorDivide` gives 0 for a divisor of 0. `Less` and `Equal` give 0 or 1.
enum class SizeOp { Add, Subtract, Multiply, FloorDivide, Min, Max, Less, Equal };

inline constexpr std::array kSizeOpNames = {"add", "subtract", "multiply", "floor_divide",
                                            "min", "max",      "less",     "equal"};
inline const char* name_of(SizeOp op) { return kSizeOpNames[size_t(op)]; }

/// A `Read` takes one byte as a Bool, which gives 0 or 1, or eight bytes as an Int64.
enum class ReadType { Bool, Int64 };

inline constexpr std::array kReadTypeNames = {"bool", "int64"};
inline const char* name_of(ReadType type) { return kReadTypeNames[size_t(type)]; }

struct Step;

namespace step {

/// Sets a register to `a op b`. An overflow refuses the run.
struct Compute {
  Register to;
  SizeOp op = SizeOp::Add;
  Size a;
  Size b;
};

/// Refuses the run as bad input if `condition` is 0.
struct Require {
  Size condition;
  /// The message is these pieces in a row, with each size in decimal.
  std::vector<std::variant<std::string, Size>> message;
};

/// Makes an arena hold at least `bytes`. If it must grow, only its first `keep` bytes survive.
struct Reserve {
  uint32_t arena = 0;
  Size bytes;
  Size keep = 0;
};

/// Makes each CPU thread's scratch hold at least `bytes`.
struct ReserveScratch {
  Size bytes;
};

/// Starts one of the variant's launches.
struct Launch {
  uint32_t index = 0;
};

/// Waits for the earlier launches, and sets a register to the value in `from`, which must have the
/// size of the type.
struct Read {
  Register to;
  ByteRange from;
  ReadType type = ReadType::Int64;
};

/// Copies between ranges of equal size that do not overlap. `to` lies in an arena or an output.
struct Copy {
  ByteRange from;
  ByteRange to;
};

/// Exchanges the memory of two arenas, sizes included, until the run ends. Neither may be the arena
/// of a state or of the variant's findings.
struct Swap {
  uint32_t a = 0;
  uint32_t b = 0;
};

struct If {
  Size condition;  ///< Any value but 0 is true.
  std::vector<Step> then_steps;
  std::vector<Step> else_steps;
};

struct While {
  Register condition;  ///< This is tested before each trip.
  std::vector<Step> body;
};

/// Waits for the earlier launches, and fails the run if any int64 in `findings`, a range of an
/// arena, is not `kNoFinding`.
struct Check {
  ByteRange findings;
  std::string rule;  ///< The error message quotes this text.
};

}  // namespace step

struct Step {
  using Action =
      std::variant<step::Compute, step::Require, step::Reserve, step::ReserveScratch, step::Launch,
                   step::Read, step::Copy, step::Swap, step::If, step::While, step::Check>;
  Action action;
};

/// graph.json names the kinds of step so, in the order of `Step::Action`.
inline constexpr std::array kStepNames = {"compute", "require", "reserve", "reserve_scratch",
                                          "launch",  "read",    "copy",    "swap",
                                          "if",      "while",   "check"};

/// Branches and loops nest at most this deeply.
inline constexpr size_t kMaxStepDepth = 24;

/// Visits each step, and those in its branches and loops.
void for_each_step(const std::vector<Step>& steps, const std::function<void(const Step&)>& visit);

/// A LateOutput is an output whose size only the run knows. Its range and the registers of its open
/// axes hold their values when the steps end. No launch takes it as `Space::Output`.
struct LateOutput {
  uint32_t output = 0;  ///< This is an index into the variant's outputs.
  ByteRange range;      ///< The range lies in an arena, and has the size of the output.
};

struct Plan {
  uint32_t registers = 0;  ///< The plan has this many registers.
  /// The prologue holds only `Compute`, `Require`, `Reserve`, `ReserveScratch` and `If`. It depends
  /// only on the shapes of the inputs and states, and runs when those change.
  std::vector<Step> prologue = {};
  /// These never write a register that the prologue writes, or that of an input's or state's axis.
  std::vector<Step> steps = {};
  std::vector<LateOutput> late_outputs = {};
};

}  // namespace onnxc::runtime
