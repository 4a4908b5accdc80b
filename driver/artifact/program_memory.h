#pragma once

#include <set>
#include <vector>

#include "driver/artifact/plan_builder.h"
#include "passes/plan_memory.h"
#include "runtime/format/manifest.h"

namespace onnxc {

/// A Location is where some bytes start in the buffers of a run.
struct Location {
  runtime::Space space = runtime::Space::Arena;
  uint32_t index = 0;
  Extent offset = 0;
  /// If this is set, the location is a whole arena, and whoever writes it must reserve its bytes.
  bool can_grow = false;
  /// This many bytes are in use already, and must survive growth.
  Extent kept_bytes = 0;
};

/// VariantMemory adds a variant's arenas, and the steps that make them grow.
class VariantMemory {
 public:
  VariantMemory(runtime::Variant& variant, PlanBuilder& plan) : variant_(variant), plan_(plan) {}

  Location new_arena(int64_t bytes = 0);
  /// Within a branch or a loop, this returns an arena that earlier subprograms may have used.
  /// Elsewhere it
  /// returns a new one. An arena of 0 bytes is one that grows.
  Location take_arena(int64_t bytes = 0);
  /// Runs `body`, and then frees the arenas that it took.
  void lend_arenas(const std::function<void()>& body);
  /// Does nothing unless the location can grow.
  void reserve(const Location& location, const Extent& bytes);
  void reserve_thread_scratch(const Extent& bytes);
  runtime::ByteRange range(const Location& location, const Extent& bytes);

 private:
  /// An ArenaPool lends its arenas in order, and gets them back in the opposite order.
  struct ArenaPool {
    std::vector<Location> arenas;
    size_t lent = 0;
  };

  runtime::Variant& variant_;
  PlanBuilder& plan_;
  /// A loop may swap the memory of an arena that grows, so one of fixed size is never among those.
  ArenaPool fixed_;
  ArenaPool growing_;
  /// The prologue already makes these reservations. Scratch is filed under the index -1.
  std::map<int64_t, std::set<Extent, ByFormula>> reserved_early_;
};

/// ProgramMemory places the memory plan of a program, or of a branch or a loop's body, in its
/// variant.
class ProgramMemory {
 public:
  /// `inputs` and `outputs` locate the program's ports. Its arenas are added to the variant.
  ProgramMemory(MemoryPlan plan, std::vector<Location> inputs, std::vector<Location> outputs,
                VariantMemory& variant);

  const MemoryPlan& plan() const { return plan_; }
  Location locate(const Placement& placement) const;
  /// The value must be no constant.
  Location locate(ValueId value) const { return locate(plan_.placements[value].value()); }

 private:
  MemoryPlan plan_;
  std::vector<Location> inputs_;
  std::vector<Location> outputs_;
  std::vector<Location> arenas_;
};

}  // namespace onnxc
