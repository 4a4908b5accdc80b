#pragma once

#include <functional>
#include <memory>

#include "frontend/ops/control_flow.h"

namespace onnxc {

/// This is what one trip of a loop gives.
struct TripResults {
  ValueId goes_on{};  ///< This is a Bool scalar.
  OnnxValues carried;
  std::vector<ValueId> rows;
};

/// A TripWriter adds one trip of a loop to `region`. The carried values belong to that region.
using TripWriter =
    std::function<TripResults(Region& region, const Extent& trip, const OnnxValues& carried)>;

/// A LoopDraft imports a loop's body as a subgraph. Its owner may then add the loop, or unroll it.
class LoopDraft {
 public:
  /// Throws UserError if the body cannot be a subgraph, as when it grows a sequence.
  LoopDraft(OpContext& op, const Extent& most_trips, OnnxValues initial,
            const TripWriter& write_trip);

  /// Returns whether the body never says to stop.
  bool only_counts() const;
  /// Returns whether the trips might be decided while compiling, one after another.
  bool may_be_decided() const;

  /// Adds the While, and returns the carried values followed by the scan outputs.
  OnnxValues add();

 private:
  /// Returns false if a carried value changes an extent that was taken to stay. It is then opened.
  bool try_body(const TripWriter& write_trip, int attempt);
  TensorType stacked_type(size_t output, std::vector<Extent>& sizes);

  OpContext& op_;
  Extent most_trips_;
  Extent trip_;
  OnnxValues initial_;
  std::vector<TensorType> carried_;
  std::vector<Extent> varying_;
  std::unique_ptr<InnerRegion> body_;
};

}  // namespace onnxc
