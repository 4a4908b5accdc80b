#pragma once

#include "ir/target.h"
#include "tuner/task_bench.h"

namespace onnxc {

/// A SmokeTest is a tiny kernel that shows whether the whole route to a device works: compiling,
/// transfer, loading, running, comparing and timing.
class SmokeTest {
 public:
  explicit SmokeTest(const Target& target);

  /// Throws DeviceFailure, which names the step that failed. Several threads may call this at once,
  /// each with its own device.
  void run_on(Device& device) const;

 private:
  Target target_;
  TestProblem problem_;
  BuiltCandidate kernel_;
};

}  // namespace onnxc
