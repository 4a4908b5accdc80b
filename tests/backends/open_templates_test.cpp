// The CPU's templates on open shapes. Each seeded graph is compiled once, with random configs, and
// run at several sizes against the reference evaluator.

#include <gmock/gmock.h>

#include <cmath>
#include <map>

#include "backends/templates.h"
#include "driver/artifact/build_artifact.h"
#include "driver/artifact/loaded_model.h"
#include "ir/evaluator.h"
#include "ir/printer.h"
#include "ir/sizes.h"
#include "targets/presets.h"
#include "tests/support/machines.h"
#include "tests/support/random_layers.h"
#include "tests/support/spelled_layers.h"

namespace onnxc::test {
namespace {

/// A network whose inputs have open extents.
class OpenNetwork : public Network {
 public:
  using Network::Network;

  /// Returns a new size, which the runs vary from `least` to `most`. It has no upper bound, or now
  /// and then that one.
  Extent size(int64_t most, int64_t typical, int64_t least = 0) {
    const bool is_bounded = random.one_in(5);
    const Extent extent = b.new_size({.name = fmt::format("s{}", tried_.size()),
                                      .bounds = {least, is_bounded ? most : kLargestOpenExtent},
                                      .typical = typical});
    tried_[extent.as_symbol()->id] = {least, most};
    return extent;
  }
  Extent size(int64_t most) { return size(most, random.between(1, most)); }
  Extent size_or_constant(int64_t most) {
    return random.one_in(3) ? Extent(random.between(1, most)) : size(most);
  }

  /// Most images are at least as large as the window needs, as those of an imported model are. The
  /// others may be empty, and then give outputs that see only padding.
  ValueId image_for(const Window& window, int64_t channels) {
    Shape shape{size_or_constant(3), channels};
    for (const WindowAxis& axis : window) {
      const int64_t needed =
          std::max<int64_t>((axis.taps - 1) * axis.dilation + 1 - 2 * axis.padding, 1);
      const int64_t most = needed + (&axis == &window.back() ? 34 : 12 / std::ssize(window));
      shape.push_back(random.one_in(5) ? Extent(random.between(needed, most))
                                       : size(most, random.between(needed, most),
                                              random.one_in(5) ? 0 : needed));
    }
    const ValueId image = input(shape);
    return random.one_in(4) ? image : blocked(image);
  }

  /// A pool of one tap changes nothing but the layout.
  ValueId blocked(ValueId image) {
    const Shape shape = b.shape(image);
    const Shape extents(shape.begin() + kFirstSpatialAxis, shape.end());
    return b.pool(image, {Combiner::Max, Window(extents.size())}, extents);
  }

  /// Gives the layer an epilogue and, mostly, a reader that wants it blocked.
  Graph finish_layer(ValueId layer) {
    if (random.one_in(2)) layer = per_channel(Op::Add, layer);
    if (random.one_in(3)) layer = relu(add(layer, input(b.shape(layer))));
    return finish({random.one_in(4) ? layer : blocked(layer)});
  }

  /// The first run has the largest sizes, the second the smallest above 0, and in the third one
  /// size is at its least.
  SizeValues sizes_for_run(int run) {
    SizeValues values;
    const int64_t lowest = random.between(0, std::max<int64_t>(std::ssize(tried_) - 1, 0));
    for (int64_t position = 0; const auto& [id, range] : tried_) {
      const int64_t smallest = std::max<int64_t>(range.min, 1);
      values[id] = run == 0 ? range.max : random.between(smallest, run == 1 ? smallest : range.max);
      if (run == 2 && position++ == lowest) values[id] = range.min;
    }
    return values;
  }

