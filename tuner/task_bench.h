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

/// A batch is an artifact that runs one task, with a variant for each of several configs. It takes
/// those inputs of the task that are not constant.
using Batch = std::shared_ptr<const runtime::Artifact>;

/// A built candidate is a config that has been compiled as one variant of a batch.
struct BuiltCandidate {
  Config config;
  Batch batch;
  uint32_t variant = 0;
};

struct BenchSettings {
  Backend backend = Backend::Cpu;
  int threads = 1;
  /// In a real run, the whole model's weights, which take this many bytes, pass through the caches
  /// between two uses of a task's weights, so a trial evicts them likewise.
  uint64_t model_weight_bytes = 0;
};

/// Checks and times configs of one task on one device. All functions throw DeviceFailure.
///
/// A machine's speed drifts by more than good configs differ, so a candidate is never compared
/// with an old time or with another board's: it and the incumbent are timed in turns.
class TaskBench {
 public:
  TaskBench(const TestProblem& problem, Device& device, const BenchSettings& settings);

  /// Loads a batch onto the device, unless it is there. The other functions call this themselves.
  runtime::Handle load(const Batch& batch);
  /// Releases every other batch on the device.
  void keep_only(const Batch& batch);

  void check_output(const BuiltCandidate& candidate);
  /// Checks a task with open sizes at a small and a large one too.
  void check_other_sizes(const BuiltCandidate& candidate);
  /// Returns the seconds of one run, as the median over one turn of a few milliseconds.
  double time(const BuiltCandidate& candidate);

  struct Result {
    double seconds = 0;
    /// The ratio is the candidate's time over the incumbent's. It is empty if there was no
    /// incumbent.
    std::optional<double> ratio;
    bool has_won = false;
  };
  /// Times the candidate in turns with the incumbent. Without an incumbent, the candidate wins.
  Result compare(const BuiltCandidate& candidate, const std::optional<BuiltCandidate>& incumbent);

 private:
  struct Loaded {
    runtime::Handle handle = 0;
    /// The handle is valid only in this generation of the device, as a restarted runner forgets it.
    std::optional<int> generation;
    std::set<uint32_t> launched_variants;
    /// Each variant is simulated only once, as that is slow and a repeat would be no more accurate.
    std::map<uint32_t, double> simulated_seconds;
  };

  void check_output(const BuiltCandidate& candidate, const TestProblem& problem);
  std::vector<runtime::BlobId> store_inputs(const TestProblem& problem);
  double begin_runs(const BuiltCandidate& candidate, int runs);

  const TestProblem& problem_;
  std::optional<std::vector<TestProblem>> other_sizes_;
  Device& device_;
  BenchSettings settings_;
  bool is_simulated_;
  std::map<Batch, Loaded> loaded_;
};

}  // namespace onnxc
