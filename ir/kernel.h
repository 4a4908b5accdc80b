#pragma once

#include <array>
#include <string>
#include <variant>
#include <vector>

#include "ir/expr.h"

namespace onnxc {

enum class BufferId : int {};
enum class VariableId : int {};

enum class MemorySpace {
  Argument,  ///< Global memory, passed by the launch.
  Shared,    ///< One for each block, seen by all its threads. Starts undefined.
  Scratch,   ///< One for each thread. Starts undefined.
};

/// A flat array. Offsets into it count elements.
struct Buffer {
  std::string name;
  ElementType element = ElementType::Float32;
  int64_t size = 0;
  MemorySpace space = MemorySpace::Argument;
  bool writable = false;
};

/// A mutable value of one thread, meant for a register.
struct Variable {
  std::string name;
  ExprType type;
};

struct Statement;
using Block = std::vector<Statement>;

// A statement that has a `symbol` or `counter` binds it; the symbol until the end of the enclosing
// block, the counter within the body.

/// Names a value. The symbol's bounds are a promise, and may be tighter than the value's.
struct Let {
  Expr symbol;
  Expr value;
};

/// Reads as many consecutive elements as the symbol has lanes, from any alignment. Lanes whose mask
/// is false touch no memory and give zero.
struct Load {
  Expr symbol;
  BufferId buffer;
  Expr offset;
  Expr mask;
};

/// Writes consecutive elements, except in lanes whose mask is false.
struct Store {
  BufferId buffer;
  Expr offset;
  Expr value;
  Expr mask;
};

/// Asks for a cache line that will be read later. Any offset is safe.
struct Prefetch {
  BufferId buffer;
  Expr offset;
};

struct Read {
  Expr symbol;
  VariableId variable;
};

/// How an assigned value relates to the variable's old one. A loop that only adds to a variable
/// promises to read it for nothing else, so that `sum_in_blocks` may regroup the additions.
enum class Update {
  Replace,
  AddElement,  ///< The old value plus a term of a reduction.
  AddProduct,  ///< The old value plus products, in the accumulator of a tile.
};

struct Assign {
  VariableId variable;
  Expr value;
  Update update = Update::Replace;
};

/// Whether a GPU's assembler may unroll a loop further than its template did.
enum class Unrolling { Allowed, Forbidden };

/// Counts from `begin` up to `end`, which is excluded; may run no times.
struct Loop {
  Expr counter;
  Expr begin;
  Expr end;
  Block body;
  Unrolling unrolling = Unrolling::Allowed;
};

struct Branch {
  Expr condition;
  Block then;
  Block otherwise;
  /// A hint that `then` almost never runs. Only cost estimates read it.
  bool is_rare = false;
};

/// Waits for all threads of the block, and makes their stores visible to each other. Either all of
/// them reach it or none does.
struct Barrier {};

/// A hint to the instruction scheduler to move nothing across it.
struct Fence {};

/// PTX's `mma.sync` of shape m16n8k8, or from sm_80 on also m16n8k16. The 32 threads of a warp
/// multiply a 16 x K matrix A of Float16 by a K x 8 matrix B, and add the product to 16 x 8
/// accumulators of Float32. It needs sm_75, and all threads of the block must reach it.
///
/// Each operand is this thread's fragment of its matrix. Thread `4 * g + t` of the warp holds these
/// (row, column) elements, in lane order:
///
///     a              (g, 2t)  (g, 2t + 1)  (g + 8, 2t)  (g + 8, 2t + 1), then those 8 columns on
///     b              (2t, g)  (2t + 1, g), then those 8 rows on
///     accumulators   as the first four of `a`; so is the result, `symbol`
struct Mma {
  Expr symbol;
  Expr a;
  Expr b;
  Expr accumulators;
};

/// A butterfly shuffle: thread `t` of a block receives the `value` of thread `t ^ lane_mask`, with
/// no memory access. The value is a 32-bit scalar.
///
/// A subgroup (a warp, on CUDA) is `subgroup_size` consecutive threads, which must be the target's
/// `subgroup_size()`. The mask is below that size, the block consists of whole subgroups, and all
/// threads of the block must reach the statement. It is no barrier for memory.
struct SubgroupShuffle {
  Expr symbol;
  Expr value;
  int lane_mask = 1;
  int subgroup_size = 32;
};

struct Statement {
  std::variant<Let, Load, Store, Prefetch, Read, Assign, Loop, Branch, Barrier, Fence, Mma,
               SubgroupShuffle>
      kind;
};

/// Extents along x, y and z.
using Extents = std::array<int64_t, 3>;

/// A function that every thread of every block of a grid runs once. Blocks run in any order and do
/// not communicate. On a CPU a block has one thread, and is what the thread pool hands out.
struct Kernel {
  std::string name;
  Extents grid{1, 1, 1};
  Extents block{1, 1, 1};
  /// The number of blocks that should fit on one GPU core at once. It caps each thread's registers.
  int64_t min_occupancy = 1;
  /// Symbols, or the literal 0 along an axis of extent 1.
  Coordinates block_index;
  Coordinates thread_index;
  /// A launch passes those in the Argument space, in this order.
  std::vector<Buffer> buffers;
  std::vector<Variable> variables;
  Block body;
  int symbol_count = 0;

  /// A symbol that the kernel does not have yet.
  Expr new_symbol(const std::string& hint, ExprType type, Interval bounds = {}) {
    return symbol({hint, symbol_count++}, type, bounds);
  }

  const Buffer& operator[](BufferId id) const { return buffers.at(static_cast<size_t>(id)); }
  const Variable& operator[](VariableId id) const { return variables.at(static_cast<size_t>(id)); }

  /// The bytes that the buffers of a space take when they lie one after another.
  int64_t bytes_in(MemorySpace space) const;
  /// Where a Shared or Scratch buffer starts within its space, in bytes.
  int64_t start_of(BufferId id) const;
};

/// OpenCL: a Bool that every kernel may use, which the driver settles when it builds the module. It
/// is false where Float16 arithmetic would be imitated in Float32.
inline Expr driver_computes_halves() {
  return symbol({"driver_computes_halves", -1}, {ElementType::Bool, 1});
}

/// Buffers start on a multiple of this, in bytes, unless they are views or the caller's.
constexpr int64_t kBufferAlignment = 64;

}  // namespace onnxc
