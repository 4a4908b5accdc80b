#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/common/lowered_task.h"
#include "backends/math/vector_math.h"
#include "ir/kernel_builder.h"
#include "ir/task.h"

namespace onnxc {

/// How a template reaches its task's tensors. It speaks in logical coordinates, of which any may be
/// a vector; layouts, bounds and the fused Maps are dealt with here. So fusion is composition, and
/// no template knows of any activation.
///
/// Lanes outside a tensor load zero and store nothing. That costs a mask only where the bounds of
/// the coordinates do not rule it out.
class TaskAccess {
 public:
  /// Where an element lies within the part of its tensor that is kept.
  using IndexMap = std::function<Coordinates(Coordinates at)>;

  TaskAccess(KernelBuilder& builder, const Task& task);
  /// For one of the tasks that `whole`'s task splits into. Its tensors are reached through `whole`.
  TaskAccess(TaskAccess& whole, const Task& stage);

  KernelBuilder& builder() { return b_; }
  const Task& task() const { return task_; }

  /// An input of the task, or a Map before the anchor.
  Expr load(ValueId value, const Coordinates& at);

  /// The body of a Reduce, at the output's coordinates followed by the reduced ones.
  Expr evaluate(const Node& node, const Coordinates& axes);

  /// Other expressions of `node`, where the symbol with id `i` is `symbols[i]`.
  std::vector<Expr> evaluate(const Node& node, const std::vector<Expr>& formulas,
                             const std::vector<Expr>& symbols);

  /// What was stored earlier, which is the anchor's value if no Map follows it.
  Expr load_output(const Coordinates& at);

  /// Applies the Maps that follow the anchor to its value at `at`, and writes the task's output. A
  /// task without an anchor has no value to give. Unless `is_wanted`, all but the write still
  /// happens.
  void store(const Coordinates& at, const std::optional<Expr>& anchor_value = std::nullopt,
             const Expr& is_wanted = boolean(true));

  /// A buffer of `size` elements that holds the constant input `value` as `pack` arranges it. They
  /// are of the value's type, unless `pack` converts them to `element`.
  BufferId packed(ValueId value, int64_t size, Packing pack,
                  std::optional<ElementType> element = std::nullopt);

  /// `size` elements of the memory that the task's launches pass to each other, from byte `offset`
  /// on.
  BufferId scratch(const std::string& name, int64_t offset, int64_t size, bool writable,
                   ElementType element = ElementType::Float32);

  /// From now on the result `value` of a stage is stored to, and loaded from, a tensor of the shape
  /// `part` in the thread's own memory. Coordinates that `place` changes must land inside it; the
  /// others are checked as ever. An axis may be longer than the value's, which saves masks.
  /// A later call for the value gives it another place in the same memory.
  void keep(ValueId value, const Shape& part, IndexMap index_map);

  /// The kernel built so far, with its long sums cut into blocks, and its arguments.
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
  };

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
  std::vector<LaunchArgument> arguments_;
  std::map<ValueId, BufferId> input_buffers_;
  std::map<int64_t, BufferId> scratch_buffers_;
  BufferId output_buffer_{};
  /// The elements that the current load or store has needed so far.
  std::vector<Computed> computed_;
  /// Where the current store is. It drops lanes outside the output, so Maps need not zero them.
  std::optional<Coordinates> stored_at_;
};

}  // namespace onnxc
