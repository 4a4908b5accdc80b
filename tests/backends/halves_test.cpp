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

TEST_P(Halves, PartialSumsMayOverflowWhereTheWholeDoesNot) {
  precision.precision = Precision::Fp16;
  Network net;
  // Each product is 38,400. The first half of an output's are added, and the rest subtracted.
  const auto weights = [&](const Shape& shape, int64_t terms, int64_t term_stride) {
    return net.b.constant(Tensor::generate(floats(shape), [&](int64_t i) {
      const int64_t term = i / term_stride % terms;
      return Scalar::from_float(term == terms - 1      ? 1.0 + i % 7
                                : 2 * term < terms - 1 ? 300
                                                       : -300);
    }));
  };
  const ValueId input = net.input({1, 17, 5, 9});
  const ValueId image = net.relu(net.pool(input, Combiner::Max, Window(2)));
  const ValueId rows = net.relu(net.input({5, 17}));
  const Graph graph =
      net.finish({net.b.matmul(rows, weights({17, 19}, 17, 19)),
                  net.b.conv(image, weights({19, 17, 1, 1}, 17, 1), {Window(2)}, {5, 9}),
                  net.b.conv(image, weights({19, 17, 1, 3}, 51, 1), {{{1}, {3}}}, {5, 7}),
                  net.b.conv(image, weights({17, 1, 3, 3}, 9, 1), {Window(2, {3}), 17}, {3, 7})});
  std::vector<Tensor> inputs;
  inputs.reserve(graph.inputs.size());
  for (const Port& port : graph.inputs)
    inputs.push_back(
        Tensor::generate(graph.type(port.value), [](int64_t) { return Scalar::from_float(128); }));
  EXPECT_TRUE(are_close(run(graph, inputs), evaluate(graph, inputs), 3e-3));
}

INSTANTIATE_TEST_SUITE_P(On, Halves,
                         testing::Values("host", "sse4", "cortex_a53", "cortex_a76", "armv7",
                                         "cuda_nano", "cuda_h100", "opencl", "mali"),
                         name_of_machine);

}  // namespace
}  // namespace onnxc::test
