// These run on the machine's OpenCL driver, which in CI is PoCL. opencl_mock.cpp makes it act like
// others.

#include <filesystem>
#include <random>
#include <thread>

#include "runtime/opencl/program_cache.h"
#include "runtime/opencl/split_buffer.h"
#include "runtime/support/system_file.h"
#include "runtime/support/text.h"
#include "tests/runtime/c_api_fixture.h"
#include "tests/runtime/plan_fixture.h"
#include "tests/runtime/runner_fixture.h"

namespace onnxc::runtime::test {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::Each;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr uint32_t kBlock = 20;
/// Shared by all tests, so that PoCL compiles each kernel once.
constexpr const char* kPoclCache = MODULE_FOLDER "/pocl-cache";

/// `sample_artifact` for OpenCL.
Artifact opencl_artifact() {
  Artifact artifact = sample_artifact();
  artifact.manifest.device = {"opencl", "opencl-1.1", {}};
  artifact.manifest.module_name = "module.cl";
  artifact.module = read_file(OPENCL_SOURCE_PATH);
  for (Launch& launch : artifact.manifest.variants[0].launches) {
    launch.grid = {kElements / kBlock, 1, 1};
    launch.block = {kBlock, 1, 1};
  }
  return artifact;
}

Artifact changed(const std::function<void(Variant&)>& change) {
  Artifact artifact = opencl_artifact();
  change(artifact.manifest.variants[0]);
  return artifact;
}

/// One process of the runner, on the mock. Its home is `folder`, which can outlast it.
class Process : public RunnerClient {
 public:
  Process(const Folder& folder, const std::string& settings, const std::string& flags = "")
      : log_(folder.path("log")) {
    fs::remove(log_);
    start("exec 2>/dev/null; unset XDG_CACHE_HOME ONNXC_OPENCL_CACHE; export HOME=" +
              to_shell_word(folder.path("home")) + " POCL_CACHE_DIR=" + to_shell_word(kPoclCache) +
              " ONNXC_OPENCL_LIBRARY=" + to_shell_word(OPENCL_MOCK_PATH) +
              " MOCK_LOG=" + to_shell_word(log_) + " " + settings,
          flags);
  }

  BlobId input() { return store(view_of(sample_input())); }
  std::string load_error(const Artifact& artifact) {
    return error_of([&] { load(artifact); });
  }

  /// Loads the sample as a user's program would, checks its result, and returns what was built.
  std::vector<std::string> deploy() {
    const Handle handle = ask(LoadTarRequest{store(tar_of(opencl_artifact()))}).handle;
    const std::vector<std::string> built = logged("build ");
    EXPECT_EQ(run<float>(handle, {input()}), sample_output());
    EXPECT_EQ(logged("build "), built);
    return built;
  }

  /// The rest of each line of the mock's log that starts with `prefix`.
  std::vector<std::string> logged(const std::string& prefix) const {
    std::vector<std::string> rests;
    for (const std::string& line : split(read_system_file(log_), '\n')) {
      if (line.starts_with(prefix)) rests.push_back(line.substr(prefix.size()));
    }
    return rests;
  }

 private:
  std::string log_;
};

class OpenCl : public ::testing::Test {
 protected:
  std::vector<std::string> deploy(const std::string& settings = "") {
    return Process(folder, settings).deploy();
  }

  std::vector<fs::path> cached(const std::string& cache = "home/.cache/onnxc/opencl") const {
    std::error_code absent;
    return {fs::directory_iterator(folder.path(cache), absent), fs::directory_iterator()};
  }

