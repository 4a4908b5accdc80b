#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <random>

#include "runtime/cpu/cpu_features.h"
#include "runtime/cpu/topology.h"
#include "runtime/cuda/api.h"
#include "runtime/protocol/messages.h"
#include "runtime/runner/timing.h"
#include "tests/runtime/cuda_fixture.h"
#include "tests/runtime/runner_fixture.h"

namespace onnxc::runtime::test {
namespace {

using ::testing::Each;

std::optional<ChannelFault> fault_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const ChannelError& error) {
    return error.fault();
  }
  return std::nullopt;
}

Bytes wire_bytes(const Frame& frame) {
  const Pipe pipe;
  Channel(-1, pipe.writer()).send(frame, patient());
  Bytes bytes(4096);
  bytes.resize(read(pipe.reader(), bytes.data(), bytes.size()));
  return bytes;
}

/// The frame as a version `step` after this one would send it, by the layout in docs/runner.md.
Bytes of_another_version(const Frame& frame, int step) {
  Bytes bytes = wire_bytes(frame);
  bytes[8] += step;
  const uint64_t header_checksum = checksum({&bytes[8], 24});
  std::memcpy(&bytes[32], &header_checksum, sizeof header_checksum);
  return bytes;
}

Bytes future_hello() { return of_another_version(encode_request(HelloRequest{}), 1); }

/// The fault on receiving `bytes` and then the end, after one sound frame.
std::optional<ChannelFault> fault_on_receiving(ByteView bytes) {
  Pipe pipe;
  pipe.put(wire_bytes({}));
  pipe.put(bytes);
  pipe.close_writer();
  Channel channel(pipe.reader(), -1);
  channel.receive(patient());
  return fault_of([&] { channel.receive(patient()); });
}

TEST(Channel, TellsDamageFromAnEndAndFromAnotherVersion) {
  Bytes bytes = wire_bytes({7, {1, 2, 3}});
  EXPECT_EQ(fault_on_receiving(bytes), std::nullopt);
  for (size_t i = 0; i < bytes.size(); ++i) {
    EXPECT_EQ(fault_on_receiving({bytes.data(), i}), ChannelFault::Closed) << i;
    bytes[i] ^= 0x10;
    EXPECT_EQ(fault_on_receiving(bytes), ChannelFault::Corrupt) << i;
    bytes[i] ^= 0x10;
  }
  EXPECT_EQ(fault_on_receiving(future_hello()), ChannelFault::VersionMismatch);
}

TEST(Channel, SaysWhichProgramToUpdate) {
  const auto complaint = [](const Frame& frame, int step) {
    const Pipe pipe;
    pipe.put(of_another_version(frame, step));
    return error_of([&] { Channel(pipe.reader(), -1).receive(patient()); });
  };
  using ::testing::EndsWith;
  EXPECT_THAT(complaint(encode_reply(DoneReply{}), -1), EndsWith("onnxc-runner on the device"));
  EXPECT_THAT(complaint(encode_reply(DoneReply{}), 1), EndsWith("update onnxc"));
  EXPECT_THAT(complaint(encode_request(HelloRequest{}), -1), EndsWith("update onnxc"));
}

TEST(Channel, TimesOutInBothDirections) {
  const Pipe pipe;
  Channel channel(pipe.reader(), pipe.writer());
  EXPECT_EQ(fault_of([&] { channel.receive(deadline_after(0.01)); }), ChannelFault::TimedOut);
  EXPECT_EQ(fault_of([&] { channel.send({0, Bytes(8 << 20)}, deadline_after(0.01)); }),
            ChannelFault::TimedOut);
}

TEST(Channel, SurvivesAClosedReader) {
  Pipe pipe;
  pipe.close_reader();
  EXPECT_EQ(fault_of([&] { Channel(-1, pipe.writer()).send({}, patient()); }),
            ChannelFault::Closed);
}

volatile std::sig_atomic_t alarms = 0;

