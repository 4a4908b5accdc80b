#pragma once

#include <functional>
#include <optional>

#include "backends/config.h"
#include "runtime/format/artifact.h"
#include "tuner/device.h"
#include "tuner/test_problem.h"

namespace onnxc {

/// Builds an artifact that runs one task, by the same route as a whole model. Its inputs are the
/// task's that are not constant.
using TaskBuilder = std::function<runtime::Artifact(const Task&, const Config&)>;

struct BenchSettings {
  TaskBuilder build;
  int threads = 1;
  /// The whole model's weights. A task's are timed as if that many had passed through the caches
  /// since their last use, as they will have.
  uint64_t model_weight_bytes = 0;
};

/// Tries configs of one task on a device, and holds the best so far.
///
/// A machine's speed drifts by more than good configs differ, so a challenger is never compared
/// with an old time: it and the champion are timed in turns.
class TaskBench {
 public:
  TaskBench(const Task& task, Device& device, const BenchSettings& settings,
            bool is_simulated = false)
      : problem_(task), device_(device), settings_(settings), is_simulated_(is_simulated) {}

  struct Result {
    double seconds = 0;
    /// Its time over the champion's, in the same turns; 1 if there was none.
    double ratio = 1;
    bool is_new_champion = false;
  };
  /// Builds the config, checks its output, and only then times it. Throws DeviceFailure.
  Result challenge(const Config& config);

 private:
  struct Contender {
    runtime::Artifact artifact;
    runtime::Handle handle = 0;
    /// The life of the runner in which `handle` is valid.
    std::optional<int> generation;
    /// A simulated time is taken once: it is slow to get, and no truer the second time.
    std::optional<double> simulated_seconds;
  };

  Contender build(const Config& config) const;
  runtime::Handle load(Contender& contender);
  void unload(Contender& contender);
  std::vector<runtime::BlobId> store_inputs();
  void check_output(Contender& contender);
  double time(Contender& contender);
  Result race(Contender& challenger);
  double run_timeout(int runs) const;

  TestProblem problem_;
  Device& device_;
  const BenchSettings& settings_;
  bool is_simulated_;
  std::optional<Contender> champion_;
};

}  // namespace onnxc