  Folder folder;
};

TEST_F(OpenCl, PassesOffsetsAndIntegersAndPoisonsWhatIsSkipped) {
  Process runner(folder, "");
  const Handle skipping = runner.load(
      changed([](Variant& variant) { variant.launches[0].grid[0] = kElements / kBlock - 1; }));
  const std::vector<float> output = runner.run<float>(skipping, {runner.input()});
  EXPECT_EQ(output[1], sample_output()[1]);
  EXPECT_TRUE(std::isnan(output.back()));
  EXPECT_THAT(runner.logged("host buffer"), SizeIs(2));

  const Handle reporting = runner.load(changed([](Variant& variant) {
    variant.inputs = {{"empty", ElementType::Float32, {0}}};
    variant.outputs = {{"words", ElementType::Int64, {3}}, {"none", ElementType::Bool, {0}}};
    variant.launches[0].grid[0] = 0;
    variant.launches[0].arguments = {};
    variant.launches[1].kernel = "report";
    variant.launches[1].arguments = {BufferRef{Space::Output, 0, 0, 24},
                                     BufferRef{Space::Arena, 1, 72, 0}, INT64_MIN + 1};
  }));
  EXPECT_THAT(runner.run<int64_t>(reporting, {runner.store({})}),
              ElementsAre(kBlock, 8, INT64_MIN + 1));
}

TEST_F(OpenCl, WorksLaunchByLaunchAndKeepsVariantsApart) {
  Process runner(folder, "");
  runner.expect_to_work_launch_by_launch(opencl_artifact(), /*device_clock=*/true);
  runner.expect_variants_to_be_independent(opencl_artifact());
  EXPECT_THAT(runner.logged("profiling"), SizeIs(1));
  EXPECT_THAT(cached(), IsEmpty()) << "trials must not fill the cache";
}

TEST_F(OpenCl, HasOneArenaAndOneQueueForAllVariants) {
  Process runner(folder, "");
  const Handle handle = runner.load(with_rising_variants(opencl_artifact(), 4, 4096));
  const auto objects_after = [&](uint32_t variant) {
    for (const uint32_t chosen : {variant, 0U}) {
      const std::vector<BlobId> inputs = {runner.input(), runner.store(Bytes(chosen))};
      EXPECT_EQ(runner.run<float>(handle, inputs, chosen), sample_output());
    }
    return runner.logged("made ").size() - runner.logged("released ").size();
  };
  const size_t first = objects_after(1);
  // A further variant adds nothing but its two kernels.
  EXPECT_EQ(objects_after(3), first + 2);
  EXPECT_EQ(objects_after(2), first + 4);
}

TEST_F(OpenCl, BuildsAgainFromItsOwnCopyOfTheSource) {
  Process runner(folder, "MOCK_T628=1 MOCK_ENQUEUE_add_integer=8");
  const Bytes tar = tar_of(with_rising_variants(opencl_artifact(), 2, 0));
  const Handle handle = runner.ask(LoadPathRequest{folder.write("model.tar", tar)}).handle;
  folder.write("model.tar", Bytes(tar.size(), '@'));
  EXPECT_EQ(runner.run<float>(handle, {runner.input(), runner.store({})}), sample_output());
  EXPECT_THAT(runner.logged("build "), ElementsAre("20", "16", "8"));
}

TEST_F(OpenCl, TimesByTheWallWhenTheDevicesClockIsWrong) {
  Process runner(folder, "MOCK_BACKWARD_CLOCK=1");
  runner.expect_to_work_launch_by_launch(opencl_artifact(), /*device_clock=*/false);
  const TimeRequest request = {
      .handle = runner.load(opencl_artifact()), .inputs = {runner.input()}, .kernels_only = true};
  EXPECT_THAT(runner.ask(request).run_nanoseconds,
              ElementsAre(AllOf(::testing::Gt(0), ::testing::Lt(60e9))));
}

TEST_F(OpenCl, TimesByTheWallWithoutTheWaitWhenAProfilingQueueIsRefused) {
  constexpr uint64_t kWaitNanoseconds = 1'000'000;
  Process runner(folder, "MOCK_REFUSE_PROFILING=1 MOCK_WAIT_MICROSECONDS=1000");
  runner.expect_to_work_launch_by_launch(opencl_artifact(), /*device_clock=*/false);
  const Handle handle = runner.load(opencl_artifact());

  // A time that included the wait could never be below it. A busy machine needs several tries.
  const TimeRequest request = {.handle = handle, .inputs = {runner.input()}, .kernels_only = true};
  uint64_t launch = UINT64_MAX;
  uint64_t run = UINT64_MAX;
  for (int attempt = 0; attempt < 200 && std::max(launch, run) >= kWaitNanoseconds; ++attempt) {
    const ProfileReply profile = runner.ask(ProfileRequest{handle, {runner.input()}, 0, 1});
    launch = std::min(launch, profile.launch_nanoseconds.at(0).at(0));
    run = std::min(run, runner.ask(request).run_nanoseconds.at(0));
  }
  EXPECT_LT(launch, kWaitNanoseconds);
  EXPECT_LT(run, kWaitNanoseconds);
  EXPECT_THAT(runner.logged("profiling"), SizeIs(1)) << "one refusal is enough";
}

TEST_F(OpenCl, TimedRunsTakeTurnsOverCopiesOfTheWeights) {
  const BufferRef report = {Space::Arena, 0, 0, 3 * sizeof(int64_t)};
  BufferRef products;
  Process runner(folder, "");
  const Handle handle = runner.load(changed([&](Variant& variant) {
    const std::vector<Argument> arguments = variant.launches[0].arguments;
    products = range_of(arguments[2]);
    variant.arena_bytes[0] = report.size;
    variant.launches.push_back(variant.launches[0]);
    variant.launches.back().kernel = "report";
    variant.launches.back().arguments = {report, arguments[1], int64_t{0}};
  }));
  const std::vector<BlobId> inputs = {runner.input()};
  const auto read = [&](const BufferRef& range) {
    return runner.ask(StepRequest{handle, inputs, 3, 3, {range}}).ranges.at(0);
  };
  const auto offset_of_weights = [&] { return reinterpret_cast<int64_t*>(read(report).data())[1]; };
  runner.run<float>(handle, inputs);
  const Bytes expected = read(products);

  int64_t previous = 0;
  for (int request = 0; request < 2; ++request) {
    runner.ask(StepRequest{handle, inputs, 0, 0, {}});  // This poisons the products.
    runner.ask(TimeRequest{.handle = handle,
                           .inputs = inputs,
                           .weight_working_set_bytes = 1 << 20,
                           .kernels_only = true});
    EXPECT_EQ(read(products), expected);
    EXPECT_GT(offset_of_weights(), previous);
    previous = offset_of_weights();
  }
  EXPECT_EQ(runner.run<float>(handle, inputs), sample_output());
  EXPECT_EQ(offset_of_weights(), 0);
}

TEST_F(OpenCl, FollowsTheQuirksOfAT628) {
  Process runner(folder, "MOCK_T628=1 MOCK_CHATTER=1");
  const DescribeOpenClReply reply = runner.ask(DescribeOpenClRequest{});
  EXPECT_THAT(reply.device_names, ElementsAre("Mali-T628", "Mali-T628", "Cortex"));
  EXPECT_EQ(reply.device.compute_units, 4);
  EXPECT_TRUE(reply.device.is_gpu);
  EXPECT_FALSE(reply.device.simulated);
  EXPECT_THAT(reply.device.version, ::testing::StartsWith("OpenCL "));
  EXPECT_THAT(reply.device.extensions, Contains("cl_khr_byte_addressable_store"));

  const Handle handle = runner.load(
      changed([](Variant& variant) { variant.launches.resize(50, variant.launches[1]); }));
  EXPECT_EQ(runner.run<float>(handle, {runner.input()}), sample_output());
  EXPECT_THAT(runner.logged("flush"), SizeIs(2));
  const TimeRequest request = {.handle = handle, .inputs = {runner.input()}, .kernels_only = true};
  EXPECT_THAT(runner.ask(request).run_nanoseconds, ElementsAre(::testing::Gt(0)));
  runner.expect_to_work_launch_by_launch(opencl_artifact(), /*device_clock=*/false);
  EXPECT_THAT(runner.logged("profiling"), IsEmpty());
  EXPECT_THAT(runner.logged("context on "), ElementsAre("4"));
}

TEST_F(OpenCl, UsesTheDeviceThatItIsTold) {
  Process second(folder, "MOCK_T628=1", "--gpu 1");
  EXPECT_EQ(second.ask(DescribeOpenClRequest{}).device.compute_units, 2);
  second.load(opencl_artifact());
  EXPECT_THAT(second.logged("context on "), ElementsAre("2"));
  EXPECT_THAT(Process(folder, "MOCK_T628=1", "--gpu 3").load_error(opencl_artifact()),
              AllOf(HasSubstr("no OpenCL device 3"), HasSubstr("2 ('Cortex')")));
}

TEST_F(OpenCl, PrefersAGraphicsCardToAnIntegratedGpuOfMoreUnits) {
  Process runner(folder, "MOCK_T628=1 MOCK_CARD=2");
  EXPECT_EQ(runner.ask(DescribeOpenClRequest{}).device.compute_units, 2);
}

TEST_F(OpenCl, NarrowsOnlyTheKernelsThatAreGrantedLessAndCachesThat) {
  const struct {
    const char* settings;
    std::vector<std::string> builds;
    const char* multiply;
    const char* add_integer;
  } cases[] = {{"MOCK_GRANT_multiply=12", {"20", "8"}, "5x8", "5x20"},
               {"MOCK_T628=1 MOCK_ENQUEUE_add_integer=8", {"20", "16", "8"}, "5x20", "5x8"},
               {"MOCK_CREATE_multiply=8", {"20", "16", "8"}, "5x8", "5x20"},
               {"MOCK_BUILD_GROUP=8", {"20", "16", "8"}, "5x8", "5x8"},
               {"POCL_MAX_WORK_GROUP_SIZE=8", {"8"}, "5x8", "5x8"}};
  for (const auto& [settings, builds, multiply, add_integer] : cases) {
    SCOPED_TRACE(settings);
    const Folder home;
    Process runner(home, settings);
    EXPECT_EQ(runner.deploy(), builds);
    EXPECT_THAT(runner.logged("launch multiply "), Contains(multiply));
    EXPECT_THAT(runner.logged("launch add_integer "), Contains(add_integer));
    EXPECT_THAT(Process(home, settings).deploy(), IsEmpty());
  }
}

TEST_F(OpenCl, NarrowsAKernelOfAPlanAtItsFirstLaunch) {
  Process runner(folder, "MOCK_T628=1 MOCK_ENQUEUE_add_to_first=8");
  const Handle handle = runner.load(artifact_for("opencl", {open_variant()}));
  const BlobId zeros = runner.store(Bytes(50 * sizeof(float)));
  EXPECT_EQ(runner.run<float>(handle, {zeros}), std::vector<float>(50, 3));
  EXPECT_THAT(runner.logged("build "), ElementsAre("20", "16", "8"));
}

TEST_F(OpenCl, GrowsAPlansBuffersUpToTheAllocationLimit) {
  Process runner(folder, "MOCK_ALLOCATION=500");
  const Handle handle = runner.load(artifact_for("opencl", {open_variant()}));
  EXPECT_THAT(runner.refusal(RunRequest{handle, {runner.store(Bytes(504))}}),
              HasSubstr("largest buffer has 500; use smaller inputs"));
  EXPECT_EQ(runner.run<float>(handle, {runner.store(Bytes(500))}), std::vector<float>(125, 3));
}

TEST_F(OpenCl, DoesNotBlameASmallKernelForTheGroupsOfALargeOne) {
  const Artifact artifact = changed([](Variant& variant) {
    variant.launches[1].kernel = "add_alone";
    variant.launches[1].block[0] = 1;
  });
  Process refusing(folder, "MOCK_BUILD_GROUP=8");
  EXPECT_EQ(refusing.run<float>(refusing.load(artifact), {refusing.input()}), sample_output());
  EXPECT_THAT(refusing.logged("build "), ElementsAre("20", "16", "8"));

  Process small(folder, "POCL_MAX_WORK_GROUP_SIZE=8");
  EXPECT_EQ(small.run<float>(small.load(artifact), {small.input()}), sample_output());
  EXPECT_THAT(small.logged("build "), ElementsAre("8"));
}

TEST_F(OpenCl, ReleasesEveryObjectAlsoAfterAFailure) {
  Process runner(folder, "MOCK_T628=1 MOCK_ENQUEUE_add_integer=16");
  const Handle handle = runner.load(opencl_artifact());
  EXPECT_EQ(runner.run<float>(handle, {runner.input()}), sample_output());
  runner.ask(ReleaseRequest{handle});
  EXPECT_THAT(
      runner.load_error(changed([](Variant& variant) { variant.launches[1].kernel = "absent"; })),
      HasSubstr("no kernel 'absent'"));
  EXPECT_THAT(runner.load_error(changed([](Variant& variant) {
    variant.launches[1].arguments.emplace_back(int64_t{1});
  })),
              HasSubstr("arguments to kernel"));
  EXPECT_THAT(runner.logged("made "), ::testing::Not(IsEmpty()));
  EXPECT_EQ(runner.logged("released ").size(), runner.logged("made ").size());
}

TEST_F(OpenCl, AsksForExactDivisionWhereItIsOfferedAndNeverForFastMath) {
  for (const auto& [division, option] :
       {std::pair("exact", " -cl-fp32-correctly-rounded-divide-sqrt"), {"loose", ""}}) {
    Process runner(folder, std::string("MOCK_DIVISION=") + division);
    runner.load(opencl_artifact());
    EXPECT_THAT(runner.logged("options "), ElementsAre(std::string("-cl-std=CL1.1 -w") + option));
  }
}

TEST_F(OpenCl, IsCleanUnderOclgrindAndSaysThatItIsSimulated) {
  folder.write("model.tar", tar_of(opencl_artifact()));
  const CommandResult result = folder.run(
      "export ONNXC_OPENCL_CACHE=cache; for start in cold warm; do oclgrind --check-api "
      "--data-races --max-wgsize 16 --log $start.log " +
      to_shell_word(RUNNER_PATH) + " bench model.tar --seconds 1ms --json || exit; done");
  EXPECT_EQ(result.status, 0) << result.output;
  EXPECT_THAT(result.output, HasSubstr(R"("timing": "simulated")"));
  EXPECT_EQ(folder.run("cat cold.log warm.log").output, "");
}

TEST_F(OpenCl, KeepsADriversChatterOutOfTheRunnersJson) {
  folder.write("model.tar", tar_of(opencl_artifact()));
  const CommandResult result = folder.run(
      "MOCK_CHATTER=1 ONNXC_OPENCL_CACHE=off POCL_CACHE_DIR=" + to_shell_word(kPoclCache) +
      " ONNXC_OPENCL_LIBRARY=" + to_shell_word(OPENCL_MOCK_PATH) + " " +
      to_shell_word(RUNNER_PATH) + " bench model.tar --seconds 1ms --json 2>errors");
  EXPECT_THAT(result.output, ::testing::MatchesRegex("\\{.*\\}\n"));
  EXPECT_THAT(read_system_file(folder.path("errors")), HasSubstr("a driver's banner"));
}

TEST_F(OpenCl, SaysWhenNoWorkGroupFits) {
  EXPECT_THAT(Process(folder, "MOCK_BUILD_GROUP=0").load_error(opencl_artifact()),
              HasSubstr("Work-group too large"));
  EXPECT_THAT(Process(folder, "MOCK_T628=1 MOCK_GRANT_multiply=1 MOCK_ENQUEUE_multiply=0")
                  .load_error(opencl_artifact()),
              HasSubstr("cannot launch kernel 'multiply': CL_OUT_OF_RESOURCES"));
  EXPECT_THAT(Process(folder, "MOCK_LOCAL_MEMORY_HOG=multiply").load_error(opencl_artifact()),
              HasSubstr("needs 1099511627776 bytes of local memory, but"));
}

TEST_F(OpenCl, SplitsWeightsAndArenasAtTheAllocationLimit) {
  // y = x * w0 * w1 - 3, with each pair of ranges back to back and the second one not aligned.
  Artifact artifact = changed([](Variant& variant) {
    const BufferRef first = {Space::Arena, 1, 0, kTensorBytes};
    const BufferRef second = {Space::Arena, 1, kTensorBytes, kTensorBytes};
    variant.arena_bytes[1] = 2 * kTensorBytes;
    variant.launches.insert(variant.launches.begin(), variant.launches[0]);
    variant.launches[0].arguments[2] = first;
    variant.launches[1].arguments = {
        first, BufferRef{Space::Weights, 0, kTensorBytes, kTensorBytes}, second};
    variant.launches[2].arguments[0] = second;
  });
  const std::vector<float> twos(kElements, 2);
  artifact.weights.insert(artifact.weights.end(), view_of(twos).begin(), view_of(twos).end());
  std::vector<float> arena(2 * kElements);
  std::vector<float> output = sample_output();
  for (uint32_t i = 0; i < kElements; ++i) {
    arena[i] = output[i] + 3;
    arena[kElements + i] = 2 * arena[i];
    output[i] = 2 * arena[i] - 3;
  }
  Process runner(folder, "MOCK_ALLOCATION=500");
  const Handle handle = runner.load(artifact);
  EXPECT_EQ(runner.run<float>(handle, {runner.input()}), output);
  const StepRequest step = {
      handle, {runner.input()}, 0, 2, {{Space::Arena, 1, 0, 2 * kTensorBytes}}};
  EXPECT_EQ(ByteView(runner.ask(step).ranges.at(0)).text(), view_of(arena).text());

  move_range(artifact.manifest.variants[0].launches[2].arguments[0], -4);
  EXPECT_THAT(runner.load_error(artifact), AllOf(HasSubstr("arena 1 has 800 bytes at offset 0"),
                                                 HasSubstr("largest buffer has 500")));
}

TEST(OpenClSplit, KeepsOverlappingRangesTogetherAndAligned) {
  std::mt19937 random(5);
  int several = 0;
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<opencl::Span> used(random() % 8);
    for (opencl::Span& span : used) {
      span.begin = random() % 3000;
      span.end = span.begin + 1 + random() % 100;
    }
    const std::vector<opencl::Span> pieces = opencl::split_around(used, 800, "it");
    several += pieces.size() > 1 ? 1 : 0;
    const auto piece_of = [&](opencl::Span span) {
      return std::ranges::find_if(pieces,
                                  [&](opencl::Span piece) { return span.begin < piece.end; });
    };
    for (const opencl::Span span : used) {
      const auto piece = piece_of(span);
      ASSERT_NE(piece, pieces.end());
      EXPECT_TRUE(piece->begin % 64 == 0 && piece->end - piece->begin <= 800);
      EXPECT_TRUE(piece->begin <= span.begin && span.end <= piece->end);
      for (const opencl::Span other : used) {
        EXPECT_TRUE(span.end <= other.begin || other.end <= span.begin || piece_of(other) == piece);
      }
    }
  }
  EXPECT_GT(several, 100);
}