TEST(Channel, LetsThePredicateDecideAfterASignal) {
  const Pipe pipe;
  const auto previous = std::signal(SIGALRM, [](int) { alarms = alarms + 1; });
  ualarm(2000, 2000);
  Channel channel(pipe.reader(), -1, [] { return alarms >= 3; });
  EXPECT_EQ(fault_of([&] { channel.receive(patient()); }), ChannelFault::Interrupted);
  EXPECT_GE(alarms, 3);
  ualarm(0, 0);
  std::signal(SIGALRM, previous);
}

TEST(Messages, RefuseEveryOtherLengthAndSurviveDamage) {
  const Frame whole = encode_request(TimeRequest{1, {2, 3}, 4, 5, 6, 0.5, 7});
  EXPECT_EQ(encode_request(decode_request(whole)).payload, whole.payload);
  EXPECT_EQ(fault_of([&] { decode_reply(whole); }), ChannelFault::Corrupt);
  for (size_t size = 0; size < whole.payload.size() + 8; ++size) {
    Frame frame = whole;
    frame.payload.resize(size);
    EXPECT_EQ(fault_of([&] { decode_request(frame); }).has_value(), size != whole.payload.size());
  }
  std::mt19937 random(4);
  for (int trial = 0; trial < 2000; ++trial) {
    Frame frame = {static_cast<uint32_t>(random() % std::variant_size_v<Request>), whole.payload};
    frame.payload[random() % frame.payload.size()] = random();
    Bytes again;
    if (!fault_of([&] { again = encode_request(decode_request(frame)).payload; })) {
      ASSERT_EQ(again, frame.payload);
    }
  }
}

class Runner : public ::testing::Test, public RunnerClient {};

TEST_F(Runner, DescribesTheDeviceAfterABannerAndEndsWithItsInput) {
  start(R"(printf 'Welcome\n\211ONN')");
  const HelloReply hello = ask(HelloRequest{});
  EXPECT_EQ(channel.noise(), "Welcome\n\x89ONN");
  EXPECT_EQ(hello.device.architecture, kArchitecture);
  EXPECT_EQ(hello.device.features, cpu_features());
  EXPECT_FALSE(hello.device.emulated);
  EXPECT_EQ(hello.device.runner_build, kArchitecture);
  EXPECT_EQ(hello.device.kernel_version, read_system_file("/proc/sys/kernel/osrelease"));
  EXPECT_THAT(hello.device.glibc_version, ::testing::StartsWith("2."));
  EXPECT_GT(hello.device.free_memory_bytes, 0);
  EXPECT_GT(hello.device.memory_bytes, hello.device.free_memory_bytes);
  EXPECT_TRUE(hello.device.clusters.at(0).big);
  const BlobId tar = store(tar_of(sample_artifact()));
  EXPECT_EQ(ask(LoadTarRequest{tar, 0}).threads, hello.device.default_threads);
  requests.close_writer();
  EXPECT_EQ(exit_status(), 0);
}

/// A runner on two or more real CPUs, that sees made-up files in place of some of the system's.
class DisguisedRunner : public Runner {
 protected:
  void SetUp() override {
    if (cpus.size() < 2) GTEST_SKIP() << "needs two CPUs";
    const CommandResult trial = folder.run(unshare + "mount --bind . /sys/devices/system/cpu");
    if (trial.status == 0) return;
    if (std::getenv("ONNXC_TESTS_ARE_PRIVILEGED") == nullptr) GTEST_SKIP() << trial.output;
    FAIL() << trial.output;
  }

  /// `bind` is what follows `mount --bind`.
  void start_with(const std::string& bind) {
    const std::string script = "mount --bind " + bind + " && exec " + to_shell_word(RUNNER_PATH);
    start("cd " + to_shell_word(folder.path("")) + "; exec " + unshare + "sh -c " +
          to_shell_word(script));
  }

  const std::string unshare = "unshare --user --map-root-user --mount ";
  Folder folder;
  CpuList cpus = allowed_cpus();
};

TEST_F(DisguisedRunner, StartsNoMoreThreadsThanItsQuotaPaysFor) {
  folder.write("mountinfo", std::string("9 1 0:9 / . rw - cgroup2 none rw\n"));
  folder.write("cpu.max", std::string("100000 100000\n"));
  start_with("mountinfo /proc/$$/mountinfo");
  EXPECT_EQ(ask(HelloRequest{}).device.default_threads, 1);
  const BlobId tar = store(tar_of(sample_artifact()));
  EXPECT_EQ(ask(LoadTarRequest{tar, 0}).threads, 1);
  EXPECT_EQ(ask(LoadTarRequest{tar, 2}).threads, 2);
}

