#include "tests/support/machines.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "driver/artifact/build_artifact.h"
#include "driver/artifact/loaded_model.h"
#include "driver/cli/flag_values.h"
#include "driver/tuning/resolve_target.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "support/files.h"
#include "targets/presets.h"
#include "targets/target_file.h"
#include "tests/support/graphs.h"

namespace onnxc::test {
namespace {

constexpr const char* kLocalRunner = BUILD_FOLDER "/bin/onnxc-runner";

std::string emulated(const std::string& qemu, const std::string& cpu, const std::string& libraries,
                     const std::string& board) {
  return "exec:" + to_shell_line({qemu, "-cpu", cpu, "-L", libraries,
                                  BUILD_FOLDER "/boards/" + board + "/onnxc-runner"});
}

std::filesystem::path oclgrind_log() {
  return std::filesystem::temp_directory_path() / fmt::format("onnxc-oclgrind-{}.log", getpid());
}

/// With a Mali's limits, looking for races, stray accesses and misuse of the API. Its
/// optimiser is off, since that makes integers of 2 bits, which Oclgrind 21.10 does not wrap.
std::string oclgrind(int largest_group) {
  return "exec:" +
         to_shell_line({"env", "ONNXC_OPENCL_CACHE=off", "oclgrind", "--check-api", "--data-races",
                        "--uniform-writes", "--build-options", "-cl-opt-disable", "--max-wgsize",
                        std::to_string(largest_group), "--local-mem-size", "32768",
                        "--constant-mem-size", "65536", "--log", oclgrind_log(), kLocalRunner});
}

Target target_of(const Machine& machine) {
  if (machine.target != "host") return parse_target(machine.target);
  std::ostringstream unread;
  Console console(unread);
  return resolve_target({.local_device = address_of("local")}, console).target;
}

}  // namespace

std::string pocl() {
  constexpr const char* kCache = "POCL_CACHE_DIR=" BUILD_FOLDER "/pocl-cache";
  const char* other_driver = std::getenv("ONNXC_TEST_OPENCL_DRIVER");
  const std::string driver = other_driver != nullptr ? other_driver : "pocl.icd";
  return "exec:" + to_shell_line({"env", "ONNXC_OPENCL_CACHE=off", kCache,
                                  "OCL_ICD_VENDORS=" + driver, kLocalRunner});
}

std::string oclgrind_findings() {
  return std::filesystem::exists(oclgrind_log()) ? read_file(oclgrind_log()) : "";
}

std::string with_simulated_gpu(const std::string& board) {
  return to_shell_line(
      {"env", "LD_LIBRARY_PATH=" BUILD_FOLDER "/cuda-sim", "ONNXC_CUDA_SIM_DEVICE=" + board});
}

std::string simulated_gpu(const std::string& board) {
  return "exec:" + with_simulated_gpu(board) + " " +
         to_shell_line({BUILD_FOLDER "/bin/onnxc-runner"});
}

bool may_skip() { return std::getenv("ONNXC_TESTS_MAY_NOT_SKIP") == nullptr; }

const std::vector<Machine>& all_machines() {
  static const std::vector<Machine> machines{
      {"avx2", R"({"kind": "x86-64", "model": "x86-64-v3"})", "local"},
      // The kernels of AVX-512, which LLVM lowers to pairs of AVX2 registers.
      {"sixteen_lanes", R"({"kind": "x86-64", "model": "wide", "vector_bytes": 64})", "local"},
      {"sse4", R"({"kind": "x86-64", "model": "x86-64-v2", "base": "x86-64-v2"})", "local"},
      {"aarch64", R"({"kind": "aarch64", "model": "generic"})",
       emulated("qemu-aarch64", "cortex-a53", "/usr/aarch64-linux-gnu", "aarch64")},
      {"armv7", R"({"kind": "armv7", "model": "generic"})",
       emulated("qemu-arm", "cortex-a15", "/usr/arm-linux-gnueabihf", "armv7")},
      {"cuda_nano", R"({"kind": "cuda", "model": "sm_53", "base": "sm_53"})",
       simulated_gpu("jetson-nano")},
      {"cuda_h100", R"({"kind": "cuda", "model": "sm_90", "base": "sm_90"})",
       simulated_gpu("h100")},
      {"opencl", R"({"kind": "opencl", "model": "generic"})", pocl(), Pace::SlowToBuild},
      {"mali", R"({"kind": "mali", "model": "g610"})", pocl(), Pace::SlowToBuild},
      {"opencl_oclgrind", R"({"kind": "opencl", "model": "generic"})", oclgrind(256),
       Pace::SlowToRun},
      {"mali_oclgrind", R"({"kind": "mali", "model": "t860"})", oclgrind(256), Pace::SlowToRun},
      // A driver that grants less than most kernels ask for.
      {"small_groups_oclgrind", R"({"kind": "opencl", "model": "generic"})", oclgrind(24),
       Pace::SlowToRun},
      // The tiles of these two load their vectors in halves.
      {"cortex_a53", R"({"kind": "aarch64", "model": "cortex-a53"})",
       emulated("qemu-aarch64", "cortex-a53", "/usr/aarch64-linux-gnu", "aarch64"), Pace::Quick,
       false},
      {"cortex_a55", R"({"kind": "aarch64", "model": "cortex-a55"})",
       emulated("qemu-aarch64", "cortex-a76", "/usr/aarch64-linux-gnu", "aarch64"), Pace::Quick,
       false},
      // These add only instructions for narrow types.
      {"cortex_a76", R"({"kind": "aarch64", "model": "cortex-a76"})",
       emulated("qemu-aarch64", "cortex-a76", "/usr/aarch64-linux-gnu", "aarch64"), Pace::Quick,
       false},
      {"i8mm", R"({"kind": "aarch64", "model": "armv8.6"})",
       emulated("qemu-aarch64", "max", "/usr/aarch64-linux-gnu", "aarch64"), Pace::Quick, false},
      {"cuda_pascal", R"({"kind": "cuda", "model": "sm_61", "base": "sm_61"})",
       simulated_gpu("gtx-1080ti"), Pace::Quick, false},
      {"cuda_xavier", R"({"kind": "cuda", "model": "sm_72", "base": "sm_72"})",
       simulated_gpu("jetson-xavier-nx"), Pace::Quick, false},
      {"cuda_turing", R"({"kind": "cuda", "model": "sm_75", "base": "sm_75"})", simulated_gpu("t4"),
       Pace::Quick, false},
      // PoCL has no subgroups, so there these kernels take their way through local memory.
      {"opencl_shuffles",
       R"({"kind": "opencl", "model": "generic", "features": ["cl_khr_subgroup_shuffle"], "warp_size": 4})",
       pocl(), Pace::SlowToBuild, false},
      {"host", "host", "local", Pace::Quick, false},
  };
  return machines;
}

const Machine& machine_named(const std::string& name) {
  return *std::ranges::find(all_machines(), name, &Machine::name);
}

std::vector<std::string> machine_names(Pace slowest) {
  std::vector<std::string> names;
  for (const Machine& machine : all_machines())
    if (machine.runs_every_suite && machine.pace <= slowest) names.push_back(machine.name);
  return names;
}

DeviceAddress address_of(const std::string& device) {
  return parse_device_address(device, BUILD_FOLDER "/bin/onnxc-runner");
}

MachineTest::MachineTest()
    : machine(machine_named(GetParam())),
      target(target_of(machine)),
      device(address_of(machine.device)) {}

void MachineTest::SetUp() {
  try {
    device.description();
    if (target.backend() == Backend::OpenCl) device.call(runtime::DescribeOpenClRequest{}, 60);
  } catch (const DeviceFailure& failure) {
    if (!may_skip()) throw;
    GTEST_SKIP() << failure.what();
  }
}

void MachineTest::TearDown() {
  EXPECT_EQ(oclgrind_findings(), "");
  std::filesystem::remove(oclgrind_log());
}

std::vector<Tensor> MachineTest::run(const Graph& graph, const std::vector<Tensor>& inputs,
                                     const ConfigChooser& choose) {
  return load(graph, choose).run(inputs);
}

void MachineTest::expect_right_at_several_sizes(const Graph& graph, Random& random, int runs,
                                                double tolerance, const ConfigChooser& choose) {
  LoadedModel model = load(graph, choose);
  for (int run = 0; run < runs; ++run) {
    const SizeValues sizes = random.sizes_for(graph);
    const std::vector<Tensor> inputs =
        tolerance == 0 ? random.whole_inputs_for(graph, sizes) : random.inputs_for(graph, sizes);
    std::string shapes;
    for (const Tensor& input : inputs) shapes += to_string(input.shape());
    ASSERT_TRUE(are_close(model.run(inputs), evaluate(graph, inputs), tolerance))
        << "at " << shapes << "\n"
        << print(graph);
  }
}

LoadedModel MachineTest::load(const Graph& graph, const ConfigChooser& choose) {
  const TaskGraph program = to_tasks(graph, target, precision);
  const std::vector<Workload> workloads = find_workloads(program, target, 2);
  std::vector<Selection> selections;
  selections.reserve(workloads.size());
  for (const Workload& workload : workloads)
    selections.push_back({choose ? choose(workload) : workload.fallback().config});
  StepLog steps;
  return {device, build_artifact(program, workloads, selections, target, steps), 2};
}

}  // namespace onnxc::test
