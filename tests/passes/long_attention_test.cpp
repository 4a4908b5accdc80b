// Attention's memory must grow no faster than its inputs, on every kind of device.

#include <gmock/gmock.h>

#include <cmath>

#include "backends/templates.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "passes/fuse_tasks.h"
#include "passes/orient_attention.h"
#include "passes/plan_memory.h"
#include "passes/recompute_masks.h"
#include "passes/remove_dead_code.h"
#include "passes/split_attention.h"
#include "targets/presets.h"
#include "tests/support/graphs.h"
#include "tests/support/spelled_layers.h"

namespace onnxc::test {
namespace {

struct AttentionForm {
  int64_t heads = 4;
  int64_t key_heads = 4;
  int64_t width = 64;
  /// As in exports of `bmm`, and of heads that share their keys.
  bool reshapes_scores = false;
  bool is_masked = false;
};

/// Two layers, which share their mask.
Graph attention_layers(int64_t tokens, const AttentionForm& form) {
  Network net;
  GraphBuilder& b = net.b;
  SpelledLayers layers(net);
  const ValueId padding = net.input({tokens});
  const ValueId square = b.map({tokens, tokens}, [&](const Coordinates& at) {
    return select(at[1] <= at[0], b.read(padding, {at[1]}), -INFINITY);
  });
  const ValueId mask = b.reshape(square, {1, 1, tokens, tokens});

  const Shape of_queries{1, form.heads, tokens, form.width};
  const Shape of_keys{1, form.key_heads, tokens, form.width};
  ValueId x = net.input(of_queries);
  for (int layer = 0; layer < 2; ++layer) {
    const int64_t rows = form.heads / form.key_heads * tokens;
    if (form.reshapes_scores) x = b.reshape(x, {form.key_heads, rows, form.width});
    ValueId scores = b.matmul(x, layers.transposed(net.input(of_keys), {0, 1, 3, 2}));
    scores = b.reshape(scores, {1, form.heads, tokens, tokens});
    ValueId shares = layers.softmax(form.is_masked ? net.add(scores, mask) : scores);
    if (form.reshapes_scores) shares = b.reshape(shares, {form.key_heads, rows, tokens});
    x = b.reshape(b.matmul(shares, net.input(of_keys)), of_queries);
  }
  return net.finish({x});
}

const std::vector<AttentionForm> kAttentionForms{
    {},
    {.is_masked = true},
    {.key_heads = 1},
    {.width = 4},
    {.key_heads = 2, .reshapes_scores = true, .is_masked = true}};

int64_t arena_bytes(const Graph& graph, const char* target) {
  const TaskGraph program = to_tasks(graph, *find_target(target));
  return plan_memory(program, std::vector<Extent>(program.tasks.size())).arena_bytes.at(0);
}

TEST(LongAttention, NeedsAFixedAllowanceAndMemoryInProportionToItsInputs) {
  for (const char* target : {"x86-64", "cuda", "mali"}) {
    for (size_t form = 0; form < kAttentionForms.size(); ++form) {
      for (const int64_t tokens : {8193, 16411}) {
        const int64_t query_bytes = floats({4, tokens, 64}).bytes().fixed();
        EXPECT_LT(arena_bytes(attention_layers(tokens, kAttentionForms[form]), target),
                  (140 << 20) + 4 * query_bytes)
            << target << ", form " << form << ", " << tokens << " tokens";
      }
    }
  }
}

TEST(LongAttention, IsFusedOnACpuWhateverTheTunerChooses) {
  const Target target = *find_target("x86-64");
  const TaskGraph program = to_tasks(attention_layers(16411, {.is_masked = true}), target);
  for (const Task& task : program.tasks)
    for (const Candidate& candidate : candidates_for(task, target, 2))
      EXPECT_TRUE(candidate.config.template_name == "attention" ||
                  candidate.config.template_name == "fused_rows");
}

TEST(LongAttention, GivesTheSameResultInPieces) {
  for (AttentionForm form : kAttentionForms) {
    form.width = 1;
    const Graph graph = attention_layers(41, form);
    const std::vector<Tensor> inputs = Random(1).inputs_for(graph);
    // Rows of a matrix, and whole matrices.
    for (const int64_t piece_bytes : {2000, 13440}) {
      Graph unmasked = graph;
      recompute_masks(unmasked, 1);
      remove_dead_code(unmasked);
      std::optional<Graph> split = split_attention(fuse_tasks(unmasked), piece_bytes);
      ASSERT_TRUE(split) << print(graph);
      remove_dead_code(*split);
      verify(*split);
      for (const Node& node : split->nodes)
        ASSERT_LE(split->type(node.output()).bytes().fixed(),
                  std::max<int64_t>(piece_bytes, 16 * 41 * 4));
      EXPECT_TRUE(are_close(evaluate(*split, inputs), evaluate(graph, inputs), 0)) << print(*split);
    }
  }
}

/// Diffusion models and Keras put the keys first in one product or both.
Graph attention_by_columns(int64_t queries, int64_t keys, int64_t width, int spelling) {
  Network net;
  GraphBuilder& b = net.b;
  SpelledLayers layers(net);
  const auto transposed = [&](ValueId x) { return layers.transposed(x, {0, 2, 1}); };
  const ValueId q = net.input({2, queries, width});
  const ValueId k = net.input({2, keys, width});
  const ValueId v = net.input({2, width, keys});
  if (spelling == 0)
    return net.finish({b.matmul(v, transposed(layers.softmax(b.matmul(q, transposed(k)))))});
  const ValueId scores = b.reshape(b.matmul(k, transposed(q)), {1, 2, keys, queries});
  if (spelling == 1) {
    const ValueId shares = layers.softmax(layers.transposed(scores, {0, 1, 3, 2}));
    return net.finish({b.matmul(b.reshape(shares, {2, queries, keys}), transposed(v))});
  }
  const ValueId powers = layers.applied(Op::Exp, scores);
  const ValueId sums =
      b.reduce(Combiner::Sum, {1, 2, 1, queries}, {keys}, [&](const auto& at, const auto& key) {
        return b.read(powers, {at[0], at[1], key[0], at[3]});
      });
  const ValueId shares = b.elementwise({powers, sums}, [](const auto& x) { return x[0] / x[1]; });
  return net.finish({b.matmul(v, b.reshape(shares, {2, keys, queries}))});
}

TEST(LongAttention, ByColumnsNeedsNoMoreMemoryAndGivesTheSameResult) {
  for (int spelling = 0; spelling < 3; ++spelling) {
    for (const char* target : {"x86-64", "cuda"})
      EXPECT_LT(arena_bytes(attention_by_columns(12001, 16000, 32, spelling), target), 160 << 20)
          << target << ", spelling " << spelling;

    const Graph graph = attention_by_columns(37, 41, 1, spelling);
    Graph oriented = graph;
    orient_attention(oriented, 2000);
    remove_dead_code(oriented);
    verify(oriented);
    EXPECT_TRUE(split_attention(fuse_tasks(oriented), 2000)) << print(oriented);
    const std::vector<Tensor> inputs = Random(1).inputs_for(graph);
    EXPECT_TRUE(are_close(evaluate(oriented, inputs), evaluate(graph, inputs), 0))
        << print(oriented);
  }
}

TEST(LongAttention, StaysWholeIfItsScoresAreNeededElsewhere) {
  Network net;
  const ValueId scores = net.b.matmul(net.input({90, 2}), net.input({2, 90}));
  const ValueId mixed = net.b.matmul(SpelledLayers(net).softmax(scores), net.input({90, 2}));
  EXPECT_TRUE(split_attention(fuse_tasks(net.finish({mixed})), 2000));
  EXPECT_FALSE(split_attention(fuse_tasks(net.finish({scores})), 2000));
}

}  // namespace
}  // namespace onnxc::test