TEST_F(DisguisedRunner, TimesOnABigCoreAndThenHasAllCoresAgain) {
  for (const int cpu : cpus) {
    const std::string name = "cpu" + std::to_string(cpu);
    std::filesystem::create_directory(folder.path(name));
    folder.write(name + "/cpu_capacity", std::to_string(cpu == cpus.back() ? 1024 : 400));
  }
  start_with(". /sys/devices/system/cpu");
  const auto mask_of = [](const std::string& process) {
    return value_of_key(read_system_file("/proc/" + process + "/status"), "Cpus_allowed_list");
  };
  const Handle ending =
      ask(LoadTarRequest{
              store(tar_of(probe_artifact("report", 4, {int64_t{0}, int64_t{0}, int64_t{0}})))})
          .handle;
  ask(TimeRequest{ending, {}});
  EXPECT_EQ(mask_of(std::to_string(pid)), mask_of("self"));

  const Handle hanging = ask(LoadTarRequest{store(tar_of(probe_artifact("hang", 1)))}).handle;
  channel.send(encode_request(TimeRequest{hanging, {}}), patient());
  EXPECT_TRUE(
      eventually([&] { return mask_of(std::to_string(pid)) == std::to_string(cpus.back()); }));
}

TEST_F(Runner, LoadsInThreeWaysAndKeepsEachHandle) {
  start();
  const Folder folder;
  const Bytes tar = tar_of(sample_artifact());
  const LoadReply from_path = ask(LoadPathRequest{folder.write("model.tar", tar), 3});
  EXPECT_EQ(from_path.threads, 3);
  EXPECT_GT(from_path.load_nanoseconds, 0);
  EXPECT_EQ(store(tar), checksum(tar));
  const std::vector<Handle> handles = {from_path.handle, load(sample_artifact()),
                                       ask(LoadTarRequest{checksum(tar), 1}).handle};
  ask(DropBlobRequest{checksum(tar)});
  const BlobId input = store(view_of(sample_input()));
  for (const Handle handle : handles) {
    EXPECT_EQ(run<float>(handle, {input}), sample_output());
    ask(ReleaseRequest{handle});
    EXPECT_THAT(refusal(RunRequest{handle, {input}}), HasSubstr("no handle"));
  }
}

TEST_F(Runner, ShowsUnwrittenOutputsAndArenasAsNan) {
  start();
  for (const size_t launch : {0, 1}) {
    Artifact artifact = sample_artifact();
    artifact.manifest.variants[0].launches[launch].grid = {kElements - 1, 1, 1};
    const std::vector<float> output = run<float>(load(artifact), {store(view_of(sample_input()))});
    EXPECT_EQ(output.front(), sample_output().front());
    EXPECT_TRUE(std::isnan(output.back()));
  }
}

TEST_F(Runner, AnswersBadRequestsAndCarriesOn) {
  start();
  const Handle handle = load(sample_artifact());
  const BlobId input = store(view_of(sample_input()));
  EXPECT_THAT(refusal(RunRequest{handle, {}}), HasSubstr("takes 1 inputs, not 0"));
  EXPECT_THAT(refusal(RunRequest{handle, {5}}), HasSubstr("no blob 5"));
  EXPECT_THAT(refusal(RunRequest{handle, {store({})}}), HasSubstr("takes 400 bytes"));
  EXPECT_THAT(refusal(TimeRequest{handle, {input}, 0, 2, 1}), HasSubstr("exceeds max_runs"));
  EXPECT_THAT(refusal(LoadTarRequest{input}), HasSubstr("not a tar archive"));
  EXPECT_THAT(refusal(LoadPathRequest{"absent.tar"}), HasSubstr("No such file"));
  EXPECT_THAT(refusal(LoadRequest{graph_json(sample_artifact()), module_bytes(), input}),
              HasSubstr("weights.bin is damaged"));
  channel.send({99, {}}, patient());
  EXPECT_THAT(std::get<ErrorReply>(decode_reply(channel.receive(patient()))).message,
              HasSubstr("kind 99"));
  EXPECT_EQ(run<float>(handle, {input}), sample_output());
}

