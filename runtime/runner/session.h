#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "runtime/cuda/device.h"
#include "runtime/executor.h"
#include "runtime/protocol/messages.h"
#include "runtime/runner/timing.h"

namespace onnxc::runtime {

/// What the runner holds for its client: blobs and loaded artifacts.
class Session {
 public:
  /// Turns every failure into an `ErrorReply`. Unless that is fatal, the session is still sound.
  Reply answer(const Frame& request);

 private:
  struct Loaded {
    Executor executor;
    std::vector<Pages> outputs;
  };

  HelloReply serve(const HelloRequest& request);
  DescribeCudaReply serve(const DescribeCudaRequest& request);
  StoreBlobReply serve(const StoreBlobRequest& request);
  DoneReply serve(const DropBlobRequest& request);
  LoadReply serve(const LoadRequest& request);
  LoadReply serve(const LoadTarRequest& request);
  LoadReply serve(const LoadPathRequest& request);
  RunReply serve(const RunRequest& request);
  TimeReply serve(const TimeRequest& request);
  DoneReply serve(const ReleaseRequest& request);

  LoadReply load(const std::function<LoadedArtifact()>& read, uint32_t threads);
  const SharedBytes& blob(BlobId id) const;
  Loaded& loaded(Handle handle);
  Loaded& bind(Handle handle, const std::vector<BlobId>& inputs);

  /// Outlives the handles: making the context anew for each trial would take longer than the trial.
  std::optional<cuda::Context> cuda_context_;
  std::map<BlobId, SharedBytes> blobs_;
  std::map<Handle, Loaded> loaded_;
  Handle last_handle_ = 0;
  WeightRotation rotation_;
};

}  // namespace onnxc::runtime
