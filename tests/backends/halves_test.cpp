// Models in fp16, run on each back end.

#include "ir/evaluator.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"

namespace onnxc::test {
namespace {

using Halves = MachineTest;

TEST_P(Halves, RandomGraphsStayNearTheirFloat32Results) {
  precision.precision = Precision::Fp16;
  for (unsigned seed = 0; seed < case_count() / (machine.pace == Pace::Quick ? 2 : 8); ++seed) {
    const Graph graph = random_graph(seed);
    const std::vector<Tensor> inputs = Random(seed).inputs_for(graph);
    EXPECT_TRUE(are_close(run(graph, inputs), evaluate(graph, inputs), 3e-3)) << "seed " << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(On, Halves,
                         testing::Values("host", "sse4", "cortex_a53", "cortex_a76", "armv7",
                                         "cuda_nano", "cuda_h100", "opencl", "mali"),
                         name_of_machine);

}  // namespace
}  // namespace onnxc::test
