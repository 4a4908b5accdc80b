#pragma once

#include <vector>

#include "runtime/format/registers.h"
#include "runtime/reserver.h"

namespace onnxc::runtime {

/// States hold what an executor keeps from run to run, for all its variants.
///
/// A state that a run replaces trades its buffer for that of an arena, so this also tells which of
/// the driver's buffers stands behind each arena. Without states, arena i has buffer i.
class States {
 public:
  struct Value {
    bool fresh =
        true;  ///< A fresh state has neither a shape nor content until a run has succeeded.
    Dimensions shape;
    uint64_t bytes = 0;
  };

  explicit States(const std::vector<Variant>& variants);

  const Value& operator[](size_t state) const { return values_[state]; }
  uint32_t buffer_of_state(size_t state) const { return buffers_[state]; }
  uint32_t buffer_of_arena(size_t arena) const { return buffers_[values_.size() + arena]; }
  /// The version rises whenever a state's shape, freshness or buffer changes.
  uint64_t version() const { return version_; }

  void reset();
  /// Makes the first `bytes` of `buffer` the state's value.
  void replace(size_t state, const Dimensions& shape, uint64_t bytes, uint32_t buffer);

  // These copy between the device and the model's own layout. `state` describes state `index`.
  /// A fresh state reads as zeros, with 0 for each open extent.
  void read(Stream& stream, size_t index, const State& state, Dimensions& shape, Bytes& data) const;
  void write(Stream& stream, Reserver& reserver, size_t index, const State& state,
             const Dimensions& shape, ByteView data);

 private:
  std::vector<Value> values_;
  std::vector<uint32_t> buffers_;  ///< The states' buffers come first, and then the arenas'.
  uint64_t version_ = 0;
};

}  // namespace onnxc::runtime
