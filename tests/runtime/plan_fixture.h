#pragma once

// These models have plans, and use one kernel that each back end's test module has.

#include "tests/runtime/fixtures.h"

namespace onnxc::runtime::test {

/// A PlanBuilder appends steps to `*steps`, which starts as the prologue.
class PlanBuilder {
 public:
  PlanBuilder() : steps(&variant.plan.emplace().prologue) {}

  Register new_register() { return {variant.plan->registers++}; }
  void end_prologue() { steps = &variant.plan->steps; }
  void add(Step::Action action) { steps->push_back({std::move(action)}); }
  /// Returns the steps that `build` adds.
  std::vector<Step> block(const std::function<void()>& build);

  Register compute(SizeOp op, Size a, Size b);
  Register bytes_of(Size floats) { return compute(SizeOp::Multiply, floats, sizeof(float)); }
  Register read(const ByteRange& from);
  uint32_t new_arena(uint64_t bytes = 0);
  /// Adds an input that is a list of floats, and returns its length.
  Register open_input(const std::string& name, int64_t min = 0, int64_t max = kUnbounded);
  /// Adds an input that is one int64, and returns its bytes.
  ByteRange integer_input(const std::string& name);
  void open_output(Register length, int64_t max = kUnbounded);
  /// Launches `to[i] = from[i] + addend` for `count` floats.
  void add_to_first(const ByteRange& from, const ByteRange& to, Size addend, Size count);

  Variant variant;
  std::vector<Step>* steps;
};

/// Returns an artifact for "cpu", "cuda" or "opencl". Its weights are the sample's.
Artifact artifact_for(const std::string& backend, const std::vector<Variant>& variants);

/// y = x + 3, by way of an arena, for `min` to `max` elements.
Variant open_variant(int64_t min = 0, int64_t max = kUnbounded);

/// Takes x and `trips`. Trip t appends x + t + 1 to a late output, and a loop carries that sum.
Variant looping_variant();

/// Takes x and `finding`, which a check reads last. The state "history" gets x appended in place,
/// and y is its new value. The state "sum" has two elements, and is replaced by itself plus 1.
Variant stateful_variant();

}  // namespace onnxc::runtime::test
