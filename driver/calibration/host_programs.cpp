#include "driver/calibration/host_programs.h"

#include <list>
#include <memory>

#include "devices/device_target.h"
#include "driver/artifact/build_artifact.h"
#include "driver/artifact/loaded_model.h"
#include "driver/pipeline.h"
#include "tuner/weight_budget.h"

namespace onnxc {
namespace {

/// Configs are chosen for this many threads on any machine, since they decide the order of sums.
constexpr int kThreadsOfConfigs = 4;

runtime::Artifact build_untuned(Graph graph, const Target& target) {
  StepLog steps;
  const uint64_t imported_bytes = weight_bytes(graph);
  const TaskGraph program = optimize(std::move(graph), target, steps, {Precision::Fp32});
  const std::vector<Workload> workloads =
      find_workloads_within(weight_budget(program, imported_bytes, kDefaultMaxSize, 1), program,
                            target, kThreadsOfConfigs);
  std::vector<Selection> fallbacks;
  fallbacks.reserve(workloads.size());
  for (const Workload& workload : workloads) fallbacks.push_back({workload.fallback().config});
  return build_artifact(program, workloads, fallbacks, target, steps);
}

/// A Host holds the runner, and the models that are loaded in it.
class Host {
 public:
  using Models = std::list<LoadedModel>;

  explicit Host(const DeviceAddress& local)
      : device_(local), target_(best_target_for(device_.description())) {}

  Models::iterator load(Graph graph) {
    for (; !retired_.empty(); retired_.pop_front()) retired_.front().release();
    return models_.emplace(models_.end(), device_, build_untuned(std::move(graph), target_), 0);
  }

  /// The next load frees the model, because that can fail, and a destructor must not.
  void retire(Models::iterator model) { retired_.splice(retired_.end(), models_, model); }

  std::vector<Tensor> run(LoadedModel& model, const std::vector<Tensor>& inputs) {
    throw_if_interrupted();
    std::vector<Tensor> outputs = model.run(inputs);
    for (const Tensor& input : inputs)
      device_.drop(runtime::checksum({input.bytes().data(), input.bytes().size()}));
    return outputs;
  }

 private:
  Device device_;
  Target target_;
  Models models_;
  Models retired_;
};

}  // namespace

ProgramBuilder host_programs(const DeviceAddress& local) {
  return [host = std::make_shared<Host>(local)](Graph graph) -> Program {
    const auto loaded = host->load(std::move(graph));
    const std::shared_ptr<LoadedModel> model(
        &*loaded, [host, loaded](LoadedModel*) { host->retire(loaded); });
    return [host, model](const std::vector<Tensor>& inputs) { return host->run(*model, inputs); };
  };
}

}  // namespace onnxc
