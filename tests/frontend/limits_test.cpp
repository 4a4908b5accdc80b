// Small models that ask for more than the limits allow, and ones just within them.

#include <gmock/gmock.h>
#include <onnx/onnx_pb.h>

#include "driver/pipeline.h"
#include "frontend/limits.h"
#include "passes/fold_constants.h"
#include "targets/presets.h"
#include "text_model.h"
#include "tuner/workload.h"

namespace onnxc::test {
namespace {

/// The refusal's message, or "imported".
std::string verdict_on_file(const std::filesystem::path& file) {
  try {
    import_onnx(file, {});
    return "imported";
  } catch (const UserError& error) {
    return error.what();
  }
}

std::string verdict_on(const std::string& bytes) {
  const ScratchFolder folder;
  return verdict_on_file(folder.write("model.onnx", bytes));
}

onnx::ModelProto proto_of(const std::string& graph) {
  onnx::ModelProto model;
  model.ParseFromString(model_file(17, graph));
  return model;
}

TEST(Limits, OnWhatOperatorsMake) {
  const std::pair<std::string, const char*> cases[] = {
      {R"((float[100000] x) => (float[] y) {
            a = SplitToSequence(x)  b = ConcatFromSequence<axis = 0>(a)  c = SplitToSequence(b)
            d = ConcatFromSequence<axis = 0>(c)  e = SplitToSequence(d)
            f = ConcatFromSequence<axis = 0>(e)  g = SplitToSequence(f)
            y = ConcatFromSequence<axis = 0>(g) })",
       "more than 400000 tensors"},
      {R"((float[1] x) => (float[] y) <int64 first = {0}, int64 end = {1000000}, int64 one = {1}> {
            axes = Range(first, end, one)  y = Unsqueeze(x, axes) })",
       "1000001 axes"},
      {R"((float[0] x) => (float[] y) <int64[1] count = {200000}> {
            lengths = ConstantOfShape<value = int64[1] {0}>(count)
            parts = SplitToSequence(x, lengths)  y = ConcatFromSequence<axis = 0>(parts) })",
       "more than 100000 parts"},
      {R"((float[1,1,4096,4096] x) => (float[] y) {
            y = AveragePool<kernel_shape = [1048576, 1048576], auto_pad = "SAME_UPPER">(x) })",
       "2^56 operations"},
      {"(bool[2000000000] x, int64 i) => (bool[] y) { y = Gather(x, i) }", "more than 2^30"},
      {"(bool[2,2000000000] x, int64 i) => (bool[] y) { y = Gather(x, i) }", "imported"},
  };
  for (const auto& [graph, verdict] : cases)
    EXPECT_THAT(verdict_on(model_file(17, graph)), ::testing::HasSubstr(verdict));
}

TEST(Limits, OnTables) {
  Graph graph;
  GrowthWatch watch(graph);
  const auto add = [&](const Tensor& tensor) {
    return graph.values.add({tensor.type(), {}, tensor});
  };
  const auto zeros = [](int64_t bytes) {
    return Tensor({ElementType::UInt8, {bytes}}, Bytes(bytes));
  };
  watch.note_stored(add(zeros(1)));
  const Tensor table = zeros(64 << 20);
  add(table);
  add(table.reshaped({1, table.size()}));
  EXPECT_NO_THROW(watch.check());
  add(zeros(1));
  EXPECT_THROW(watch.check(), UserError);
}

TEST(Limits, OnNodesAndFileSize) {
  onnx::ModelProto model = proto_of("(float[1] x) => (float[] y) { y = Relu(x) }");
  while (model.graph().node_size() < kMaxNodes) model.mutable_graph()->add_node();
  EXPECT_EQ(verdict_on(model.SerializeAsString()), "imported");
  model.mutable_graph()->add_node();
  EXPECT_THAT(verdict_on(model.SerializeAsString()),
              ::testing::HasSubstr("more than 250000 nodes"));

  const ScratchFolder folder;
  const auto file = folder.write("sparse.onnx", model.SerializeAsString());
  std::filesystem::resize_file(file, kMaxFileBytes + 1);
  EXPECT_THAT(verdict_on_file(file), ::testing::HasSubstr("as external data"));
}

TEST(Limits, OnNesting) {
  const onnx::ModelProto outermost = proto_of(R"(
    (float[1] x) => (float[1] y) <bool c = {1}> {
      y = If<then_branch = t () => (float[1] y) { y = Relu(x) },
             else_branch = e () => (float[1] y) { y = Neg(x) }>(c) })");
  const auto nested = [&](int depth) {
    onnx::ModelProto model = outermost;
    onnx::NodeProto* node = model.mutable_graph()->mutable_node(0);
    for (int level = 1; level < depth; ++level) {
      node = node->mutable_attribute(0)->mutable_g()->mutable_node(0);
      *node = outermost.graph().node(0);
    }
    return model.SerializeAsString();
  };
  EXPECT_EQ(verdict_on(nested(kMaxNesting)), "imported");
  for (const int depth : {kMaxNesting + 1, 200})
    EXPECT_THAT(verdict_on(nested(depth)), ::testing::HasSubstr("more than 64 deep"));
}

TEST(Limits, OnWeightsBeforeAnyIsRead) {
  onnx::ModelProto model;
  model.ParseFromString(external_data_model_file({{"location", "absent"}}));
  model.mutable_graph()->mutable_initializer(0)->set_dims(0, int64_t{1} << 31);
  EXPECT_THAT(verdict_on(model.SerializeAsString()), ::testing::HasSubstr("8 GiB"));
}

TEST(Limits, OnWhatATargetCanAddressBeforeConfigsAreListed) {
  for (const char* name : {"cuda:sm_62", "mali:t860", "armv7"}) {
    const Target target = find_target(name).value();
    StepLog steps;
    const TaskGraph program = optimize(
        import_text(17, "(float[1099511627776] x) => (float[] y) { y = Log(x) }"), target, steps);
    EXPECT_THAT([&] { find_workloads(program, target, 1); },
                ::testing::ThrowsMessage<UserError>(::testing::HasSubstr("at most 2^30")));
  }
}

TEST(Limits, LeaveSlowConstantsToRunTime) {
  Graph graph = import_text(17, R"(() => (float[] y) <int64[3] shape = {1, 262144, 1}> {
    x = ConstantOfShape(shape)  y = LRN<size = 100001>(x) })");
  fold_constants(graph);
  EXPECT_TRUE(std::ranges::any_of(graph.nodes, [](const Node& node) { return !node.is<Map>(); }));
}

}  // namespace
}  // namespace onnxc::test