 private:
  std::map<int, Interval> tried_;
};

class OpenTemplates : public MachineTest {
 protected:
  /// Goes on until the template `wanted` has had its share of the cases.
  void check_open_cases(const std::string& wanted, const std::function<Graph(OpenNetwork&)>& make) {
    const unsigned cases = std::max(case_count() / 8, 1U);
    // Each machine has cases of its own.
    const auto first = 1000 * static_cast<unsigned>(&machine - all_machines().data());
    unsigned done = 0;
    for (unsigned seed = first; done < cases && !HasFailure(); ++seed) {
      ASSERT_LT(seed, first + 30 * cases) << wanted << " is hardly ever used";
      OpenNetwork net(seed);
      const Graph graph = make(net);
      const TaskGraph program = to_tasks(graph, target, precision);
      const std::vector<Workload> workloads = find_workloads(program, target, 2);
      std::string trace = fmt::format("seed {}\n{}", seed, print(program));
      std::vector<Selection> selections;
      bool is_used = false;
      for (const Workload& workload : workloads) {
        selections.push_back({random_config(net.random, workload, target, wanted)});
        is_used = is_used || selections.back().config.template_name == wanted;
        trace += to_string(selections.back().config) + "\n";
      }
      if (!is_used || symbols_of(graph).empty()) continue;
      ++done;
      try {
        StepLog log;
        check_runs(net, build_artifact(program, workloads, selections, target, log), trace);
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what() << "\n" << trace;
      }
    }
  }

  /// If this is set, every other run has a NaN in its first input. It must reach just the outputs
  /// that read it.
  bool has_nan = false;

 private:
  static Tensor with_nan(const Tensor& tensor, Random& random) {
    const int64_t offset = random.between(0, std::max<int64_t>(tensor.size() - 1, 0));
    return Tensor::generate(tensor.type(), [&](int64_t i) {
      return i == offset ? Scalar::from_float(NAN) : tensor.at(i);
    });
  }

  /// A tolerance is a share of the output's range. A handful of sums may all cancel, and then their
  /// range is taken to be that of their terms, which is 1.
  double tolerance_for(const Tensor& expected) const {
    const double share = precision.precision == Precision::Fp16 ? 1e-2 : 2e-5;
    if (expected.size() > 4) return share;
    double largest = 0;
    for (int64_t i = 0; i < expected.size(); ++i)
      largest = std::max(largest, std::abs(expected.float_at(i)));
    return largest > 0 && largest < 1 ? share / largest : share;
  }

