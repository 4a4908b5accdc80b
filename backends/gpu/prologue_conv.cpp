#include "backends/gpu/prologue_conv.h"

#include "backends/gpu/gpu_templates.h"

namespace onnxc::gpu {
namespace {

/// TaskAccess computes the Maps that come before an anchor as it loads their results.
Task as_one_stage(Task task) {
  task.stages.clear();
  return task;
}

}  // namespace

KernelTemplate with_prologue(std::string_view name, const KernelTemplate& conv) {
  KernelTemplate fused{name, conv.version, conv.knobs};
  fused.accepts = [conv](const Task& task) {
    return task.stages.size() == 2 && task.split().front().anchor() == nullptr &&
           conv.accepts(as_one_stage(task));
  };
  fused.candidates = [name, conv](const Task& task, const Target& target, int threads) {
    std::vector<Candidate> candidates = conv.candidates(as_one_stage(task), target, threads);
    for (Candidate& candidate : candidates) candidate.config.template_name = name;
    return candidates;
  };
  fused.lower = [conv](const Task& task, const Target& target, const Config& config) {
    return conv.lower(as_one_stage(task), target, config);
  };
  return fused;
}

KernelTemplate prologue_conv() { return with_prologue("gpu_prologue_conv", implicit_gemm_conv()); }

KernelTemplate prologue_direct_conv() {
  return with_prologue("gpu_prologue_direct_conv", direct_conv());
}

}  // namespace onnxc::gpu
