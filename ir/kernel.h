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
  Argument,  ///< An Argument is global memory that the launch passes in.
  Shared,    ///< The threads of a block share such a buffer. It starts undefined.
  Scratch,   ///< Each thread has its own Scratch buffer. It starts undefined.
};

/// A Buffer is a flat array. Offsets into it count elements.
struct Buffer {
  std::string name;
  ElementType element = ElementType::Float32;
  /// The size may be open for an Argument, and on a CPU for Scratch.
  Extent size = 0;
  MemorySpace space = MemorySpace::Argument;
  bool writable = false;
};

/// A Variable is a mutable value of one thread, which should live in a register.
struct Variable {
  std::string name;
  ExprType type;
};

struct Statement;
using Block = std::vector<Statement>;

// A statement binds its `symbol` until the end of the enclosing block. A loop binds its `counter`
// within its body.

/// A Let names a value. The symbol's bounds are a promise, and may be tighter than the value's.
struct Let {
  Expr symbol;
  Expr value;
  /// This promises that all threads of the block have the same value, so that it may steer a loop
  /// or a branch with a Barrier inside.
  bool is_uniform = false;
};

/// A Load reads as many consecutive elements as its symbol has lanes, at any alignment. Lanes whose
/// mask is false touch no memory and give zero.
struct Load {
  Expr symbol;
  BufferId buffer;
  Expr offset;
  Expr mask;
};

/// A Store writes consecutive elements, except in lanes whose mask is false.
struct Store {
  BufferId buffer;
  Expr offset;
  Expr value;
  Expr mask;
};

/// A Prefetch asks for a cache line that will be read later. Any offset is safe.
struct Prefetch {
  BufferId buffer;
  Expr offset;
};

struct Read {
  Expr symbol;
  VariableId variable;
};

/// An Update says how an assigned value relates to the variable's old one. A loop that only adds to
/// a variable promises not to read it otherwise, so that `sum_in_blocks` may regroup the additions.
enum class Update {
  Replace,
  AddElement,  ///< The assignment adds one element of a reduction.
  AddProduct,  ///< The assignment adds products to a tile's accumulator.
};

struct Assign {
  VariableId variable;
  Expr value;
  Update update = Update::Replace;
};

/// Unrolling says whether a GPU's compiler may unroll a loop further than its template did.
enum class Unrolling { Allowed, Forbidden };

/// A Loop counts from `begin` up to `end`, which is excluded. It may run zero times.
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
  /// This flag hints that `then` almost never runs. Only cost estimates read it.
  bool is_rare = false;
};

/// A Barrier waits for all threads of the block, and makes their stores visible to each other.
/// Either all of them must reach it, or none.
struct Barrier {};

/// Two Fences enclose a tile's loads and multiply-adds, which are then ordered for a little core.
struct Fence {};

/// An Mma is PTX's `mma.sync`: the 32 threads of a warp add the product of two matrices to their
/// accumulators. All threads of the block must reach it. Each operand is this thread's part of its
/// matrix, and the result, `symbol`, is laid out as the accumulators are.
///
/// From Turing on, A is 16 x K, B is K x 8, and a thread has 4 accumulators. K is counted in packs
/// of 32 bits, of which there are 4, or from Ampere on also 8. Thread `4 * g + t` holds these:
///
///     a              pack t of rows g and g + 8, then pack t + 4 of those rows
///     b              pack t of column g, then pack t + 4
///     accumulators   (g, 2t)  (g, 2t + 1)  (g + 8, 2t)  (g + 8, 2t + 1)
///
///     a and b                   accumulators
///     Float16                   Float32
///     Int8, and Int8 or UInt8   Int32
///     Float32                   Float32         From Ampere on. It rounds the factors to TF32.
///
/// On Volta, A is 8 x 4 and B is 4 x 8, of Float16, and a thread has 8 accumulators. A warp makes
/// four such products, and thread `16 * h + 4 * product + t` holds these:
///
///     a              row 4h + t
///     b              column 4h + t
///     accumulator i  (4h + (i & 2) + (t & 1), (i & 4) + (t & 2) + (i & 1))
///
/// Xavier has tensor cores for Int8 too, but only by `wmma`, whose layouts are not documented. A is
/// 32 x 16 and B is 16 x 8, each from a WmmaLoad. A thread has 8 accumulators, of which it knows
/// only that they can start as zeros, and that a WmmaStore puts them in order.
struct Mma {
  Expr symbol;
  Expr a;
  Expr b;
  Expr accumulators;
};

/// A SubgroupShuffle is a butterfly exchange: thread `t` of a block receives the `value` of thread
/// `t ^ lane_mask`, with no memory access. The value is a 32-bit scalar.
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

