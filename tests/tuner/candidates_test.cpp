#include <gtest/gtest.h>

#include <algorithm>

#include "backends/presets.h"
#include "tests/support/graphs.h"
#include "tuner/workload.h"

namespace onnxc::test {
namespace {

TEST(Candidates, AWrongRegisterCountHidesNoTileFromTheSearch) {
  const Target right = *find_target("x86-64:x86-64-v3");
  Network net;
  const TaskGraph program =
      to_tasks(net.finish({net.conv(net.input({1, 32, 12, 12}), 64, 1)}), right);
  const Config best = find_workloads(program, right, 1).front().fallback().config;
  for (const int registers : {6, 48}) {
    Target wrong = right;
    wrong.vector_registers = registers;
    std::vector<Workload> workloads = find_workloads(program, wrong, 1);
    const Workload& workload = workloads.front();
    const Config fallback = workload.fallback().config;
    ASSERT_EQ(std::ranges::count(workload.candidates, best, &Candidate::config), 0);
    add_candidates_for_real_registers(workloads, wrong, 1);
    EXPECT_EQ(std::ranges::count(workload.candidates, best, &Candidate::config), 1);
    EXPECT_TRUE(workload.fallback().config == fallback);
  }
}

}  // namespace
}  // namespace onnxc::test