  void check_runs(OpenNetwork& net, const runtime::Artifact& artifact, const std::string& trace) {
    constexpr int kRuns = 7;
    LoadedModel model(device, artifact, 2);
    for (int run = 0; run < kRuns && !HasFailure(); ++run) {
      const SizeValues sizes = net.sizes_for_run(run);
      std::vector<Tensor> inputs;
      std::string shapes;
      for (const Port& input : net.graph.inputs) {
        const TensorType& type = net.graph.type(input.value);
        inputs.push_back(net.random.tensor({type.element, substitute(type.shape, sizes)}));
        shapes += to_string(inputs.back().type()) + "\n";
      }
      if (has_nan && run % 2 == 0) inputs.front() = with_nan(inputs.front(), net.random);
      const std::vector<Tensor> expected = evaluate(net.graph, inputs);
      EXPECT_TRUE(are_close(model.run(inputs), expected, tolerance_for(expected.front())))
          << trace << shapes;
    }
  }
};

Graph open_dense_conv(OpenNetwork& net) {
  const Window window = random_window(net.random);
  const int64_t groups = net.random.pick<int64_t>({1, 1, 1, 2});
  const ValueId image = net.image_for(window, groups * net.random.between(1, 10));
  return net.finish_layer(
      net.conv(image, groups == 1 ? net.random.between(8, 35) : 32, window, groups));
}

Graph open_depthwise_conv(OpenNetwork& net) {
  const Window window = random_window(net.random);
  const int64_t channels = net.random.between(8, 20);
  return net.finish_layer(net.conv(net.image_for(window, channels), channels, window, channels));
}

Graph open_product(OpenNetwork& net) {
  Random& random = net.random;
  const bool has_weights = random.one_in(2);
  const Extent k = has_weights ? Extent(random.between(1, 70)) : net.size_or_constant(70);
  const Extent n = has_weights ? Extent(random.between(1, 70)) : net.size_or_constant(90);
  const Extent batch = net.size_or_constant(2);
  const ValueId lhs = net.input({batch, net.size(40), k});
  const ValueId product =
      net.b.matmul(lhs, has_weights ? net.weights({k, n}) : net.input({batch, k, n}));
  return net.finish({net.relu(net.add(product, net.input({n})))});
}

Graph open_attention(OpenNetwork& net) {
  Random& random = net.random;
  SpelledLayers layers(net);
  const Extent batch = net.size_or_constant(2);
  const int64_t heads = random.between(1, 2);
  const int64_t width = random.between(8, 35);
  const Extent keys = net.size(90, 64);
  const Extent queries = random.pick<Extent>({keys, 1, net.size(20), net.size(20)});
  // The keys lie as a cache does, with the tokens outermost.
  const ValueId cached = layers.transposed(net.input({keys, batch, heads, width}), {1, 2, 3, 0});
  ValueId scores = net.b.matmul(net.input({batch, heads, queries, width}), cached);
  if (random.one_in(2)) scores = net.add(scores, net.input({batch, 1, queries, keys}));
  return net.finish({net.b.matmul(layers.softmax(scores),
                                  net.input({batch, heads, keys, random.between(8, 40)}))});
}

/// The typical image is large, so that the layers are joined.
Graph open_light_layers(OpenNetwork& net) {
  Random& random = net.random;
  const ValueId input =
      net.input({net.size_or_constant(2), 3, net.size(12, 400, 1), net.size(30, 400, 1)});
  const int64_t channels = random.between(16, 24);
  const int64_t taps = random.pick<int64_t>({3, 5});
  const Window window(2, {taps, random.between(1, 2), 1, taps / 2});
  const ValueId wide = net.relu(net.conv(input, channels, random.pick<int64_t>({1, 3})));
  const ValueId mixed = random.one_in(3) ? net.pool(wide, Combiner::Max, window)
                                         : net.conv(wide, channels, window, channels);
  return net.finish({net.blocked(net.conv(mixed, random.between(8, 20), 1))});
}

TEST_P(OpenTemplates, DirectConvolution) { check_open_cases("direct_conv", open_dense_conv); }

TEST_P(OpenTemplates, PointwiseConvolution) {
  check_open_cases("pointwise_conv", [](OpenNetwork& net) {
    const Window window(net.random.between(1, 2), {1, net.random.pick<int64_t>({1, 1, 2})});
    const ValueId image = net.image_for(window, net.random.between(1, 35));
    return net.finish_layer(net.conv(image, net.random.between(8, 50), window));
  });
}

TEST_P(OpenTemplates, ConvolutionWithFewFilters) {
  check_open_cases("planar_conv", [](OpenNetwork& net) {
    const Window window = random_window(net.random);
    const ValueId image = net.image_for(window, net.random.between(2, 4));
    return net.finish_layer(net.conv(image, net.random.between(1, 3), window));
  });
}

TEST_P(OpenTemplates, WinogradConvolution) {
  has_nan = true;
  check_open_cases("winograd_conv", [](OpenNetwork& net) {
    Window window(2);
    for (WindowAxis& axis : window)
      axis = {net.random.pick<int64_t>({3, 3, 5}), net.random.pick<int64_t>({1, 1, 2}), 1,
              net.random.between(0, 2)};
    const ValueId image = net.image_for(window, net.random.between(8, 18));
    return net.finish_layer(net.conv(image, net.random.between(8, 35), window));
  });
}

TEST_P(OpenTemplates, WinogradConvolutionOfAnyOverlappingWindow) {
  has_nan = true;
  // With so small a cache, the kernels fetch their pixels ahead.
  target.l2_bytes = 256;
  check_open_cases("winograd_conv", [](OpenNetwork& net) {
    const Window window = overlapping_window(net.random);
    const ValueId image = net.image_for(window, net.random.between(8, 18));
    return net.finish_layer(net.conv(image, net.random.between(8, 35), window));
  });
}

TEST_P(OpenTemplates, DepthwiseConvolution) {
  check_open_cases("depthwise_conv", open_depthwise_conv);
}

TEST_P(OpenTemplates, Pooling) {
  check_open_cases("pool", [](OpenNetwork& net) {
    const Window window = random_window(net.random);
    const ValueId image = net.image_for(window, net.random.pick<int64_t>({8, 13, 32}));
    return net.finish_layer(
        net.pool(image, net.random.pick<Combiner>({Combiner::Max, Combiner::Sum}), window));
  });
}

TEST_P(OpenTemplates, MatrixProduct) { check_open_cases("matmul", open_product); }

TEST_P(OpenTemplates, IntegerProduct) {
  check_open_cases("matmul", [](OpenNetwork& net) {
    const ElementType bytes = net.random.pick<ElementType>({ElementType::Int8, ElementType::UInt8});
    const bool has_weights = net.random.one_in(2);
    const Extent m = net.size(20);
    const Extent k = has_weights ? Extent(net.random.between(1, 70)) : net.size(70);
    const TensorType right{ElementType::Int8, {k, has_weights ? Extent(37) : net.size(40)}};
    const ValueId a = net.b.input("a", {bytes, {m, k}});
    const ValueId b =
        has_weights ? net.b.constant(net.random.tensor(right)) : net.b.input("b", right);
    return net.finish({net.b.add(MatMul{}, {a, b}, {ElementType::Int32, {m, right.shape[1]}})});
  });
}

TEST_P(OpenTemplates, IntegerConvolution) {
  check_open_cases("direct_conv", [&](OpenNetwork& net) {
    const ElementType bytes =
        target.byte_dot() == ByteDot::OfUInt8 ? ElementType::UInt8 : ElementType::Int8;
    const int64_t channels = net.random.between(8, 20);
    const Shape shape{1, channels, net.size(5), net.size(30)};
    ValueId image = net.blocked(net.b.input("x", {bytes, shape}));
    for (const int64_t groups : {channels, int64_t{1}}) {
      const ValueId weights = net.b.constant(
          net.random.whole_tensor({ElementType::Int8, {channels, channels / groups, 3, 3}}));
      const ValueId sums = net.b.add(Conv{Window(2, {3, 1, 1, 1}), groups}, {image, weights},
                                     {ElementType::Int32, shape});
      image = net.b.elementwise({sums}, [&](const auto& sum) { return cast(sum[0], bytes); });
    }
    return net.finish({net.blocked(image)});
  });
}

TEST_P(OpenTemplates, ReductionsAndMoves) {
  check_open_cases("generic", [](OpenNetwork& net) {
    SpelledLayers layers(net);
    const ValueId image = net.image_for(Window(2), net.random.between(1, 20));
    const ValueId moved =
        layers.transposed(image, net.random.pick<std::vector<int>>({{0, 2, 3, 1}, {0, 1, 3, 2}}));
    const Combiner combiner = net.random.pick<Combiner>({Combiner::Sum, Combiner::Max});
    // The subtraction shows a term that is wrongly taken from outside.
    const ValueId terms = layers.with_number(net.random.one_in(2) ? image : moved, Op::Sub, 2);
    return net.finish({layers.reduced(combiner, terms, static_cast<int>(net.random.between(1, 3))),
                       net.relu(moved), net.per_channel(Op::Mul, image)});
  });
}

TEST_P(OpenTemplates, SoftmaxAndNorms) {
  check_open_cases("fused_rows", [](OpenNetwork& net) {
    SpelledLayers layers(net);
    const bool is_norm = net.random.one_in(2);
    const ValueId x = net.input({net.size_or_constant(3), net.size(13),
                                 is_norm ? Extent(net.random.between(8, 90)) : net.size(150, 64)});
    return net.finish({is_norm ? layers.norm(x, 1, true) : layers.softmax(x)});
  });
}

TEST_P(OpenTemplates, Attention) { check_open_cases("fused_rows", open_attention); }

TEST_P(OpenTemplates, JoinedConvolutions) { check_open_cases("fused_lines", open_light_layers); }

TEST_P(OpenTemplates, SeparateStages) { check_open_cases("separate_stages", open_light_layers); }

TEST_P(OpenTemplates, InHalves) {
  precision.precision = Precision::Fp16;
  check_open_cases("direct_conv", open_dense_conv);
  check_open_cases("depthwise_conv", open_depthwise_conv);
  check_open_cases("matmul", open_product);
  check_open_cases("fused_rows", open_attention);
}

INSTANTIATE_TEST_SUITE_P(On, OpenTemplates, testing::Values("host", "avx2", "cortex_a76", "armv7"),
                         name_of_machine);

/// Counts the loads with a mask in the loops over whole tiles, and all the loads there.
void count_loads_of_whole_tiles(const Block& block, bool is_in_tile, int64_t& masked,
                                int64_t& all) {
  for (const Statement& statement : block) {
    if (const auto* loop = std::get_if<Loop>(&statement.kind)) {
      count_loads_of_whole_tiles(
          loop->body, is_in_tile || loop->counter.as<Symbol>()->name == "tile", masked, all);
    } else if (const auto* branch = std::get_if<Branch>(&statement.kind)) {
      count_loads_of_whole_tiles(branch->then, is_in_tile, masked, all);
    } else if (const auto* load = std::get_if<Load>(&statement.kind);
               load != nullptr && is_in_tile) {
      masked += load->mask.constant() ? 0 : 1;
      ++all;
    }
  }
}

TEST(OpenKernels, WholeTilesNeedNoMasks) {
  const Target target = *find_target("x86-64:x86-64-v3");
  OpenNetwork net;
  ValueId image =
      net.blocked(net.input({net.open(1), 16, net.size(99, 20, 1), net.size(99, 20, 1)}));
  image = net.conv(image, 16, Window(2, {3, 2, 1, 1}));
  image = net.conv(net.conv(image, 16, Window(2, {5, 1, 1, 2}), 16), 32, 1);
  const ValueId product = net.b.matmul(net.input({net.open(1), 64}), net.weights({64, 48}));
  const TaskGraph program = to_tasks(net.finish({net.blocked(image), product}), target);
  for (const Task& task : program.tasks) {
    if (task.anchor() == nullptr || task.anchor()->is<Pool>()) continue;
    const Config config = candidates_for(task, target, 1).front().config;
    int64_t masked = 0;
    int64_t all = 0;
    count_loads_of_whole_tiles(lower(task, target, config, "kernel").launches.at(0).kernel.body,
                               false, masked, all);
    EXPECT_GT(all, 0) << to_string(config);
    EXPECT_EQ(masked, 0) << to_string(config);
  }
}

TEST(OpenKernels, AProductOfTypicallyOneRowStillSuitsMany) {
  const Target target = *find_target("x86-64:x86-64-v3");
  Network net;
  const ValueId product = net.b.matmul(net.input({net.open(1), 512}), net.weights({512, 512}));
  const Config config =
      candidates_for(to_tasks(net.finish({product}), target).tasks.at(0), target, 1).front().config;
  EXPECT_GE(config.knobs.at("rows"), 3);
  EXPECT_GE(config.knobs.at("rows") * config.knobs.at("chunk_tiles"), 24);
  EXPECT_EQ(config.knobs.at("prefetch"), 1);
}

TEST(OpenKernels, WinogradsTilesAreNotChosenForFittingOneLikelySize) {
  const Target target = *find_target("x86-64:x86-64-v3");
  const auto tile_for = [&](const std::function<Extent(Network&)>& side) {
    OpenNetwork net(1);
    const ValueId image = net.blocked(net.input({1, 96, side(net), side(net)}));
    const TaskGraph program = to_tasks(net.finish({net.blocked(net.conv(image, 24, 3))}), target);
    const Config config = candidates_for(program.tasks.at(1), target, 1).front().config;
    return config.knobs.at("height") * config.knobs.at("width");
  };
  // Tiles of 5 fit the smaller likely size, 19, far better than tiles of 6.
  EXPECT_EQ(tile_for([](Network& net) { return net.open(64); }),
            tile_for([](Network&) { return Extent(210); }));
}

TEST(OpenKernels, TheMemoryOfAttentionGrowsWithTheSequenceAndNotWithItsSquare) {
  const Target target = *find_target("x86-64:x86-64-v3");
  Network net;
  const Extent tokens = net.open(64);
  const ValueId scores = net.b.matmul(net.input({tokens, 32}), net.input({32, tokens}));
  const Graph graph =
      net.finish({net.b.matmul(SpelledLayers(net).softmax(scores), net.input({tokens, 32}))});
  const TaskGraph program = to_tasks(graph, target);
  ASSERT_EQ(program.tasks.size(), 1);
  const std::vector<Candidate> candidates = candidates_for(program.tasks[0], target, 4);
  for (const Candidate& candidate : {candidates.front(), candidates.back()}) {
    const LoweredTask lowered = lower(program.tasks[0], target, candidate.config, "kernel");
    const Extent bytes =
        lowered.scratch_bytes + lowered.launches.at(0).kernel.bytes_in(MemorySpace::Scratch);
    EXPECT_LT(substitute(bytes, {{0, 10'000}}).fixed(),
              11 * substitute(bytes, {{0, 1000}}).fixed());
  }
}

}  // namespace
}  // namespace onnxc::test