TEST_F(OpenCl, BuildsNothingOnASecondStartUnlessTheDriverChanged) {
  Process first(folder, "");
  EXPECT_THAT(first.deploy(), SizeIs(1));
  const std::vector<std::string> calls = first.logged("");
  EXPECT_LT(std::ranges::find(calls, "kernel add_integer"), std::ranges::find(calls, "binary"));
  EXPECT_THAT(deploy(), IsEmpty());
  EXPECT_THAT(deploy("MOCK_VERSION=r18p0"), SizeIs(1));
  EXPECT_THAT(deploy("MOCK_VERSION=r18p0"), IsEmpty());
  for (const std::string stage : {"create", "build", "kernel"}) {
    EXPECT_THAT(deploy("MOCK_REJECT_BINARY=" + stage), SizeIs(1)) << stage;
  }
}

TEST_F(OpenCl, MendsADamagedCacheAndDoesWithoutOne) {
  deploy();
  ASSERT_THAT(cached(), SizeIs(1));
  fs::resize_file(cached()[0], fs::file_size(cached()[0]) / 2);
  EXPECT_THAT(deploy(), SizeIs(1));
  EXPECT_THAT(deploy(), IsEmpty());
  EXPECT_THAT(deploy("ONNXC_OPENCL_CACHE=off"), SizeIs(1));
  // Not even root can make a folder there.
  EXPECT_THAT(deploy("HOME=/proc/self"), SizeIs(1));
  deploy("ONNXC_OPENCL_CACHE=" + to_shell_word(folder.path("else/where")));
  EXPECT_THAT(cached("else/where"), SizeIs(1));
}

