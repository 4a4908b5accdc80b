// The CPU's attention, on seeded shapes, spellings and configs, against the evaluator.

#include <gmock/gmock.h>

#include <cfloat>
#include <cmath>

#include "backends/cpu/cost_model.h"
#include "backends/cpu/hidden_keys.h"
#include "backends/templates.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "targets/presets.h"
#include "tests/support/machines.h"
#include "tests/support/spelled_attention.h"

namespace onnxc::test {
namespace {

Config attention_config(int64_t rows, int64_t vectors, int64_t chunk_tiles, int64_t block_vectors) {
  return {"attention",
          {{"rows", rows},
           {"vectors", vectors},
           {"chunk_tiles", chunk_tiles},
           {"block_vectors", block_vectors}}};
}

/// One head of 8 features. Its inputs are the queries, the keys, the mask and the values.
Graph head_with_added_mask(const Extent& typical_queries, const Extent& typical_keys, bool is_open,
                           bool replaces_nan = false) {
  Network net;
  SpelledLayers layers(net);
  const Extent queries = is_open ? net.open(typical_queries.fixed()) : typical_queries;
  const Extent keys = is_open ? queries : typical_keys;
  const ValueId asking = net.input({queries, 8});
  const ValueId scores = net.b.matmul(asking, layers.transposed(net.input({keys, 8}), {1, 0}));
  ValueId weights = layers.softmax(net.add(scores, net.input({queries, keys})));
  if (replaces_nan)
    weights = net.b.elementwise({weights},
                                [](const auto& in) { return select(is_nan(in[0]), 0, in[0]); });
  return net.finish({net.b.matmul(weights, net.input({keys, 8}))});
}

Tensor with_element(const Tensor& tensor, int64_t offset, double value) {
  return Tensor::generate(tensor.type(), [&](int64_t i) {
    return i == offset ? Scalar::from_float(value) : tensor.at(i);
  });
}

class CpuAttention : public MachineTest {
 protected:
  void check_spellings(bool is_open) {
    const unsigned wanted = std::max(case_count() / 6, 2U);
    unsigned checked = 0;
    const auto first = 1000 * static_cast<unsigned>(&machine - all_machines().data());
    for (unsigned seed = first; seed < first + 20 * wanted && checked < wanted; ++seed) {
      SCOPED_TRACE(fmt::format("seed {}", seed));
      Network net(seed);
      Random& random = net.random;
      Heads heads{random.between(1, 2),
                  random.between(1, 2),
                  random.pick<int64_t>({1, 1, 3}),
                  random.between(2, 40),
                  random.between(8, 150),
                  random.pick<int64_t>({8, 13, 32, 72}),
                  random.pick<int64_t>({8, 19, 32, 72})};
      if (is_open) {
        heads.queries = net.open(heads.queries.fixed());
        if (random.one_in(2))
          heads.keys = random.one_in(2) ? heads.queries : net.open(heads.keys.fixed());
      }
      const Graph graph = net.finish({SpelledAttention(net, heads).build()});
      const TaskGraph program = to_tasks(graph, target, precision);
      if (std::ranges::none_of(program.kernel_tasks(), [&](const Task* task) {
            return find_template(target, "attention")->accepts(*task);
          }))
        continue;
      ++checked;
      const Config config = attention_config(random.between(1, 8), random.between(1, 4),
                                             random.between(1, 5), random.between(1, 12));
      SCOPED_TRACE(to_string(config));
      LoadedModel model = load(graph, [&](const Workload& workload) {
        return has_template(workload, "attention") ? config : workload.fallback().config;
      });
      for (int run = 0; run < (is_open ? 4 : 1); ++run) {
        SizeValues sizes = random.sizes_for(graph);
        if (is_open && run < 2) sizes[0] = run == 0 ? 75 : 1;  // This counts the queries.
        const std::vector<Tensor> inputs = random.inputs_for(graph, sizes);
        ASSERT_TRUE(are_close(model.run(inputs), evaluate(graph, inputs),
                              precision.precision == Precision::Fp32 ? 1e-5 : 1e-2))
            << print(program);
      }
    }
    EXPECT_EQ(checked, wanted);
  }
};

TEST_P(CpuAttention, OfFixedSizes) { check_spellings(false); }

TEST_P(CpuAttention, OfOpenSizes) { check_spellings(true); }

TEST_P(CpuAttention, InHalves) {
  precision.precision = Precision::Fp16;
  check_spellings(false);
}

TEST_P(CpuAttention, LeavingOutHiddenKeysChangesNoResult) {
  constexpr int64_t kTokens = 83;
  constexpr int64_t kLastKey = (kTokens - 1) * 8;
  for (const bool is_open : {false, true}) {
    const Graph graph = head_with_added_mask(kTokens, kTokens, is_open, /*replaces_nan=*/is_open);
    LoadedModel model = load(graph, [](const Workload&) { return attention_config(4, 2, 7, 4); });
    for (const double hidden : {-double{INFINITY}, -double{FLT_MAX}, -1e3}) {
      // The mask is causal, and the first `padding` keys are hidden from all.
      for (const int64_t padding : {0, 37}) {
        SCOPED_TRACE(fmt::format("open {}, mask {}, padding {}", is_open, hidden, padding));
        std::vector<Tensor> plain = Random(1).inputs_for(graph, {{0, kTokens}});
        plain[2] = Tensor::generate(plain[2].type(), [&](int64_t i) {
          const int64_t key = i % kTokens;
          return Scalar::from_float(padding <= key && key <= i / kTokens ? 0 : hidden);
        });
        const auto check_with = [&](size_t input, int64_t offset, double value) {
          std::vector<Tensor> inputs = plain;
          inputs[input] = with_element(inputs[input], offset, value);
          // Logits near -1000 have a rounding error of 6e-5.
          EXPECT_TRUE(
              are_close(model.run(inputs), evaluate(graph, inputs), hidden == -1e3 ? 1e-4 : 1e-5))
              << "input " << input << " holds " << value;
        };
        check_with(0, 0, 0.5);
        check_with(2, 40 * kTokens + 70, 3);  // One key is visible among the hidden ones.
        check_with(2, 40 * kTokens + 70, NAN);
        check_with(1, kLastKey, 1e7);  // Its scores outweigh a mask of -1000.
        check_with(1, kLastKey, NAN);
        check_with(1, kLastKey, INFINITY);
        check_with(3, kLastKey, INFINITY);
        check_with(3, kLastKey, NAN);
      }
    }
  }
}

TEST_P(CpuAttention, ValuesNearTheLargestFloatDoNotOverflow) {
  for (const bool is_open : {false, true}) {
    const HugeValues problem(24, is_open);
    for (const Config& config : {attention_config(4, 2, 7, 4), attention_config(3, 1, 2, 32)})
      EXPECT_TRUE(
          are_close(run(problem.graph, problem.inputs, [&](const Workload&) { return config; }),
                    evaluate(problem.graph, problem.inputs), 1e-5));
    const HugeValues of_one_query(1, is_open);
    EXPECT_TRUE(are_close(run(of_one_query.graph, of_one_query.inputs),
                          evaluate(of_one_query.graph, of_one_query.inputs), 1e-5));
  }
}

INSTANTIATE_TEST_SUITE_P(On, CpuAttention,
                         testing::Values("avx2", "sixteen_lanes", "sse4", "aarch64", "armv7"),
                         name_of_machine);

TEST(CpuAttentionChoice, ItIsTheFallbackAndLooksForHiddenKeys) {
  for (const char* name : {"x86-64", "aarch64", "armv7"}) {
    const Target target = *find_target(name);
    for (const bool is_open : {false, true}) {
      for (const int64_t tokens : {49, 200, 1500}) {
        const TaskGraph program = to_tasks(head_with_added_mask(tokens, tokens, is_open), target);
        ASSERT_EQ(program.tasks.size(), 1);
        const Task& task = program.tasks.front();
        EXPECT_EQ(candidates_for(task, target, 2).front().config.template_name, "attention")
            << name << " " << tokens;
        EXPECT_EQ(cpu::may_hide_keys(task, AttentionAccess(task)), is_open || tokens > 49);
      }
    }
  }
}

TEST(CpuAttentionChoice, ItTakesReshapedScoresAndAZeroThatIsAConstant) {
  Network net;
  SpelledLayers layers(net);
  const ValueId scores = net.b.matmul(net.input({4, 3, 20, 8}), net.input({4, 3, 8, 20}));
  const ValueId logits =
      net.add(net.b.reshape(scores, {1, 4, 3, 20, 20}), net.input({4, 1, 20, 20}));
  const ValueId zero =
      net.b.constant(Tensor::generate(floats({}), [](int64_t) { return Scalar::from_float(0); }));
  const ValueId weights =
      net.b.elementwise({layers.softmax(net.b.reshape(logits, {4, 3, 20, 20})), zero},
                        [](const auto& in) { return select(is_nan(in[0]), in[1], in[0]); });
  const Target target = *find_target("x86-64");
  const TaskGraph program =
      to_tasks(net.finish({net.b.matmul(weights, net.input({4, 3, 20, 8}))}), target);
  ASSERT_EQ(program.tasks.size(), 1) << print(program);
  EXPECT_TRUE(find_template(target, "attention")->accepts(program.tasks.front()));
}

TEST(CpuAttentionChoice, OneQueryReadsTheKeysInPlaceAndInVectors) {
  constexpr int64_t kKeys = 512;
  constexpr int64_t kFeatures = 64;
  Network net;
  SpelledLayers layers(net);
  const ValueId keys = layers.transposed(net.input({kKeys, kFeatures}), {1, 0});
  const ValueId weights = layers.softmax(net.b.matmul(net.input({1, kFeatures}), keys));
  const Target target = *find_target("x86-64");
  const TaskGraph program =
      to_tasks(net.finish({net.b.matmul(weights, net.input({kKeys, 8}))}), target);
  const Task& task = program.tasks.at(0);
  const Config config = candidates_for(task, target, 1).front().config;
  EXPECT_EQ(config.template_name, "fused_rows");
  // Gathering the keys would take a load for each of their elements.
  EXPECT_LT(cpu::count_instructions(lower(task, target, config, "kernel").launches.at(0).kernel),
            kKeys * kFeatures);
}

}  // namespace
}  // namespace onnxc::test
