// Plans, on each driver, through the C API.

#include <numeric>
#include <random>

#include "tests/runtime/cuda_api_fixture.h"
#include "tests/runtime/plan_fixture.h"
#include "tests/runtime/runner_fixture.h"

namespace onnxc::runtime::test {
namespace {

using Floats = std::vector<float>;

Floats counting(size_t count, float first = 0) {
  Floats numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Floats floats_of(const onnxc_tensor& tensor) {
  const auto* first = static_cast<const float*>(tensor.data);
  const size_t count = tensor.bytes / sizeof(float);
  return {first, first + count};
}

class PlanRunner : public Cuda {
 protected:
  PlanRunner() {
    setenv("POCL_CACHE_DIR", MODULE_FOLDER "/pocl-cache", 1);
    setenv("ONNXC_OPENCL_CACHE", "off", 1);
  }

  void start_on(const std::string& backend, const std::vector<Variant>& variants) {
    ASSERT_EQ(load(artifact_for(backend, variants)), ONNXC_OK) << onnxc_last_error();
    ASSERT_EQ(create(2), ONNXC_OK) << onnxc_last_error();
    ASSERT_EQ(onnxc_executor_own_output(executor, 0), ONNXC_OK);
  }

  /// Binds `x`, and if the model has a second input, `number`.
  void bind_inputs(const Floats& x, int64_t number = kNoFinding) {
    input = x;
    integer = number;
    EXPECT_EQ(onnxc_executor_bind_input(executor, 0, input.data(), x.size() * sizeof(float)),
              ONNXC_OK);
    if (onnxc_module_input_count(module) > 1) {
      EXPECT_EQ(onnxc_executor_bind_input(executor, 1, &integer, sizeof integer), ONNXC_OK);
    }
  }

  onnxc_status try_run(const Floats& x, int64_t number = kNoFinding) {
    bind_inputs(x, number);
    return onnxc_executor_run(executor);
  }

  Floats run(const Floats& x, int64_t number = kNoFinding) {
    EXPECT_EQ(try_run(x, number), ONNXC_OK) << onnxc_last_error();
    onnxc_tensor result;
    if (onnxc_executor_get_output(executor, 0, &result) != ONNXC_OK) return {};
    EXPECT_THAT(std::vector(result.shape, result.shape + result.rank),
                ElementsAre(1, result.bytes / sizeof(float)));
    return floats_of(result);
  }

  Floats state(size_t index) {
    onnxc_tensor result;
    EXPECT_EQ(onnxc_executor_get_state(executor, index, &result), ONNXC_OK) << onnxc_last_error();
    return floats_of(result);
  }

  onnxc_status set_shape(size_t index, const Dimensions& shape) {
    return onnxc_executor_set_input_shape(executor, index, shape.data(), shape.size());
  }

  int64_t integer = 0;
};

class Plans : public PlanRunner, public ::testing::WithParamInterface<std::string> {
 protected:
  void start_with(const Variant& variant) { start_on(GetParam(), {variant}); }
};

INSTANTIATE_TEST_SUITE_P(Drivers, Plans, ::testing::Values("cpu", "cuda", "opencl"),
                         [](const auto& info) { return info.param; });

TEST_P(Plans, RunAtAnySizeInAnyOrder) {
  start_with(open_variant());
  std::mt19937 random(3);
  for (const size_t size : {0, 1, 20, 21, 5000, 21, 21, 0})
    EXPECT_EQ(run(counting(size)), counting(size, 3));
  for (int turn = 0; turn < 20; ++turn) {
    const size_t size = random() % (2 << random() % 14);
    EXPECT_EQ(run(counting(size, 7)), counting(size, 10));
  }
}

TEST_P(Plans, LoopCarryValuesAndGrowALateOutput) {
  start_with(looping_variant());
  // Odd numbers of trips leave the arenas swapped, and many trips outgrow the rows more than once.
  for (const auto& [size, trips] :
       {std::pair(3, 1), {50, 3}, {2000, 2}, {7, 0}, {0, 4}, {30, 701}}) {
    Floats expected;
    for (int trip = 0; trip < trips; ++trip)
      std::ranges::copy(counting(size, static_cast<float>(trip + 1)), std::back_inserter(expected));
    EXPECT_EQ(run(counting(size), trips), expected);
  }
  int64_t shape[2] = {};
  size_t bytes = 1;
  ASSERT_EQ(onnxc_executor_get_output_shape(executor, 0, shape, 2, &bytes), ONNXC_OK);
  EXPECT_THAT(shape, ElementsAre(1, ONNXC_OPEN_EXTENT));
  EXPECT_EQ(bytes, 0);
  ASSERT_EQ(onnxc_executor_bind_output(executor, 0, output.data(), kTensorBytes), ONNXC_OK);
  expect_misuse(onnxc_executor_run(executor), "only the run knows the size of output 0");
}

TEST_P(Plans, ALateOutputLastsUntilTheNextRunWhichMayTakeItAsItsInput) {
  PlanBuilder b;
  const Register n = b.open_input("x");
  const ByteRange y = {Space::Arena, b.new_arena(), 0, b.bytes_of(n)};
  b.add(step::Reserve{y.index, y.size});
  b.end_prologue();
  // If y were x, it would get 1 added twice.
  for (int turn = 0; turn < 2; ++turn) b.add_to_first({Space::Input, 0, 0, y.size}, y, 1, n);
  b.open_output(b.compute(SizeOp::Add, n, 0));
  b.variant.plan->late_outputs = {{0, y}};
  start_with(b.variant);
  for (const int size : {3000, 3000, 40, 9000}) {
    ASSERT_EQ(run(counting(size)), counting(size, 1));
    onnxc_tensor result;
    ASSERT_EQ(onnxc_executor_get_output(executor, 0, &result), ONNXC_OK);
    // Larger shapes make the working memory grow.
    size_t variant = 0;
    ASSERT_EQ(set_shape(0, {1, 20 * int64_t{size}}), ONNXC_OK);
    ASSERT_EQ(onnxc_executor_prepare_variant(executor, &variant), ONNXC_OK);
    for (int added = 1; added < 4; ++added) {
      ASSERT_EQ(floats_of(result), counting(size, static_cast<float>(added)));
      ASSERT_EQ(onnxc_executor_bind_input(executor, 0, result.data, result.bytes), ONNXC_OK);
      ASSERT_EQ(onnxc_executor_run(executor), ONNXC_OK) << onnxc_last_error();
      ASSERT_EQ(onnxc_executor_get_output(executor, 0, &result), ONNXC_OK);
    }
  }
}

TEST_P(Plans, AnOwnedOutputDoesNotGrowWhileAnInputLiesInIt) {
  PlanBuilder b;
  const Register n = b.open_input("x");
  const Register length = b.compute(SizeOp::Multiply, n, 10);
  const Register bytes = b.bytes_of(n);
  b.open_output(length);
  b.end_prologue();
  b.add_to_first({Space::Input, 0, 0, bytes}, {Space::Output, 0, 0, bytes}, 1, n);
  start_with(b.variant);
  ASSERT_EQ(try_run(counting(1000)), ONNXC_OK) << onnxc_last_error();
  onnxc_tensor result;
  ASSERT_EQ(onnxc_executor_get_output(executor, 0, &result), ONNXC_OK);
  ASSERT_EQ(onnxc_executor_bind_input(executor, 0, result.data, result.bytes), ONNXC_OK);
  expect_misuse(onnxc_executor_run(executor), "an input lies in its memory");
}

TEST_P(Plans, RunOnlyTheBranchThatIsTakenAndEnforceItsChecks) {
  PlanBuilder b;
  const Register n = b.open_input("x");
  const ByteRange number = b.integer_input("number");
  const ByteRange held = {Space::Arena, b.new_arena(8), 0, 8};
  const ByteRange y = {Space::Output, 0, 0, b.bytes_of(n)};
  b.open_output(n);
  b.end_prologue();
  b.add(step::Copy{number, held});
  const Register is_odd = b.read({Space::Arena, held.index, 0, 1});
  b.add(step::If{is_odd, b.block([&] { b.add(step::Copy{{Space::Weights, 0, 4, y.size}, y}); }),
                 b.block([&] {
                   b.add(step::Check{held, "the branch's rule"});
                   b.add_to_first({Space::Input, 0, 0, y.size}, y, 5, n);
                 })});
  start_with(b.variant);
  EXPECT_EQ(run(counting(4), 1), counting(4, 2));
  EXPECT_EQ(run(counting(500), kNoFinding), counting(500, 5));
  expect_failure(try_run(counting(4), 256), ONNXC_INVALID_INPUT,
                 "the value 256 is out of range: the branch's rule");
  expect_failure(try_run(counting(500), 1), ONNXC_INVALID_ARTIFACT,
                 "takes 2000 bytes at offset 4 of weights 0");
  onnxc_tensor stale;
  expect_misuse(onnxc_executor_get_output(executor, 0, &stale), "until a run has succeeded");
  EXPECT_EQ(run(counting(4), 1), counting(4, 2));
}

TEST_P(Plans, KeepStateThroughGrowthAndRefusals) {
  start_with(stateful_variant());
  EXPECT_EQ(state(0), Floats());
  EXPECT_EQ(state(1), Floats(2, 0));
  size_t length = 0;
  float runs = 0;
  for (const size_t added : {5, 1, 0, 1, 1500, 1, 3000}) {
    const Floats tokens = counting(added, static_cast<float>(length));
    expect_failure(try_run(Floats(added + 100, -1), 9), ONNXC_INVALID_INPUT, "the rule");
    EXPECT_EQ(state(0), counting(length));
    EXPECT_EQ(run(tokens), counting(length += added));
    EXPECT_EQ(state(1), Floats(2, ++runs));
  }
  EXPECT_EQ(set_shape(0, {1, int64_t{1} << 50}), ONNXC_OK);
  expect_failure(onnxc_executor_run(executor), ONNXC_OUT_OF_MEMORY, "cannot allocate");
  EXPECT_EQ(run(counting(1000, static_cast<float>(length))), counting(length + 1000));
  expect_failure(try_run({1}), ONNXC_INVALID_INPUT, "axis 0 (past) must lie in 0..5000; reset");

  ASSERT_EQ(onnxc_executor_reset_state(executor), ONNXC_OK);
  EXPECT_EQ(run({4}), Floats{4});
  EXPECT_EQ(state(1), Floats(2, 1));
}

TEST_P(Plans, SetStateInTheModelsOwnLayout) {
  PlanBuilder b;
  b.open_input("x");
  const Register columns = b.new_register();
  const Register fresh = b.new_register();
  b.add(step::If{fresh, {{step::Compute{columns, SizeOp::Add, 1, 0}}}, {}});
  const Register count = b.compute(SizeOp::Multiply, columns, 4);
  const ByteRange stored = {Space::Arena, b.new_arena(), 0, b.bytes_of(count)};
  b.variant.states = {{{"cache", ElementType::Float32, {2, kOpenExtent, 2}, {{1, columns}}},
                       "next",
                       stored.index,
                       fresh,
                       stored.index,
                       {2, columns, 2},
                       1}};
  b.open_output(count);
  b.end_prologue();
  b.add_to_first(stored, {Space::Output, 0, 0, stored.size}, 0, count);
  start_with(b.variant);

  const Floats cache = counting(12);
  const int64_t shape[] = {2, 3, 2};
  expect_misuse(onnxc_executor_set_state(executor, 0, shape, 2, cache.data(), 24),
                "it is float32[2, ?, 2]");
  expect_misuse(onnxc_executor_set_state(executor, 0, shape, 3, cache.data(), 24),
                "takes 48 bytes");
  expect_misuse(onnxc_executor_set_state(executor, 1, shape, 3, cache.data(), 48), "no state 1");
  ASSERT_EQ(onnxc_executor_set_state(executor, 0, shape, 3, cache.data(), 48), ONNXC_OK);
  EXPECT_THAT(run({}), ElementsAre(0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11));
  EXPECT_EQ(state(0), cache);
  ASSERT_EQ(onnxc_executor_reset_state(executor), ONNXC_OK);
  EXPECT_EQ(run({}), Floats(4, 0));
}

TEST_P(Plans, ShareTheirStateBetweenVariants) {
  Variant narrow = stateful_variant();
  narrow.inputs[0].open_axes[0].max = 1;
  Variant wide = stateful_variant();
  wide.inputs[0].open_axes[0].min = 2;
  wide.arena_bytes.push_back(64);
  start_on(GetParam(), {narrow, wide});
  size_t length = 0;
  for (const size_t added : {3, 1, 1, 2000, 1}) {
    const Floats tokens = counting(added, static_cast<float>(length));
    EXPECT_EQ(run(tokens), counting(length += added));
  }
  EXPECT_EQ(state(1), Floats(2, 5));
}

TEST_P(Plans, RefuseSizesBeyondTheMemoryAndCarryOn) {
  start_with(open_variant());
  for (const int shift : {38, 45, 60}) {
    ASSERT_EQ(set_shape(0, {1, int64_t{1} << shift}), ONNXC_OK);
    size_t variant = 0;
    expect_failure(onnxc_executor_prepare_variant(executor, &variant), ONNXC_OUT_OF_MEMORY,
                   "bytes that these sizes need");
    EXPECT_EQ(run(counting(9)), counting(9, 3));
  }
  expect_misuse(set_shape(0, {1, int64_t{1} << 62}), "overflows");
}

TEST_P(Plans, WorkThroughTheRunner) {
  RunnerClient runner;
  runner.start("export LD_LIBRARY_PATH=" + to_shell_word(SIMULATOR_FOLDER));
  const Handle handle = runner.load(artifact_for(GetParam(), {stateful_variant()}));
  const Floats tokens = counting(3, 2);
  std::vector<BlobId> inputs = {runner.store(view_of(tokens)),
                                runner.store(view_of(std::vector{kNoFinding}))};
  EXPECT_EQ(runner.run<float>(handle, inputs), tokens);
  EXPECT_EQ(runner.run<float>(handle, inputs), tokens) << "each request starts afresh";

  inputs.insert(inputs.end(), 2, runner.store(view_of(counting(2))));
  EXPECT_THAT(runner.refusal(RunRequest{handle, inputs}), HasSubstr("one shape for each"));
  const std::vector<Dimensions> shapes = {{1, 3}, {}, {2}, {2}};
  const RunReply reply = runner.ask(RunRequest{handle, inputs, 0, shapes});
  EXPECT_EQ(reply.shapes, (std::vector<Dimensions>{{1, 5}, {5}, {2}}));
  EXPECT_EQ(ByteView(reply.outputs.at(1)).text(), view_of(counting(5)).text());
  EXPECT_EQ(ByteView(reply.outputs.at(2)).text(), view_of(counting(2, 1)).text());
  EXPECT_THAT(runner.ask(ProfileRequest{handle, inputs, 0, 1, 0, shapes}).launch_nanoseconds,
              ElementsAre(ElementsAre(::testing::Gt(0), ::testing::Gt(0), ::testing::Gt(0))));

  const TimeRequest timing = {.handle = runner.load(artifact_for(GetParam(), {open_variant()})),
                              .inputs = {inputs[0]},
                              .kernels_only = true,
                              .shapes = {{1, 3}}};
  EXPECT_THAT(runner.ask(timing).run_nanoseconds, ElementsAre(::testing::Gt(0)));
}

TEST_F(PlanRunner, DescribesOpenAxesAndRefusesShapesOutsideThem) {
  start_on("cpu", {open_variant(2, 50)});
  const onnxc_tensor_info* info = nullptr;
  ASSERT_EQ(onnxc_module_input_info(module, 0, &info), ONNXC_OK);
  EXPECT_THAT(std::vector(info->shape, info->shape + 2), ElementsAre(1, ONNXC_OPEN_EXTENT));
  EXPECT_EQ(info->bytes, 0);
  EXPECT_EQ(info->axes[0].max, 1);
  const onnxc_axis_info& axis = info->axes[1];
  EXPECT_EQ(std::tuple(std::string(axis.label), axis.min, axis.max, axis.typical),
            std::tuple(std::string("n"), 2, 50, 30));

  expect_misuse(onnxc_executor_run(executor), "neither a buffer nor a shape");
  expect_misuse(set_shape(0, {1, 51}),
                "input 'x' cannot have the shape [1, 51]: axis 1 (n) must lie in 2..50");
  expect_misuse(set_shape(0, {2, 5}), "it is float32[1, n=2..50]");
  expect_misuse(try_run({1}), "must lie in 2..50");
  ASSERT_EQ(onnxc_executor_bind_input(executor, 0, output.data(), 10), ONNXC_OK);
  expect_misuse(onnxc_executor_run(executor), "10 bytes does not tell its shape");

  bind_inputs(counting(5));
  int64_t shape[2] = {};
  size_t bytes = 0;
  expect_misuse(onnxc_executor_get_output_shape(executor, 0, shape, 1, &bytes),
                "the rank 2, not 1");
  ASSERT_EQ(onnxc_executor_get_output_shape(executor, 0, shape, 2, &bytes), ONNXC_OK);
  EXPECT_THAT(shape, ElementsAre(1, 5));
  ASSERT_EQ(onnxc_executor_bind_output(executor, 0, output.data(), bytes - 4), ONNXC_OK);
  expect_misuse(onnxc_executor_run(executor),
                "float32[1, 5], which takes 20 bytes, but the buffer has 16");
  ASSERT_EQ(onnxc_executor_bind_output(executor, 0, output.data(), kTensorBytes), ONNXC_OK);
  ASSERT_EQ(onnxc_executor_run(executor), ONNXC_OK);
  EXPECT_THAT(Floats(output.begin(), output.begin() + 6), ElementsAre(3, 4, 5, 6, 7, 0));
}

TEST_F(PlanRunner, RefusesSizesThatContradictOrOverflowBeforeAnyLaunch) {
  PlanBuilder b;
  b.variant = open_variant();
  const Register n = b.variant.inputs[0].open_axes[0].extent;
  const Register m = b.open_input("mask");
  b.add(step::Require{b.compute(SizeOp::Equal, n, m), {"x has ", n, ", and mask ", m}});
  b.compute(SizeOp::Multiply, n, int64_t{1} << 60);
  b.add(step::ReserveScratch{b.compute(SizeOp::Subtract, n, 2)});
  start_on("cuda", {b.variant});
  expect_failure(try_run({1, 2, 3}), ONNXC_INVALID_INPUT, "x has 3, and mask 2");
  const auto run_both = [&](size_t size) {
    onnxc_executor_bind_input(executor, 0, output.data(), size * sizeof(float));
    onnxc_executor_bind_input(executor, 1, output.data(), size * sizeof(float));
    return onnxc_executor_run(executor);
  };
  expect_failure(run_both(8), ONNXC_INVALID_INPUT, "overflows 64 bits in multiply(8, ");
  expect_failure(run_both(1), ONNXC_INVALID_INPUT, "negative size -1");
  EXPECT_EQ(launches(), "");
  EXPECT_EQ(run_both(2), ONNXC_OK);
}

TEST_F(PlanRunner, AllocatesNothingWithinRangesOrAtSizesSeen) {
  for (const char* backend : {"cpu", "opencl"}) {
    start_on(backend, {open_variant(0, 9000)});
    for (const size_t size : {1, 9000, 17}) {
      bind_inputs(counting(size));
      if (backend == std::string("opencl")) run(input);  // The driver itself compiles now.
      expect_a_run_without_allocations();
    }
  }
  start_on("cpu", {looping_variant()});
  run(counting(3000), 9);
  for (const int trips : {9, 2}) {
    bind_inputs(counting(100 * trips), trips);
    expect_a_run_without_allocations();
  }
}

TEST_F(PlanRunner, MakesCudaGraphsOnlyForSizesThatComeAgain) {
  start_on("cuda", {open_variant(0, 1000)});
  const std::pair<size_t, const char*> runs[] = {{5, "pp"}, {6, "pp"}, {5, "gg"},
                                                 {7, "pp"}, {6, "gg"}, {5, "gg"}};
  for (const auto& [size, expected] : runs) {
    EXPECT_EQ(run(counting(size)), counting(size, 3));
    EXPECT_EQ(launches(), expected);
  }
  // The cache is bounded, and a longer cycle of sizes must not make it record at every run.
  for (int round = 0; round < 3; ++round) {
    launches();
    for (size_t size = 1; size <= 100; ++size) ASSERT_EQ(run(counting(size)), counting(size, 3));
  }
  EXPECT_EQ(launches(), std::string(128, 'g') + std::string(72, 'p'));
}

TEST_F(PlanRunner, HoldsCudaMemoryForTheLargestRunOnly) {
  const cuda::Context context(0);
  const cuda::ContextScope scope(context);
  const auto free_bytes = [] {
    size_t free = 0;
    size_t total = 0;
    EXPECT_EQ(call_simulator("cuMemGetInfo_v2", &free, &total), 0);
    return free;
  };
  start_on("cuda", {open_variant()});
  const size_t before = free_bytes();
  size_t variant = 0;
  std::set<size_t> levels;
  for (int64_t size = 1000; size <= 4'000'000; size += 1000) {
    ASSERT_EQ(set_shape(0, {1, size}), ONNXC_OK);
    ASSERT_EQ(onnxc_executor_prepare_variant(executor, &variant), ONNXC_OK);
    levels.insert(free_bytes());
  }
  // The input, the arena and the output each take 16 MB, and up to a quarter more.
  EXPECT_LE(before - free_bytes(), 3 * 20'000'000);
  EXPECT_LT(levels.size(), 30);
  release();
}

}  // namespace
}  // namespace onnxc::runtime::test
