#pragma once

// This is the part of a plan's interpreter that needs no device, so reports use it too. Failures
// throw `Error`.

#include <vector>

#include "runtime/format/manifest.h"

namespace onnxc::runtime {

using Dimensions = std::vector<int64_t>;

/// Reservations hold what a variant needs before its first step.
struct Reservations {
  struct Arena {
    uint64_t bytes = 0;
    uint64_t keep = 0;
  };
  std::vector<Arena> arenas;
  uint64_t scratch_bytes = 0;
};

/// Registers give values to the sizes of one variant, which must outlive them.
class Registers {
 public:
  explicit Registers(const Variant& variant)
      : variant_(variant), values_(variant.plan ? variant.plan->registers : 0) {}

  int64_t operator[](Size size) const {
    return size.is_register() ? values_[size.source().index] : size.constant();
  }
  void set(Register target, int64_t value) { values_[target.index] = value; }

  /// Returns a size that counts something, and refuses a negative one.
  uint64_t count(Size size) const {
    const int64_t value = (*this)[size];
    if (value < 0) refuse_negative(value);
    return value;
  }
  BufferRef resolve(const ByteRange& range) const {
    return {range.space, range.index, count(range.offset), count(range.size)};
  }

  /// Sets the registers of an input's or state's open axes. The tensor must take the shape.
  void set_extents(const TensorInfo& tensor, const Dimensions& shape);
  /// Writes the tensor's present shape to `shape`, and returns its bytes.
  uint64_t measure(const TensorInfo& tensor, Dimensions& shape) const;

  void execute(const step::Compute& compute);
  void execute(const step::Require& require) const;
  /// Runs the prologue, once the registers of the inputs and states are set.
  void run_prologue(Reservations& needs);

 private:
  [[noreturn]] static void refuse_negative(int64_t value);
  void run_prologue(const std::vector<Step>& steps, Reservations& needs);

  const Variant& variant_;
  std::vector<int64_t> values_;
};

/// Returns the registers after the prologue. `shapes` has those of the inputs and then, unless the
/// states are fresh, those of the states. If `needs` is not null, it gets what the prologue
/// reserves.
Registers registers_at(const Variant& variant, const std::vector<Dimensions>& shapes,
                       Reservations* needs = nullptr);

/// Returns the typical shapes of the inputs and then of the states.
std::vector<Dimensions> typical_shapes(const Variant& variant);

/// Returns the inputs and then the states, as a request to the runner lists them.
std::vector<TensorInfo> inputs_and_states(const Variant& variant);

}  // namespace onnxc::runtime
