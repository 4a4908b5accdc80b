// The GPUs' fused attention and rows, on seeded shapes, spellings and configs, against the
// evaluator.

#include <gmock/gmock.h>

#include <cmath>

#include "backends/templates.h"
#include "ir/coordinates.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "targets/presets.h"
#include "tests/support/machines.h"
#include "tests/support/spelled_attention.h"

namespace onnxc::test {
namespace {

class GpuFusion : public MachineTest {
 protected:
  int64_t scaled(int64_t most) const { return machine.pace == Pace::SlowToRun ? most / 3 : most; }

  /// Each graph must have a task for the template `fused`, which gets a candidate or any knobs.
  void check_cases(const std::string& fused, const std::function<ValueId(Network&)>& make) {
    const unsigned cases = std::max(case_count() / (machine.pace == Pace::Quick ? 8 : 24), 1U);
    const auto first = cases * static_cast<unsigned>(&machine - all_machines().data());
    for (unsigned seed = first; seed < first + cases && !HasFailure(); ++seed) {
      Network net(seed);
      const Graph graph = net.finish({make(net)});
      SCOPED_TRACE(fmt::format("seed {}", seed));
      std::string chosen;
      const auto choose = [&](const Workload& workload) {
        if (!has_template(workload, fused)) return workload.fallback().config;
        Config config = net.random.pick(workload.candidates).config;
        if (config.template_name != fused || net.random.one_in(2)) {
          config = {fused};
          for (const KnobLimits& knob : find_template(target, fused)->knobs)
            config.knobs[std::string(knob.name)] =
                net.random.between(knob.min, std::min<int64_t>(knob.max, 40));
        }
        chosen += to_string(config);
        return config;
      };
      LoadedModel model = load(graph, choose);
      for (int run = 0; run < (graph.size_count > 0 ? 3 : 1); ++run) {
        SizeValues sizes = net.random.sizes_for(graph);
        // The first size counts an attention's queries, which the first run has many of.
        if (run == 0 && graph.size_count > 0) sizes[0] = 19;
        const std::vector<Tensor> inputs = net.random.inputs_for(graph, sizes);
        EXPECT_TRUE(are_close(model.run(inputs), evaluate(graph, inputs),
                              precision.precision == Precision::Fp32 ? 1e-5 : 1e-2));
      }
      EXPECT_TRUE(!chosen.empty() && !HasFailure())
          << chosen << print(to_tasks(graph, target, precision));
    }
  }

  void check_attention(bool is_open) {
    check_cases("gpu_attention", [&](Network& net) {
      Random& random = net.random;
      Heads heads{random.between(1, 2),
                  random.between(1, 2),
                  random.pick<int64_t>({1, 1, 3}),
                  random.one_in(3) ? random.between(1, 3) : random.between(9, scaled(60)),
                  random.between(2, scaled(170)),
                  random.pick<int64_t>({5, 8, 16, 24, scaled(150)}),
                  random.pick<int64_t>({3, 8, 16, 40, scaled(140)})};
      // Where the kernel for many queries repeats work, only a decoder's attention is fused.
      const bool repeats = !target.gpu->has_shared_memory || heads.value_size > 128;
      if (is_open || (repeats && heads.queries.fixed() > 2)) {
        heads.queries = net.open(repeats ? 2 : heads.queries.fixed());
        heads.keys = random.one_in(2) ? heads.queries : net.open(heads.keys.fixed());
        if (random.one_in(2)) heads.batch = net.open(1);
      }
      return SpelledAttention(net, heads).build();
    });
  }

