// An index out of range fails the run on every machine, wherever it lies among the others.

#include <gmock/gmock.h>

#include "driver/artifact/build_artifact.h"
#include "driver/artifact/loaded_model.h"
#include "frontend/index_checks.h"
#include "ir/evaluator.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"
#include "tests/support/operator_network.h"

namespace onnxc::test {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr int64_t kTableRows = 10;

/// Looks up two lists of ids, and then does more work, whose tensors must not displace the
/// findings.
Graph checked_lookups(int64_t count) {
  OperatorNetwork net;
  const ValueId table = net.weights({kTableRows});
  const ValueId tokens = net.b.input("tokens", {ElementType::Int64, {count}});
  const ValueId kinds = net.b.input("kinds", {ElementType::Int32, {1}});
  IndexChecks checks(net.graph, net.known);
  checks.add(net.ops, {"words", "Gather"}, tokens, {"indices", {0, kTableRows - 1}});
  checks.add(net.ops, {"kind", "Gather"}, kinds, {"indices", {0, 1}});
  ValueId result = net.b.map({count}, [&](const Coordinates& at) {
    return net.b.read(table, {cast(net.b.read(tokens, at), ElementType::Index)}) +
           net.b.read(table, {cast(net.b.read(kinds, {0}), ElementType::Index)});
  });
  for (int i = 0; i < 2; ++i) result = net.b.scan(result, 0, Combiner::Max);
  return net.finish({result});
}

std::vector<Tensor> lookup_inputs(const std::vector<int64_t>& tokens, int32_t kind) {
  return {Tensor::from({ElementType::Int64, {std::ssize(tokens)}}, tokens),
          Tensor::from({ElementType::Int32, {1}}, std::vector{kind})};
}

class CheckedIndices : public MachineTest {
 protected:
  runtime::Artifact compiled(const Graph& graph) const {
    const TaskGraph program = to_tasks(graph, target);
    const std::vector<Workload> workloads = find_workloads(program, target, 2);
    std::vector<Selection> selections(workloads.size());
    std::ranges::transform(workloads, selections.begin(), [](const Workload& workload) {
      return Selection{workload.fallback().config};
    });
    StepLog steps;
    return build_artifact(program, workloads, selections, target, steps);
  }
};

TEST_P(CheckedIndices, FailARunAndLeaveTheNextOneSound) {
  for (const int64_t count : {1, machine.pace == Pace::Quick ? 9001 : 77}) {
    const Graph graph = checked_lookups(count);
    LoadedModel model(device, compiled(graph), 2);
    const std::vector<int64_t> good(count, kTableRows - 1);
    // The last of these would be valid in 32 bits.
    for (int64_t place = 0; const int64_t index : {kTableRows, int64_t{-1}, int64_t{1} << 32}) {
      std::vector<int64_t> tokens = good;
      tokens[(count - 1) * place++ / 2] = index;
      EXPECT_THAT(
          [&] { model.run(lookup_inputs(tokens, 0)); },
          ThrowsMessage<UserError>(HasSubstr(fmt::format(
              R"(value {} is out of range: node "words" (Gather) takes indices from 0 to 9)",
              index))));
    }
    EXPECT_THAT([&] { model.run(lookup_inputs(std::vector(count, INT64_MIN), 0)); },
                ThrowsMessage<UserError>(HasSubstr(R"(node "words")")));
    EXPECT_THAT([&] { model.run(lookup_inputs(good, 2)); },
                ThrowsMessage<UserError>(HasSubstr(R"(value 2 is out of range: node "kind")")));
    const std::vector<Tensor> inputs = lookup_inputs(good, 1);
    EXPECT_TRUE(are_close(model.run(inputs), evaluate(graph, inputs)));
  }
}

TEST_P(CheckedIndices, DoNotStopTimingOnMadeUpInputs) {
  OperatorNetwork net;
  const TensorType type{ElementType::Int64, {3}};
  const ValueId lengths = net.b.input("lengths", type);
  IndexChecks(net.graph, net.known).add(net.ops, {"last", "Gather"}, lengths, {"lengths", {1, 5}});
  LoadedModel model(device, compiled(net.finish({lengths})), 2);
  EXPECT_GT(model.benchmark(1e-3).runs, 0);
  EXPECT_EQ(model.time_launches(1).launch_nanoseconds.size(), 1);
  EXPECT_NO_THROW(model.run({Tensor::from(type, std::vector<int64_t>{1, 2, 5})}));
  EXPECT_THROW(model.run(model.made_up_inputs()), UserError);
}

INSTANTIATE_TEST_SUITE_P(On, CheckedIndices, testing::ValuesIn(machine_names(Pace::SlowToRun)),
                         name_of_machine);

}  // namespace
}  // namespace onnxc::test
