// The kernels of operators that are far from a network's usual layers, on every machine against the
// reference evaluator.

#include <cmath>

#include "backends/templates.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "targets/presets.h"
#include "tests/frontend/text_model.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"

namespace onnxc::test {
namespace {

class Corners : public MachineTest {
 protected:
  testing::AssertionResult is_right(const Graph& graph, const std::vector<Tensor>& inputs,
                                    double tolerance = 0) {
    return are_close(run(graph, inputs), evaluate(graph, inputs), tolerance);
  }
};
using CpuCorners = Corners;

std::string template_of_last_task(const Graph& graph) {
  const Target& target = find_preset("x86-64", "")->target;
  return candidates_for(to_tasks(graph, target).tasks.back(), target, 1)[0].config.template_name;
}

ValueId column_totals(Network& net, Combiner combiner, const Shape& shape, int64_t shift) {
  const ValueId x = net.input(shape);
  return net.b.reduce(combiner, {shape[0], shape[2]}, {shape[1]},
                      [&](const Coordinates& at, const Coordinates& over) {
                        return net.b.read(x, {at[0], over[0], at[1] - shift * over[0]});
                      });
}

TEST(CornerTemplates, TakeTheirTasks) {
  Network pool;
  const ValueId maxima = pool.pool(pool.input({1, 2, 9, 40}), Combiner::Max, Window(2, {3}));
  EXPECT_EQ(template_of_last_task(pool.finish({maxima})), "planar_pool");
  Network sums;
  const ValueId totals = column_totals(sums, Combiner::Sum, {2, 9, 40}, 1);
  EXPECT_EQ(template_of_last_task(sums.finish({totals})), "column_reduction");
}

TEST_P(CpuCorners, PoolsOfFewChannels) {
  for (unsigned seed = 0; seed < case_count() && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Network net(seed);
    Random& random = net.random;
    Shape shape = {2, 1};
    Window window(random.between(1, 3));
    for (WindowAxis& axis : window) {
      const bool is_row = &axis == &window.back();
      axis = {random.between(1, is_row ? 10 : 3), random.between(1, 3), random.between(1, 2)};
      axis.padding = random.between(0, axis.taps - 1);
      const int64_t extent = 2 * axis.taps + random.between(0, is_row ? 120 : 3);
      shape.push_back(is_row && seed % 2 == 1 ? net.b.new_size({.name = "width",
                                                                .bounds = {2 * axis.taps, 1000},
                                                                .typical = extent})
                                              : extent);
    }
    const Combiner combiner = random.pick<Combiner>({Combiner::Max, Combiner::Sum});
    const Graph graph = net.finish({net.relu(net.pool(net.input(shape), combiner, window)),
                                    net.pool(net.input(shape), Combiner::Min, window)});
    expect_right_at_several_sizes(graph, random, seed % 2 == 1 ? 4 : 1, 0);
  }
}

TEST_P(CpuCorners, ReductionsOfColumns) {
  for (const bool is_open : {false, true}) {
    Network net;
    const auto extent = [&](int64_t typical) { return is_open ? net.open(typical) : typical; };
    const Graph graph =
        net.finish({net.relu(column_totals(net, Combiner::Sum, {2, extent(150), extent(75)}, 0)),
                    column_totals(net, Combiner::Max, {extent(3), 5, extent(300)}, 0),
                    column_totals(net, Combiner::Sum, {2, 7, extent(333)}, 2)});
    expect_right_at_several_sizes(graph, net.random, is_open ? 5 : 1, 0);
  }
}

/// The widths have a tail, and the greatest takes more than one band.
TEST_P(CpuCorners, ScansAndScattersInBands) {
  using enum ElementType;
  for (const bool is_open : {false, true}) {
    Network net;
    std::vector<ValueId> outputs;
    for (const auto& [length, typical] : {std::pair{70, 11}, {9, 1101}}) {
      const Extent width = is_open ? net.open(typical) : typical;
      const ValueId x = net.input({2, is_open ? net.open(length) : length, width});
      const ValueId updates = net.input({2, 5, width});
      outputs.push_back(net.b.scan(x, 1, length > 64 ? Combiner::Sum : Combiner::Max));
      for (const Shape& places : {Shape{2, 5}, Shape{2, 5, width}})
        outputs.push_back(
            net.b.scatter(x, net.b.input("places", {Int64, places}), updates, 1, {Combiner::Sum}));
    }
    expect_right_at_several_sizes(net.finish(outputs), net.random, is_open ? 5 : 1, 0);
  }
}

TEST_P(CpuCorners, LongRunningSumsOfColumnsDoNotDrift) {
  Network net;
  const Graph graph = net.finish({net.b.scan(net.input({20000, 19}), 0, Combiner::Sum)});
  const Tensor tenths =
      Tensor::generate(floats({20000, 19}), [](int64_t) { return Scalar::from_float(0.1); });
  EXPECT_TRUE(is_right(graph, {tenths}, 1e-6));
}

TEST_P(Corners, CastsOfVectorsToIntegersSaturate) {
  std::vector<float> numbers = {NAN, -NAN};
  for (const float size :
       {0.0F, 0.9F, 7.5F, 0x1.fffffep29F, 0x1p30F, 0x1.fffffep30F, 0x1p31F, 0x1.234568p40F, 0x1p62F,
        0x1.fffffep62F, 0x1p63F, 0x1.8p63F, 0x1p64F, 3e38F, INFINITY})
    numbers.insert(numbers.end(), {size, -size});
  Network net;
  const ValueId x = net.input({std::ssize(numbers)});
  std::vector<ValueId> outputs;
  for (const ElementType type : {ElementType::Int32, ElementType::Int64})
    outputs.push_back(net.b.elementwise({x}, [&](const auto& one) { return cast(one[0], type); }));
  const Graph graph = net.finish(outputs);
  EXPECT_TRUE(is_right(graph, {Tensor::from(graph.type(x), numbers)}));
}

/// The counts may be negative or too large, and may differ between the lanes or not.
TEST_P(Corners, RaggedReductions) {
  Network net;
  const ValueId x = net.input({6, 3, 16});
  const ValueId counts = net.b.input("counts", {ElementType::Int64, {16}});
  std::vector<ValueId> outputs;
  for (const int counted_axis : {0, 1})
    outputs.push_back(net.b.reduce(
        Combiner::Sum, {6, 16}, {3}, [&](const Coordinates& at, const Coordinates& over) {
          const Expr count = cast(net.b.read(counts, {at[counted_axis]}), ElementType::Index);
          return select(over[0] < count, net.b.read(x, {at[0], over[0], at[1]}), 0);
        }));
  const Graph graph = net.finish(outputs);
  EXPECT_TRUE(is_right(graph, net.random.whole_inputs_for(graph)));
}

TEST_P(Corners, RegionsOfInterest) {
  const Graph graph =
      import_text(16, R"((float[1,8,7,9] x, float[5,4] given) => (float[] a, float[] b, float[] c)
      <float scale = {9}, int64[5] n = {0, 0, 0, 0, 0}, int64[4] pads = {0, 1, 0, 0}> {
        r = Mul(given, scale)
        a = RoiAlign<output_height = 2, output_width = 3>(x, r, n)
        b = RoiAlign<mode = "max", output_height = 2, output_width = 3>(x, r, n)
        padded = Pad(r, pads)
        c = MaxRoiPool<pooled_shape = [2, 2]>(x, padded) })");
  Random random(1);
  const Tensor corners = Tensor::generate(floats({5, 4}), [&](int64_t i) {
    return Scalar::from_float(static_cast<double>(random.between(-15, 50) + (i % 4 < 2 ? 0 : 61)) /
                              101);
  });
  EXPECT_TRUE(is_right(graph, {random.tensor(floats({1, 8, 7, 9})), corners}, 1e-5));
}

/// The evaluator's transform in Float64 stands for the exact one.
TEST_P(Corners, FourierTransformsKeepTheirDigits) {
  for (const int64_t length : {400, 521}) {
    const auto transform = [&](std::string_view cast) {
      return import_text(20,
                         fmt::format(R"((float[2,{}] x) => (float[] y) <int64[1] last = {{2}}> {{
          typed = Cast<to = {}>(x)  signal = Unsqueeze(typed, last)
          spectrum = DFT<onesided = 1>(signal)  y = Cast<to = 1>(spectrum) }})",
                                     length, cast));
    };
    const Graph graph = transform("1");
    const std::vector<Tensor> inputs = Random(1).inputs_for(graph);
    EXPECT_TRUE(are_close(run(graph, inputs), evaluate(transform("11"), inputs), 4e-7)) << length;
  }
}

INSTANTIATE_TEST_SUITE_P(On, Corners, testing::ValuesIn(machine_names(Pace::SlowToBuild)),
                         name_of_machine);
INSTANTIATE_TEST_SUITE_P(On, CpuCorners,
                         testing::Values("avx2", "sse4", "sixteen_lanes", "aarch64", "armv7"),
                         name_of_machine);

}  // namespace
}  // namespace onnxc::test