  /// Returns `x` less its mean, over the root of its variance, along `axes`.
  static ValueId norm_along(Network& net, ValueId x, const std::vector<int>& axes) {
    SpelledLayers layers(net);
    const auto mean = [&](ValueId terms) {
      Shape shape = net.b.shape(terms);
      Shape extents;
      for (const int axis : axes) extents.push_back(std::exchange(shape[axis], 1));
      const ValueId sum =
          net.b.reduce(Combiner::Sum, shape, extents, [&](Coordinates at, const Coordinates& over) {
            for (size_t i = 0; i < axes.size(); ++i) at[axes[i]] = over[i];
            return net.b.read(terms, at);
          });
      return layers.with_number(sum, Op::Div,
                                static_cast<double>(element_count(extents).typical()));
    };
    x = layers.both(x, Op::Sub, mean(x));
    const ValueId variance = layers.with_number(mean(layers.both(x, Op::Mul, x)), Op::Add, 0.01);
    return layers.both(x, Op::Div, layers.applied(Op::Sqrt, variance));
  }
};

TEST_P(GpuFusion, Attention) { check_attention(false); }

TEST_P(GpuFusion, AttentionOfOpenSizes) { check_attention(true); }

TEST_P(GpuFusion, AttentionWithRoundedFactors) {
  precision.precision = Precision::Fp16;
  check_attention(false);
  if (target.tensor_cores() < TensorCores::Ampere) return;
  precision.precision = Precision::Tf32;
  check_attention(false);
}

TEST_P(GpuFusion, AQueryThatSeesNoKeyGivesNanInHalvesToo) {
  precision.precision = Precision::Fp16;
  Network net;
  const Extent tokens = net.open(1);
  const ValueId scores = net.b.matmul(net.input({tokens, 8}), net.input({8, tokens}));
  const ValueId masked = net.b.map({tokens, tokens}, [&](const Coordinates& at) {
    return select(at[1] < at[0], net.b.read(scores, at), -INFINITY);
  });
  const Graph graph =
      net.finish({net.b.matmul(SpelledLayers(net).softmax(masked), net.input({tokens, 8}))});
  const std::vector<Tensor> inputs = net.random.inputs_for(graph, {{0, 12}});
  const Tensor expected = evaluate(graph, inputs)[0];
  ASSERT_TRUE(std::isnan(expected.float_at(0)) && !std::isnan(expected.float_at(8)));
  EXPECT_TRUE(is_close(run(graph, inputs)[0], expected, 1e-2));
}

TEST_P(GpuFusion, AttentionToValuesNearTheLargestFloatDoesNotOverflow) {
  for (const auto& [queries, is_open] : {std::pair(24, false), std::pair(1, true)}) {
    const HugeValues problem(queries, is_open);
    EXPECT_TRUE(are_close(run(problem.graph, problem.inputs),
                          evaluate(problem.graph, problem.inputs), 1e-5));
  }
}

TEST_P(GpuFusion, ABiasMayBeAnotherProduct) {
  Network net;
  const auto product = [&] { return net.b.matmul(net.input({2, 4, 8}), net.input({2, 8, 20})); };
  const ValueId first = product();
  const ValueId weights = SpelledLayers(net).softmax(net.add(first, product()));
  const Graph graph = net.finish({net.b.matmul(weights, net.input({2, 20, 8}))});
  EXPECT_EQ(to_tasks(graph, target).tasks.size(), 2);
  expect_right_at_several_sizes(graph, net.random, 1, 1e-5, [](const Workload& workload) {
    return std::ranges::find_if(workload.candidates,
                                [](const Candidate& one) { return one.config.stages.empty(); })
        ->config;
  });
}

TEST_P(GpuFusion, SoftmaxAndNormsAlongAnyAxis) {
  check_cases("gpu_fused_rows", [&](Network& net) {
    Random& random = net.random;
    Shape shape(random.between(1, 3));
    for (Extent& extent : shape) extent = random.pick<int64_t>({2, 3, 4, 12});
    const auto along = static_cast<int>(random.between(0, std::ssize(shape) - 1));
    shape[along] = random.pick<int64_t>({2, 7, 64, 101, scaled(600)});
    if (Extent& any = shape[random.between(0, std::ssize(shape) - 1)]; random.one_in(3))
      any = net.open(any.fixed());
    const ValueId x = net.add(net.input(shape), net.input({shape.back()}));
    return random.one_in(3) ? SpelledLayers(net).softmax(x) : norm_along(net, x, {along});
  });
}

TEST_P(GpuFusion, NormsOfImages) {
  check_cases("gpu_fused_rows", [&](Network& net) {
    Random& random = net.random;
    const ValueId image =
        net.conv(net.input({random.between(1, 2), 4, random.between(2, 6), random.between(3, 9)}),
                 random.pick<int64_t>({6, 8, 16}), 1);
    const auto axes = random.pick<std::vector<int>>({{1}, {2, 3}, {1, 2, 3}});
    return net.conv(norm_along(net, image, axes), 4, 1);
  });
}

INSTANTIATE_TEST_SUITE_P(On, GpuFusion,
                         testing::Values("cuda_nano", "cuda_xavier", "cuda_turing", "cuda_h100",
                                         "opencl_shuffles", "mali", "opencl_oclgrind",
                                         "mali_oclgrind"),
                         name_of_machine);

std::vector<std::string> templates_of(const Graph& graph, const char* target_name) {
  const Target target = *find_target(target_name);
  const TaskGraph program = to_tasks(graph, target, {Precision::Fp16});
  std::vector<std::string> names;
  names.reserve(program.tasks.size());
  for (const Task& task : program.tasks)
    names.push_back(candidates_for(task, target, 1).front().config.template_name);
  return names;
}

TEST(GpuAttention, NoSpellingLeavesACopy) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    Network net(seed);
    const Extent tokens = seed % 2 == 0 ? net.open(128) : 128;
    const Graph graph =
        net.finish({SpelledAttention(net, {1, 4, seed % 3 + 1, tokens, tokens, 64, 64}).build()});
    const TaskGraph program = to_tasks(graph, *find_target("jetson-orin-nano"), {Precision::Fp16});
    // Only a sum that is reshaped on its way to the queries may stay apart.
    ASSERT_LE(program.tasks.size(), 3) << print(program);
    EXPECT_FALSE(program.tasks.rbegin()[1].stages.empty()) << print(program);
    EXPECT_TRUE(program.tasks.size() == 2 || program.tasks[0].inputs.size() == 2) << print(program);
  }
}

