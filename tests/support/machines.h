#pragma once

// The targets that tests run code for, each with a device that can.

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "devices/device.h"
#include "driver/artifact/loaded_model.h"
#include "passes/precision.h"
#include "tests/support/graphs.h"
#include "tuner/workload.h"

namespace onnxc::test {

/// PoCL takes a good part of a second to build a kernel. Oclgrind checks every access, and takes as
/// long for some thousands of multiply-adds.
enum class Pace { Quick, SlowToBuild, SlowToRun };

struct Machine {
  std::string name;
  std::string target;  ///< The text of a target file, or `host`.
  std::string device;  ///< As --device takes it.
  Pace pace = Pace::Quick;
  /// If not, it runs only the suites that name it.
  bool runs_every_suite = true;
};

const std::vector<Machine>& all_machines();
const Machine& machine_named(const std::string& name);
DeviceAddress address_of(const std::string& device);

/// The start of a shell command that then sees the CUDA stand-in, posing as `board`.
std::string with_simulated_gpu(const std::string& board);
/// The same as a --device.
std::string simulated_gpu(const std::string& board);

/// OpenCL on this machine's CPU, as a --device. `./dev vendors` puts another driver in PoCL's
/// place, by naming its library in ONNXC_TEST_OPENCL_DRIVER.
std::string pocl();
/// What Oclgrind has found wrong in this test so far.
std::string oclgrind_findings();

/// False under `./dev test`, which provides everything that a test could lack.
bool may_skip();

/// Picks the config for a workload.
using ConfigChooser = std::function<Config(const Workload&)>;

/// A test on one machine. It is skipped, if it may be, where the machine's runner is missing.
class MachineTest : public testing::TestWithParam<std::string> {
 protected:
  MachineTest();
  void SetUp() override;
  void TearDown() override;

  /// Compiles the graph, by default with its fallback configs, and runs it on two threads.
  std::vector<Tensor> run(const Graph& graph, const std::vector<Tensor>& inputs,
                          const ConfigChooser& choose = {});

  /// Compiles the graph once, runs it at `runs` seeded sets of sizes, and compares with the
  /// evaluator.
  /// With a tolerance of 0 the inputs are whole numbers.
  void expect_right_at_several_sizes(const Graph& graph, Random& random, int runs,
                                     double tolerance = 1e-5, const ConfigChooser& choose = {});
  /// Compiles the graph as `run` does, and loads it.
  LoadedModel load(const Graph& graph, const ConfigChooser& choose = {});

  const Machine& machine;
  Target target;
  Device device;
  PrecisionOptions precision;
};

std::vector<std::string> machine_names(Pace slowest = Pace::Quick);
inline std::string name_of_machine(const testing::TestParamInfo<std::string>& info) {
  return info.param;
}

}  // namespace onnxc::test