TEST_F(Runner, TimesWithinTheRunLimitsAndThenSleeps) {
  start();
  const Handle handle = load(sample_artifact());
  const BlobId input = store(view_of(sample_input()));
  EXPECT_EQ(ask(TimeRequest{handle, {input}, 2, 3, 50, 0}).run_nanoseconds.size(), 3);
  const TimeReply reply = ask(TimeRequest{handle, {input}, 2, 3, 50, 1000});
  EXPECT_EQ(reply.run_nanoseconds.size(), 50);
  EXPECT_THAT(reply.run_nanoseconds, Each(::testing::Gt(0)));
  EXPECT_GT(reply.peak_rss_bytes, 100000);
  for (const auto& task :
       std::filesystem::directory_iterator("/proc/" + std::to_string(pid) + "/task")) {
    EXPECT_TRUE(eventually([&] { return is_asleep(task.path()); }));
  }
}

TEST_F(Runner, WorksLaunchByLaunchAndKeepsVariantsApart) {
  start();
  expect_to_work_launch_by_launch(sample_artifact(), /*device_clock=*/false);
  expect_variants_to_be_independent(sample_artifact());
}

TEST_F(Runner, RotatesCopiesOfTheWeights) {
  start();
  const uint64_t cases[][2] = {{0, 0},
                               {kTensorBytes, 0},
                               {kTensorBytes * 9 / 2, 5},
                               {UINT64_MAX, 64},
                               {kTensorBytes * 2, 2}};
  for (const auto& [working_set, copies] : cases) {
    const Handle handle =
        load(probe_artifact("count_addresses", 1, {BufferRef{Space::Weights, 0, 0, 4}}));
    for (int request = 0; request < 2; ++request) {
      ask(TimeRequest{handle, {}, 0, 100, 100, 0, working_set});
    }
    EXPECT_THAT(run<uint64_t>(handle), ElementsAre(copies + 1)) << working_set;
  }
}

TEST_F(Runner, ClosesTheChannelWhenAKernelCrashes) {
  start();
  const Handle handle = load(probe_artifact("crash", 1));
  EXPECT_EQ(fault_of([&] { run<uint64_t>(handle); }), ChannelFault::Closed);
}

TEST_F(Runner, EndsWhenItsClientLeavesDuringAHang) {
  start();
  const RunRequest request = {load(probe_artifact("hang", 1)), {}};
  EXPECT_EQ(fault_of([&] { call(channel, request, deadline_after(0.05)); }),
            ChannelFault::TimedOut);
  requests.close_writer();
  EXPECT_EQ(exit_status(), 1);
}

TEST_F(Runner, TellsAClientOfAnotherVersion) {
  start("exec 2>/dev/null");
  requests.put(future_hello());
  EXPECT_THAT(
      std::get<ErrorReply>(decode_reply(channel.receive(patient()))).message,
      AllOf(HasSubstr("onnxc speaks protocol version " + std::to_string(kProtocolVersion + 1)),
            HasSubstr("update onnxc-runner")));
  EXPECT_EQ(exit_status(), 1);
}

TEST_F(Runner, IsNotMistakenForAProgramThatOnlyTalks) {
  start("exec yes");
  EXPECT_EQ(fault_of([&] { ask(HelloRequest{}); }), ChannelFault::Corrupt);
}

TEST(RunnerCommand, ExplainsItself) {
  const Folder folder;
  const std::string runner = to_shell_word(RUNNER_PATH);
  EXPECT_THAT(folder.run(runner + " --version").output, HasSubstr(kArchitecture));
  EXPECT_EQ(folder.run(runner + " --help").status, 0);
  for (const char* misuse : {" --frobnicate", " < /dev/ptmx"}) {
    const CommandResult result = folder.run(runner + misuse);
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.output, HasSubstr("usage: onnxc-runner"));
  }
}