TEST(GpuRows, TakeNeitherAStencilNorMoreInputsThanOpenClGrants) {
  Network net;
  SpelledLayers layers(net);
  ValueId stencil = net.input({4, 64});
  for (int step = 0; step < 4; ++step)
    stencil = net.b.map({4, 64}, [&](const Coordinates& at) {
      return tanh(net.b.read(stencil, at) + net.b.read(stencil, {at[0], at[1] + 1}));
    });
  ValueId sum = net.input({4, 64});
  for (int term = 0; term < 150; ++term) sum = net.add(sum, net.input({4, 64}));
  const Graph graph = net.finish({layers.softmax(stencil), layers.softmax(sum)});
  for (const Task& task : to_tasks(graph, *find_target("mali")).tasks) {
    EXPECT_LE(task.inputs.size(), 56);
    EXPECT_LE(task.stages.size(), 5);
  }
}

TEST(GpuAttention, WhatIsNoSoftmaxIsNotTakenForOne) {
  using Weights = std::function<ValueId(Network&, SpelledLayers&, ValueId)>;
  const auto powers = [](SpelledLayers& layers, ValueId logits, ValueId of_top) {
    return layers.applied(Op::Exp,
                          layers.both(logits, Op::Sub, layers.reduced(Combiner::Max, of_top)));
  };
  const std::vector<Weights> lookalikes{
      [&](Network&, SpelledLayers& layers, ValueId x) {
        return layers.with_number(layers.softmax(x), Op::Add, 0.1);
      },
      [&](Network&, SpelledLayers& layers, ValueId x) {
        const ValueId e = powers(layers, x, x);
        return layers.both(e, Op::Div,
                           layers.with_number(layers.reduced(Combiner::Sum, e), Op::Add, 1));
      },
      [&](Network&, SpelledLayers& layers, ValueId x) {
        const ValueId e = powers(layers, x, layers.with_number(x, Op::Mul, 2));
        return layers.both(e, Op::Div, layers.reduced(Combiner::Sum, e));
      },
      [&](Network&, SpelledLayers& layers, ValueId x) {
        return layers.transposed(layers.softmax(x), {1, 0});
      },
      [&](Network& net, SpelledLayers& layers, ValueId x) {
        return net.b.elementwise({layers.softmax(x)},
                                 [](const auto& in) { return select(in[0] < 0.01, 0, in[0]); });
      }};
  for (const Weights& weights : lookalikes) {
    Network net;
    SpelledLayers layers(net);
    const ValueId scores = net.b.matmul(net.input({64, 16}), net.input({16, 64}));
    const Graph graph =
        net.finish({net.b.matmul(weights(net, layers, scores), net.input({64, 16}))});
    EXPECT_THAT(templates_of(graph, "jetson-orin-nano"),
                testing::Not(testing::Contains("gpu_attention")))
        << print(graph);
  }
}

}  // namespace
}  // namespace onnxc::test
