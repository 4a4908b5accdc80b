#include "runtime/cuda/cuda_driver.h"

#include "runtime/cuda/kernels.h"
#include "runtime/cuda/stream.h"

namespace onnxc::runtime {
namespace cuda {
namespace {

OwnedMemory upload_weights(const Context& context, ByteView weights) {
  const ContextScope scope(context);
  OwnedMemory memory = allocate(context, weights.size(), "the weights");
  if (weights.empty()) return memory;
  // We upload on a stream and wait for it, because even a plain copy may return before the bytes
  // arrive, and not every stream would wait for that.
  const OwnedStream stream = create_stream(context, kStreamNonBlocking);
  check(api().upload(memory.get(), weights.data(), weights.size(), stream.get()),
        "copy the weights to the GPU");
  synchronize(stream.get());
  return memory;
}

class CudaProgram final : public Program {
 public:
  CudaProgram(const LoadedArtifact& artifact, const ModuleOptions& options)
      : gpu_(suitable_gpu(artifact.manifest, options.gpu)),
        context_(options.gpu),
        kernels_(context_, gpu_, artifact, options.precompiled),
        weights_(upload_weights(context_, artifact.weights.view)),
        weights_bytes_(artifact.weights.view.size()) {}

  void prepare(const Variant& variant) override {
    const ContextScope scope(context_);
    for (const Launch& launch : variant.launches) kernels_.prepare(launch);
  }

  std::unique_ptr<Workspace> create_workspace(const ExecutorOptions& /*options*/) const override {
    return create_workspace_on({context_, kernels_, weights_.get(), weights_bytes_, gpu_});
  }

 private:
  CudaDescription gpu_;
  Context context_;
  Kernels kernels_;
  OwnedMemory weights_;
  uint64_t weights_bytes_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Program> load_cuda_program(const LoadedArtifact& artifact,
                                           const ModuleOptions& options) {
  return std::make_unique<cuda::CudaProgram>(artifact, options);
}

}  // namespace onnxc::runtime