/// A GPU on which a batch takes 8 us longer than its runs.
struct FakeTimer final : KernelTimer {
  explicit FakeTimer(double nanoseconds) : run_nanoseconds(nanoseconds) {}
  double mean_nanoseconds(uint32_t runs) override {
    batch = runs;
    return run_nanoseconds + 8000.0 / runs;
  }
  void rotate_weights(uint64_t bytes) override { working_set_bytes = bytes; }
  bool simulated() const override { return false; }

  double run_nanoseconds;
  uint32_t batch = 0;
  uint64_t working_set_bytes = 0;
};

TEST(KernelTiming, AsksTheGpuForColdWeights) {
  FakeTimer timer(1e3);
  time_kernels(timer, {.weight_working_set_bytes = 1 << 30});
  EXPECT_EQ(timer.working_set_bytes, 1 << 30);
}

TEST(KernelTiming, FillsABatchWithAbout200Microseconds) {
  for (const auto& [nanoseconds, batch] : {std::pair(0.0, 200), {2e3, 83}, {5e4, 3}, {1e9, 1}}) {
    FakeTimer timer(nanoseconds);
    const std::vector<uint64_t> samples = time_kernels(timer, {.min_runs = 4, .max_runs = 4});
    EXPECT_EQ(timer.batch, batch);
    EXPECT_EQ(samples, std::vector<uint64_t>(4, std::llround(nanoseconds + 8000.0 / batch)));
  }
}

class CudaRunner : public Runner {
 protected:
  void start_as(const std::string& device, const std::string& library_folder = SIMULATOR_FOLDER) {
    start("exec 2>/dev/null; export LD_LIBRARY_PATH=" + to_shell_word(library_folder) +
          " ONNXC_CUDA_SIM_DEVICE=" + device +
          " ONNXC_CUDA_SIM_STATS=" + to_shell_word(folder.path("launches")));
  }

  /// Starts with a driver in which each of the `symbols` only returns `status`.
  void start_with_stub(const std::vector<std::string>& symbols, int status) {
    std::string source;
    for (const std::string& symbol : symbols)
      source += "int " + symbol + "() { return " + std::to_string(status) + "; }\n";
    folder.write("stub.c", source);
    ASSERT_EQ(
        folder.run(to_shell_word(C_COMPILER) + " -shared -fPIC stub.c -o libcuda.so.1").status, 0);
    start_as("none", folder.path(""));
  }

  Folder folder;
};

TEST_F(CudaRunner, DescribesTheGpuButNotOnHello) {
  start_as("jetson-tx2");
  const auto maps = [&] { return read_system_file("/proc/" + std::to_string(pid) + "/maps"); };
  ask(HelloRequest{});
  EXPECT_THAT(maps(), ::testing::Not(HasSubstr("libcuda")));
  const CudaDescription gpu = ask(DescribeCudaRequest{}).device;
  EXPECT_THAT(maps(), HasSubstr("libcuda"));
  EXPECT_THAT(gpu, ::testing::FieldsAre("onnxc simulator: Jetson TX2", 6, 2, 2, 1300000, 10020,
                                        uint64_t{8} << 30, true));
}

TEST_F(CudaRunner, SaysThatThereIsNoDeviceAndStillRunsCpuCode) {
  start_as("none");
  EXPECT_THAT(refusal(DescribeCudaRequest{}), HasSubstr("CUDA_VISIBLE_DEVICES"));
  EXPECT_THAT(error_of([&] { load(cuda_artifact()); }), HasSubstr("CUDA error 100"));
  EXPECT_EQ(run<float>(load(sample_artifact()), {store(view_of(sample_input()))}), sample_output());
}

TEST_F(CudaRunner, SaysThatThereIsNoDriver) {
  start_as("none", folder.path(""));
  const std::string message = refusal(DescribeCudaRequest{});
  if (read_system_file("/proc/" + std::to_string(pid) + "/maps").find("/libcuda.so") !=
      std::string::npos) {
    GTEST_SKIP() << "this machine has a libcuda, which a test cannot hide";
  }
  EXPECT_THAT(message,
              AllOf(HasSubstr("no CUDA driver: libcuda.so.1"), HasSubstr("install NVIDIA's")));
}