TEST_F(OpenCl, CacheRefusesEveryDamagedByteAndEvictsTheLeastRecentlyUsed) {
  const opencl::ProgramCache cache(folder.path("cache"), 300);
  const Bytes binary(100, 7);
  cache.store("a", binary);
  const fs::path entry = cached("cache").at(0);
  Bytes bytes = read_file(entry);
  for (uint8_t& byte : bytes) {
    byte ^= 1;
    folder.write("cache/" + entry.filename().string(), bytes);
    EXPECT_EQ(cache.load("a"), std::nullopt);
    byte ^= 1;
  }
  cache.store("a", binary);
  cache.store("b", binary);
  const std::string foreign = folder.write("cache/notes.txt", Bytes(1000));
  for (const fs::path& path : cached("cache")) {
    fs::last_write_time(path,
                        fs::last_write_time(path) - std::chrono::hours(path == entry ? 2 : 1));
  }
  EXPECT_EQ(cache.load("a"), binary);
  cache.store("c", binary);
  EXPECT_EQ(cache.load("a"), binary);
  EXPECT_EQ(cache.load("b"), std::nullopt);
  EXPECT_EQ(cache.load("c"), binary);
  EXPECT_TRUE(fs::exists(foreign));
}

TEST_F(OpenCl, GivesARemedyForNoLibraryAndForNoPlatform) {
  EXPECT_THAT(Process(folder, "ONNXC_OPENCL_LIBRARY=libabsent.so").refusal(DescribeOpenClRequest{}),
              AllOf(HasSubstr("no OpenCL library: libabsent.so"), HasSubstr("ocl-icd-libopencl1")));
  EXPECT_THAT(Process(folder, "ONNXC_OPENCL_LIBRARY=libm.so.6").load_error(opencl_artifact()),
              HasSubstr("libm.so.6 lacks clGetPlatformIDs"));
  Process runner(folder, "ONNXC_OPENCL_LIBRARY=libOpenCL.so.1 OCL_ICD_VENDORS=" +
                             to_shell_word(folder.path("")));
  EXPECT_THAT(runner.load_error(opencl_artifact()),
              AllOf(HasSubstr("no OpenCL platform"), HasSubstr("/etc/OpenCL/vendors")));
  EXPECT_EQ(runner.run<float>(runner.load(sample_artifact()), {runner.input()}), sample_output());
}

