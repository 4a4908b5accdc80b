#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "runtime/cpu/topology.h"
#include "runtime/cuda/device.h"
#include "runtime/executor.h"
#include "runtime/protocol/messages.h"
#include "runtime/runner/timing.h"

namespace onnxc::runtime {

/// A Session holds the blobs and loaded artifacts of the runner's client.
class Session {
 public:
  /// Every load and description is for GPU number `gpu`.
  explicit Session(size_t gpu) : gpu_(gpu) {}

  /// Turns every failure into an `ErrorReply`. Unless that is fatal, the session is still sound.
  Reply answer(const Frame& request);

  // Unlike `answer`, the `serve` functions throw their failures.
  HelloReply serve(const HelloRequest& request);
  DescribeCudaReply serve(const DescribeCudaRequest& request);
  DescribeOpenClReply serve(const DescribeOpenClRequest& request);
  StoreBlobReply serve(const StoreBlobRequest& request);
  DoneReply serve(const DropBlobRequest& request);
  LoadReply serve(const LoadRequest& request);
  LoadReply serve(const LoadTarRequest& request);
  LoadReply serve(const LoadPathRequest& request);
  PrecompileReply serve(const PrecompileRequest& request);
  RunReply serve(const RunRequest& request);
  TimeReply serve(const TimeRequest& request);
  ProfileReply serve(const ProfileRequest& request);
  StepReply serve(const StepRequest& request);
  DoneReply serve(const ReleaseRequest& request);

  const Module& module(Handle handle) { return loaded(handle).executor->module(); }

 private:
  struct Loaded {
    std::unique_ptr<Executor> executor;
    CpuList cpus;  ///< The executor's workers run on these CPUs.
  };

  LoadReply load(const std::function<LoadedArtifact()>& read, uint32_t threads, bool cache_programs,
                 ByteView precompiled = {});
  void keep_context_for(const LoadedArtifact& artifact);
  const SharedBytes& blob(BlobId id) const;
  Loaded& loaded(Handle handle);
  Executor& bind(Handle handle, size_t variant, const std::vector<BlobId>& inputs,
                 const std::vector<Dimensions>& shapes);

  size_t gpu_;
  /// The context outlives the handles, because making it anew for each trial would take longer than
  /// the trial.
  std::optional<cuda::Context> cuda_context_;
  std::map<BlobId, SharedBytes> blobs_;
  std::map<Handle, Loaded> loaded_;
  Handle last_handle_ = 0;
  WeightRotation rotation_;
};

}  // namespace onnxc::runtime
