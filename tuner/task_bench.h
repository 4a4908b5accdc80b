#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "backends/common/config.h"
#include "devices/device.h"
#include "runtime/format/artifact.h"
#include "tuner/test_problem.h"

namespace onnxc {

/// An artifact that runs one task, with a variant for each of some configs. Its inputs are the
/// task's that are not constant.
using Batch = std::shared_ptr<const runtime::Artifact>;

/// A config that has been built.
struct Contender {
  Config config;
  Batch batch;
  uint32_t variant = 0;
};

struct BenchSettings {
  Backend backend = Backend::Cpu;
  int threads = 1;
  /// The whole model's weights. A task's are timed as if that many had passed through the caches
  /// since their last use, as they will have.
  uint64_t model_weight_bytes = 0;
};

/// Checks and times configs of one task on one device. All functions throw DeviceFailure.
///
/// A machine's speed drifts by more than good configs differ, so a challenger is never compared
/// with an old time or with another board's: it and the champion are timed in turns.
class TaskBench {
 public:
  TaskBench(const TestProblem& problem, Device& device, const BenchSettings& settings);

  /// The other functions do this as they need to.
  runtime::Handle load(const Batch& batch);
  /// Frees the device of the other batches.
  void keep_only(const Batch& batch);

  void check_output(const Contender& contender);
  /// The seconds of one run, from one short turn.
  double time(const Contender& contender);

  struct Result {
    double seconds = 0;
    /// Its time over the champion's, in the same turns, if there was one.
    std::optional<double> ratio;
    bool has_won = false;
  };
  Result race(const Contender& challenger, const std::optional<Contender>& champion);

 private:
  struct Loaded {
    runtime::Handle handle = 0;
    /// The life of the runner in which `handle` is valid.
    std::optional<int> generation;
    std::set<uint32_t> launched_variants;
    /// A simulated time is taken once: it is slow to get, and no truer the second time.
    std::map<uint32_t, double> simulated_seconds;
  };

  std::vector<runtime::BlobId> store_inputs();
  double begin_runs(const Contender& contender, int runs);

  const TestProblem& problem_;
  Device& device_;
  BenchSettings settings_;
  bool is_simulated_;
  std::map<Batch, Loaded> loaded_;
};

}  // namespace onnxc