TEST_F(OpenCl, NamesAVendorsLibraryThatDoesNotLoad) {
  folder.write("libmali.so", Bytes(1000));
  Process runner(folder, "ONNXC_OPENCL_LIBRARY= LD_LIBRARY_PATH=" + to_shell_word(folder.path("")) +
                             " OCL_ICD_VENDORS=" + to_shell_word(folder.path("")));
  EXPECT_THAT(runner.refusal(DescribeOpenClRequest{}),
              AllOf(HasSubstr("libmali.so does not load ("), HasSubstr("invalid ELF header"),
                    ::testing::Not(HasSubstr("libMali.so"))));
}

TEST_F(OpenCl, FindsAVendorsLibraryThatTheLoaderDoesNotList) {
  fs::create_symlink(OPENCL_MOCK_PATH, folder.path("libmali.so"));
  Process runner(folder, "ONNXC_OPENCL_LIBRARY= MOCK_T628=1 LD_LIBRARY_PATH=" +
                             to_shell_word(folder.path("")));
  // The loader yields only a CPU here. On a machine with a real GPU, the search rightly ends there.
  EXPECT_TRUE(runner.ask(DescribeOpenClRequest{}).device.is_gpu);
}

TEST_F(OpenCl, ExplainsArtifactsThatItRefusesAndCarriesOn) {
  Process runner(folder, "");
  Artifact artifact = opencl_artifact();
  artifact.module.push_back('@');
  EXPECT_THAT(runner.load_error(artifact),
              AllOf(HasSubstr("CL_BUILD_PROGRAM_FAILURE; update the driver"), HasSubstr("log:\n"),
                    HasSubstr("error")));
  artifact = opencl_artifact();
  artifact.manifest.device.features = {"cl_khr_byte_addressable_store", "cl_absent"};
  EXPECT_THAT(runner.load_error(artifact),
              AllOf(HasSubstr("needs cl_absent, but"), HasSubstr("has only cl_")));
  artifact.manifest.device.architecture = "opencl-9";
  EXPECT_THAT(runner.load_error(artifact), HasSubstr("update the onnxc runtime"));
  EXPECT_THAT(
      runner.load_error(changed([](Variant& variant) { variant.launches[1].block[1] = 2; })),
      HasSubstr("several dimensions"));
  EXPECT_THAT(runner.load_error(changed([](Variant& variant) {
    variant.launches[1].arguments.emplace_back(int64_t{1});
  })),
              HasSubstr("arguments to kernel 'add_integer'"));
  EXPECT_EQ(runner.run<float>(runner.load(opencl_artifact()), {runner.input()}), sample_output());
}