TEST_F(CudaRunner, TakesTheToolkitsStubForNoDriver) {
#define NAME(member, symbol, ...) #symbol,
  start_with_stub({ONNXC_CUDA_CORE_FUNCTIONS(NAME)}, 34);
  EXPECT_THAT(refusal(DescribeCudaRequest{}),
              AllOf(HasSubstr("no CUDA driver"), HasSubstr(folder.path("libcuda.so.1 is only"))));
}

TEST_F(CudaRunner, NamesTheSymbolThatADriverLacks) {
  start_with_stub({"cuInit"}, 0);
  EXPECT_THAT(refusal(DescribeCudaRequest{}), HasSubstr("lacks cuDriverGetVersion"));
}

TEST_F(CudaRunner, PoisonsOutputsAndArenas) {
  start_as("h100");
  const BlobId positive = store(view_of(sample_input()));
  const BlobId negative = store(view_of(std::vector<float>(kElements, -1)));
  const Handle handle = load(cuda_artifact());
  EXPECT_EQ(run<float>(handle, {positive}), sample_output());
  EXPECT_THAT(run<float>(handle, {negative}), Each(::testing::IsNan()));

  // Here the first launch is the one that skips, and the simulator refuses to read poison.
  Artifact artifact = cuda_artifact();
  std::vector<Launch>& launches = artifact.manifest.variants[0].launches;
  const Argument x = launches[0].arguments[0];
  launches[0] = launches[1];
  launches[0].arguments = {x, int64_t{0}, launches[1].arguments[0]};
  const Handle skipping = load(artifact);
  EXPECT_EQ(run<float>(skipping, {positive})[5], 2);
  EXPECT_THAT(refusal(RunRequest{skipping, {negative}}), HasSubstr("uninitialised"));
}

TEST_F(CudaRunner, WorksLaunchByLaunchAndKeepsVariantsApart) {
  start_as("jetson-tx2");
  expect_to_work_launch_by_launch(cuda_artifact(), /*device_clock=*/true);
  expect_variants_to_be_independent(cuda_artifact());
}

TEST_F(Runner, UsesTheGpuThatItIsTold) {
  start("export LD_LIBRARY_PATH=" + to_shell_word(SIMULATOR_FOLDER), "--gpu 5");
  EXPECT_THAT(refusal(DescribeCudaRequest{}), HasSubstr("no CUDA device 5"));
  EXPECT_THAT(error_of([&] { load(cuda_artifact()); }), HasSubstr("no CUDA device 5"));
}

TEST_F(CudaRunner, TimesKernelsOnceOnTheSimulator) {
  start_as("jetson-nano");
  TimeRequest request = {
      load(cuda_artifact()), {store(view_of(sample_input()))}, 2, 3, 3, 0, 1 << 20};
  EXPECT_EQ(ask(request).run_nanoseconds.size(), 3);
  EXPECT_EQ(take_launches(folder), std::string(10, 'g'));
  request.kernels_only = true;
  const std::vector<uint64_t> first = ask(request).run_nanoseconds;
  EXPECT_THAT(first, ElementsAre(::testing::Gt(0)));
  EXPECT_EQ(take_launches(folder), "gg");
  EXPECT_EQ(ask(request).run_nanoseconds, first);

  request.handle = load(sample_artifact());
  EXPECT_EQ(ask(request).run_nanoseconds.size(), 3);
}

TEST_F(CudaRunner, ExitsAfterAFaultButNotAfterARefusal) {
  start_as("jetson-nano");
  const BlobId input = store(view_of(sample_input()));
  const auto is_fatal = [&](const Artifact& artifact) -> std::optional<bool> {
    try {
      ask(TimeRequest{.handle = load(artifact), .inputs = {input}, .kernels_only = true});
    } catch (const RequestError& error) {
      return error.fatal();
    }
    return std::nullopt;
  };
  EXPECT_EQ(is_fatal(with_ptx("mul.rn", "frobnicate")), false);
  EXPECT_EQ(is_fatal(with_launch(1, [](Launch& launch) { launch.grid[1] = 65536; })), false);
  EXPECT_EQ(is_fatal(faulting_artifact()), true);
  EXPECT_EQ(exit_status(), 1);
}

}  // namespace
}  // namespace onnxc::runtime::test