/// An Arrive counts this block in at a counter that `count` blocks share, and binds the Bool
/// `symbol`, which is true only in the block that comes last. That block may then load what the
/// others stored before they arrived, as elements of 32 or 64 bits. No block waits for another.
///
/// The counter is an element of a UInt32 buffer. It must be zero before the launch, and is zero
/// again after it. With a `count` of 1 it is not touched, and need not exist. The statement is a
/// Barrier too. Only CUDA has it, since OpenCL 1.1 orders no memory between work-groups.
struct Arrive {
  Expr symbol;
  BufferId counters;
  Expr offset;
  Expr count;
};

/// An AsyncCopy is PTX's `cp.async`. It starts to copy 4, 8 or 16 bytes from a read-only Argument
/// to a Shared buffer, and takes no register for them. Both offsets are aligned to that size. If
/// the scalar `mask` is false, it reads nothing and writes zeros.
///
/// Nothing may touch the destination until this thread has waited for the copy's group, and no
/// other thread until a Barrier after that.
struct AsyncCopy {
  BufferId destination;
  Expr destination_offset;
  BufferId source;
  Expr source_offset;
  int lanes = 1;
  Expr mask;
};

/// A CommitCopies makes a group, which may be empty, of this thread's copies since the last one.
struct CommitCopies {};

/// An AwaitCopies waits for all of this thread's groups of copies but the latest `pending`.
struct AwaitCopies {
  int pending = 0;
};

/// A WmmaLoad is the warp's load of a factor of Xavier's Mma on Int8. It reads the rows of A if its
/// symbol has 16 lanes, and the columns of B if it has 4. They lie one after another in a Shared
/// buffer, from an offset that is a multiple of 32 and the same for the whole warp.
struct WmmaLoad {
  Expr symbol;
  BufferId buffer;
  Expr offset;
};

/// A WmmaStore writes that Mma's accumulators to a Shared buffer, column by column. The offset is a
/// multiple of 8, and the same for the whole warp.
struct WmmaStore {
  /// The columns are this far apart, which spreads them over the banks.
  static constexpr int kStride = 40;

  BufferId buffer;
  Expr offset;
  Expr accumulators;
};

struct Statement {
  std::variant<Let, Load, Store, Prefetch, Read, Assign, Loop, Branch, Barrier, Fence, Mma,
               SubgroupShuffle, Arrive, AsyncCopy, CommitCopies, AwaitCopies, WmmaLoad, WmmaStore>
      kind;
};

/// Extents are given along x, y and z, in that order.
using Extents = std::array<int64_t, 3>;
using Grid = std::array<Extent, 3>;

/// A Kernel is a function that every thread of every block of a grid runs once. Blocks run in any
/// order, and communicate only by an Arrive. On a CPU a block has one thread, and the thread pool
/// hands out blocks.
struct Kernel {
  std::string name;
  /// An open grid may be empty in a run. No task runs if its outputs are empty.
  Grid grid{1, 1, 1};
  Extents block{1, 1, 1};
  /// This many blocks should fit on one GPU core at once, which caps each thread's registers.
  int64_t min_occupancy = 1;
  /// Each block and thread index is a symbol, or the literal 0 along an axis of extent 1.
  Coordinates block_index;
  Coordinates thread_index;
  /// A launch passes the buffers of the Argument space in this order.
  std::vector<Buffer> buffers;
  std::vector<Variable> variables;
  Block body;
  int symbol_count = 0;

  /// Returns a symbol that the kernel does not use yet.
  Expr new_symbol(const std::string& hint, ExprType type, Interval bounds = {}) {
    return symbol({hint, symbol_count++}, type, bounds);
  }

  Expr new_index(const std::string& hint, const Range& range, Interval bounds = {}) {
    return index_symbol({hint, symbol_count++}, range, bounds);
  }

  const Buffer& operator[](BufferId id) const { return buffers.at(static_cast<size_t>(id)); }
  const Variable& operator[](VariableId id) const { return variables.at(static_cast<size_t>(id)); }

  /// Returns the bytes that the buffers of a memory space take when they lie one after another.
  Extent bytes_in(MemorySpace space) const;
  /// Returns the byte offset at which a Shared or Scratch buffer starts within its space.
  Extent start_of(BufferId id) const;
  /// Returns the shared memory that a CUDA launch must ask for. It is 0 if the buffers are small
  /// enough for the module to declare them.
  int64_t dynamic_shared_bytes() const;
};

/// Returns a Bool that an OpenCL driver fixes when it builds the module. It is false where Float16
/// arithmetic would be emulated in Float32. Any kernel may use it without binding it.
inline Expr driver_computes_halves() {
  return symbol({"driver_computes_halves", -1}, {ElementType::Bool, 1});
}

/// Returns a Bool that is true if an OpenCL driver's build of the module can run a SubgroupShuffle.
/// A kernel must do without shuffles where it is false, so that the module runs under any driver.
inline Expr driver_has_shuffles() {
  return symbol({"driver_has_shuffles", -2}, {ElementType::Bool, 1});
}

/// Buffers start on a multiple of this many bytes, unless they are views or belong to the caller.
constexpr int64_t kBufferAlignment = 64;

}  // namespace onnxc