TEST_F(OpenCl, GivesARemedyWhenTheDriverRefusesTheBuildOptions) {
  EXPECT_THAT(Process(folder, "MOCK_REJECT_OPTIONS=1").load_error(opencl_artifact()),
              HasSubstr("CL_INVALID_BUILD_OPTIONS; update the driver"));
}

TEST_F(OpenCl, ExitsAfterAFaultThatOnlyAnEventShows) {
  Process runner(folder, "MOCK_FAULT=multiply");
  const RunRequest request = {runner.load(opencl_artifact()), {runner.input()}};
  EXPECT_THAT(runner.refusal(request),
              AllOf(HasSubstr("kernel 'multiply'"), HasSubstr("restarts")));
  EXPECT_EQ(runner.exit_status(), 1);
}

class OpenClCaller : public CApi {
 protected:
  OpenClCaller() {
    setenv("POCL_CACHE_DIR", kPoclCache, 1);
    setenv("ONNXC_OPENCL_CACHE", "off", 1);
  }
};

TEST_F(OpenClCaller, FailsARunWithAnIndexOutOfRange) {
  ASSERT_EQ(load(with_checks(opencl_artifact())), ONNXC_OK) << onnxc_last_error();
  expect_findings_to_fail_a_run();
}

TEST_F(OpenClCaller, SharesAModuleBetweenThreadsAndTakesOnlyHostBuffers) {
  ASSERT_EQ(load(opencl_artifact()), ONNXC_OK) << onnxc_last_error();
  create_and_bind(0);
  expect_failure(onnxc_executor_bind_device_input(executor, 0, input.data(), kTensorBytes),
                 ONNXC_UNSUPPORTED, "bind host buffers");
  expect_failure(onnxc_executor_run_on_stream(executor, nullptr), ONNXC_UNSUPPORTED, "for OpenCL");
  std::jthread other([&] {
    onnxc_executor* own = nullptr;
    ASSERT_EQ(onnxc_executor_create(module, nullptr, &own), ONNXC_OK);
    const std::vector<float> zeros(kElements);
    std::vector<float> result(kElements);
    onnxc_executor_bind_input(own, 0, zeros.data(), kTensorBytes);
    onnxc_executor_bind_output(own, 0, result.data(), kTensorBytes);
    for (int run = 0; run < 20; ++run) {
      EXPECT_EQ(onnxc_executor_run(own), ONNXC_OK);
      EXPECT_THAT(result, Each(-3));
    }
    onnxc_executor_release(own);
  });
  for (int run = 0; run < 20; ++run) expect_sample_result();
  other.join();

  expect_a_run_without_allocations();
}

}  // namespace
}  // namespace onnxc::runtime::test
