#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "backends/common/lowered_task.h"
#include "backends/math/vector_math.h"
#include "ir/kernel_builder.h"
#include "ir/task.h"

namespace onnxc {

/// A template loads and stores its task's tensors through this class, in logical coordinates, any
/// of which may be a vector. The class handles layouts, bounds and the fused Maps, so no template
/// knows of any activation.
///
/// Lanes outside a tensor load zero and store nothing. A mask is emitted only where the bounds of
/// the coordinates do not rule that out.
class TaskAccess {
 public:
  /// An IndexMap takes an element's coordinates to those within the kept part of its tensor.
  using IndexMap = std::function<Coordinates(Coordinates at)>;

  TaskAccess(KernelBuilder& builder, const Task& task);
  /// Accesses the tensors of one fusion stage of `whole`'s task, through `whole`.
  TaskAccess(TaskAccess& whole, const Task& stage);

  KernelBuilder& builder() { return b_; }
  const Task& task() const { return task_; }

  /// Loads an input of the task, or computes a Map that comes before the anchor.
  Expr load(ValueId value, const Coordinates& at);

  /// Evaluates the body of a Reduce at the output's coordinates followed by the reduced ones.
  Expr evaluate(const Node& node, const Coordinates& axes);

  /// Evaluates other expressions of `node`, with `symbols[i]` for the symbol whose id is `i`.
  std::vector<Expr> evaluate(const Node& node, const std::vector<Expr>& formulas,
                             const std::vector<Expr>& symbols);

  /// Returns what expands the elementary functions of the task's Maps.
  MathExpander& math() { return math_; }

  /// Loads an output element that was stored earlier: the anchor's value, if no Map follows it.
  Expr load_output(const Coordinates& at);

  /// Applies the Maps that follow the anchor to its value at `at`, and writes the task's output. A
  /// task without an anchor passes no value. Where `is_wanted` is false, only the write is skipped.
  void store(const Coordinates& at, const std::optional<Expr>& anchor_value = std::nullopt,
             const Expr& is_wanted = boolean(true));
  /// Works like `store`, but takes a value for each of the anchor's outputs.
  void store_all(const Coordinates& at, std::span<const Expr> anchor_values,
                 const Expr& is_wanted = boolean(true));

  /// Asks for the cache line of an element, if `value` is an input. Any coordinates are safe.
  void prefetch(ValueId value, const Coordinates& at);
  /// Asks for the lines that a `store` at `at` would write, and for those of the inputs that its
  /// Maps read in the same place, such as a residual.
  void prefetch_stored(const Coordinates& at);

  /// Returns a buffer of `size` elements that holds the constant input `value` as `pack` arranges
  /// it. The elements have the value's type, unless `pack` converts them to `element`.
  BufferId packed(ValueId value, const Extent& size, Packing pack,
                  std::optional<ElementType> element = std::nullopt);

  /// Returns a buffer of `size` elements, from byte `offset` of the task's scratch memory.
  BufferId scratch(const std::string& name, const Extent& offset, const Extent& size, bool writable,
                   ElementType element = ElementType::Float32);

  /// Returns a buffer of `count` counters for an Arrive.
  BufferId counters(int64_t count);

  /// Keeps `value`, the result of a fusion stage, in a tensor of the shape `part` from now on,
  /// which is the thread's own or else shared by the block. The IndexMap must take every element
  /// that is accessed to a place inside `part`. Reads outside the value still give zero. An axis
  /// may be longer than the value's, which saves masks. A later call for the same value changes the
  /// map and reuses the memory.
  void keep(ValueId value, const Shape& part, IndexMap index_map,
            MemorySpace space = MemorySpace::Scratch);

  /// Leaves the masks out of all later reads of the kept `value`. The caller must `write_padding`
  /// wherever those reads may fall outside the value.
  void keep_padding(ValueId value) { kept_.at(value).holds_padding = true; }
  /// Writes zero to the place that `at`, which lies outside the kept `value`, has in its part.
  void write_padding(ValueId value, const Coordinates& at);

  /// Keeps the result of a fusion stage's anchor in registers: from now on it has `element`
  /// wherever it is read. The caller must know that those reads all mean the element that it has
  /// computed.
  void supply(ValueId value, const Expr& element) { supplied_.insert_or_assign(value, element); }

  /// While `body` runs, no element is loaded or computed twice, even by different calls. So `body`
  /// must make those calls outside any loop or branch of its own.
  void remember_elements(const KernelBuilder::Body& body);

  /// Returns the finished kernel and its arguments, with long sums cut into blocks.
  KernelLaunch finish();

 private:
  struct Computed {
    ValueId value;
    Coordinates at;
    Expr element;
  };

  struct KeptPart {
    BufferId buffer;
    Value tensor;
    IndexMap index_map;
    bool holds_padding = false;
  };

  void forget_elements();
  Expr read(ValueId value, const Coordinates& at);
  void write(ValueId value, const Coordinates& at, const Expr& element, const Expr& is_wanted);
  Expr element_of(ValueId value, const Coordinates& at);
  Expr substitute(const Node& node, const Expr& formula, const Coordinates& axes);
  BufferId buffer_of(ValueId input);
  BufferId add_argument(Buffer buffer, LaunchArgument argument);
  size_t position_of(ValueId input) const;

  KernelBuilder& b_;
  const Task& task_;
  TaskAccess* whole_ = nullptr;
  Uses uses_;
  MathExpander math_;
  std::map<ValueId, KeptPart> kept_;
  std::map<ValueId, Expr> supplied_;
  std::vector<LaunchArgument> arguments_;
  std::map<ValueId, BufferId> input_buffers_;
  std::map<Extent, BufferId, ByFormula> scratch_buffers_;
  std::map<ValueId, BufferId> output_buffers_;
  /// This caches the elements that the current load or store has computed so far.
  std::vector<Computed> computed_;
  bool remembers_ = false;
  /// This holds the coordinates that are being stored. Maps that are evaluated there need no bounds
  /// mask, because the store masks them.
  std::optional<Coordinates> stored_at_;
};

}  // namespace onnxc
