#include "driver/tuning/smoke_test.h"

#include "backends/templates.h"
#include "driver/artifact/build_artifact.h"
#include "ir/graph_builder.h"
#include "ir/printer.h"
#include "passes/fuse_tasks.h"

namespace onnxc {
namespace {

/// Builds `x * weights + x`, which exercises an input, a weight, vectors and several blocks.
Graph tiny_graph() {
  const TensorType type{ElementType::Float32, {16, 64}};
  Graph graph;
  GraphBuilder b(graph);
  const ValueId x = b.input("x", type);
  const ValueId weights = b.constant(
      Tensor::generate(type, [](int64_t i) { return Scalar::from_float(static_cast<double>(i)); }));
  b.output("y", b.elementwise({x, weights},
                              [](const std::vector<Expr>& e) { return e[0] * e[1] + e[0]; }));
  return graph;
}

}  // namespace

SmokeTest::SmokeTest(const Target& target)
    : target_(target), problem_(fuse_tasks(tiny_graph()).tasks.at(0)) {
  kernel_.config = candidates_for(problem_.task(), target, 1).front().config;
  kernel_.batch = std::make_shared<const runtime::Artifact>(
      build_task_artifact(problem_.task(), kernel_.config, target));
}

void SmokeTest::run_on(Device& device) const {
  TaskBench bench(problem_, device, {.backend = target_.backend()});
  std::string_view step = "load";
  try {
    bench.load(kernel_.batch);
    step = "run";
    bench.check_output(kernel_);
    step = "time";
    bench.time(kernel_);
    bench.keep_only(nullptr);
  } catch (const DeviceFailure& failure) {
    if (failure.cause() == FailureCause::DeviceLost) throw;
    const bool is_wrong = failure.cause() == FailureCause::WrongOutput;
    throw DeviceFailure(
        failure.cause(),
        fmt::format("the device {} cannot {} a tiny test kernel for {}{}: {}{}",
                    quote(device.address().name), step, target_.name(),
                    is_wrong ? " correctly" : "", failure.what(),
                    is_wrong ? "; suspect its driver, its power supply or its clocks" : ""));
  }
}

}  // namespace onnxc
