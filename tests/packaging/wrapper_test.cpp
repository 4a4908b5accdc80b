#include <gmock/gmock.h>

#include <fstream>
#include <iterator>
#include <onnxc/runtime.hpp>

namespace onnxc {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Property;
using testing::Throws;

auto throws_error(onnxc_status status, const std::string& text) {
  return Throws<Error>(
      AllOf(Property(&Error::status, status), Property(&Error::what, HasSubstr(text))));
}

std::vector<float> run_on_ones(Module module) {
  const std::vector<float> input(module.input(0).elements(), 1);
  std::vector<float> output(module.output(0).elements());
  Executor first(module, 2);
  first.bind_input(0, input);
  first.set_input_shape(0, module.input(0).shape);
  module = Module(nullptr);

  Executor moved = std::move(first);
  EXPECT_EQ(moved.prepare_variant(), 0U);
  moved.bind_output(0, output);
  moved.run();
  return output;
}

TEST(Wrapper, AMovedExecutorOutlivesItsModuleFromFileOrMemory) {
  std::ifstream file(ARTIFACT_PATH, std::ios::binary);
  const std::string tar{std::istreambuf_iterator<char>(file), {}};
  const std::vector<float> output = run_on_ones(Module::load_file(ARTIFACT_PATH));
  EXPECT_THAT(output, testing::Contains(testing::Ne(0)));
  EXPECT_EQ(run_on_ones(Module::load_memory(tar.data(), tar.size())), output);
  EXPECT_EQ(run_on_ones(Module::map_file(ARTIFACT_PATH)), output);
}

TEST(Wrapper, GivesTheShapesAndOutputsOfAnOpenBatch) {
  const Module module = Module::load_file(OPEN_ARTIFACT_PATH);
  TensorInfo input = module.input(0);
  EXPECT_EQ(input.elements(), 0U);
  EXPECT_THAT(input.axes.at(0), testing::FieldsAre("batch", 1, 4, testing::_));
  input.shape[0] = 3;
  const std::vector<float> images(input.elements(), 1);
  Executor executor(module, 1);
  executor.bind_input(0, images);
  EXPECT_THAT(executor.output_shape(0), testing::ElementsAre(3, 10));
  std::vector<float> bound(30);
  executor.bind_output(0, bound);
  executor.run();

  executor.own_output(0);
  executor.run();
  const TensorView owned = executor.output(0);
  EXPECT_NE(owned.data, bound.data());
  EXPECT_EQ(owned.to_vector<float>(), bound);
  EXPECT_THAT([&] { owned.to_vector<int32_t>(); }, throws_error(ONNXC_INVALID_ARGUMENT, "float32"));
}

TEST(Wrapper, SetsReadsAndResetsState) {
  const Module module = Module::load_file(STATEFUL_ARTIFACT_PATH);
  ASSERT_EQ(module.state_count(), 1U);
  const TensorInfo image = module.state(0);
  const std::vector<float> ones(image.elements(), 1);
  Executor executor(module, 1);
  executor.own_output(0);
  executor.set_state(0, image.shape, ones.data(), image.bytes);
  executor.run();
  EXPECT_EQ(executor.output(0).to_vector<float>(), run_on_ones(Module::load_file(ARTIFACT_PATH)));
  EXPECT_EQ(executor.state(0).to_vector<float>(), ones);
  executor.reset_state();
  EXPECT_EQ(executor.state(0).to_vector<float>(), std::vector<float>(ones.size()));
}

TEST(Wrapper, FailuresAreExceptionsWithStatusAndCause) {
  EXPECT_THAT([] { Module::load_file("absent.tar"); }, throws_error(ONNXC_IO_ERROR, "absent.tar"));
  EXPECT_THAT([] { Module::load_folder("absent"); }, throws_error(ONNXC_IO_ERROR, "absent"));

  const Module module = Module::load_file(ARTIFACT_PATH);
  Executor executor(module, 1);
  const TensorInfo info = module.input(0);
  const std::vector<int32_t> integers(info.elements());
  const std::vector<float> too_few(1);
  EXPECT_THAT([&] { executor.bind_input(0, integers); },
              throws_error(ONNXC_INVALID_ARGUMENT, "is float32, and the vector holds int32"));
  EXPECT_THAT([&] { executor.bind_input(0, too_few); },
              throws_error(ONNXC_INVALID_ARGUMENT, std::to_string(info.bytes)));
  EXPECT_THAT([&] { executor.run(); }, throws_error(ONNXC_INVALID_ARGUMENT, info.name));
}

}  // namespace
}  // namespace onnxc
