// The CPU's generic template on transposes, pads, Concats and the like, and the views beside them.

#include "tests/support/moves.h"

#include "backends/common/kernel_trace.h"
#include "backends/templates.h"
#include "ir/evaluator.h"
#include "targets/presets.h"
#include "tests/support/machines.h"

namespace onnxc::test {
namespace {

ValueId padded_somehow(Network& net, ValueId x, int axis) {
  const Extent extent = net.b.shape(x)[axis];
  const Extent last = extent - 1;
  const int64_t before = net.random.between(0, 9);
  const int64_t mode = net.random.between(0, 3);
  return moved_along(net, x, axis, extent + before + net.random.between(0, 3), [&](const Expr& at) {
    if (mode == 0) return clamp(at - before, 0, last);
    if (mode == 1) return last - abs(abs(at - before) % max(2 * last, 1) - last);
    return mode == 2 ? (at + before) % max(extent, 1) : at - before;
  });
}

ValueId random_move(Network& net, ValueId x) {
  Random& random = net.random;
  Shape shape = net.b.shape(x);
  const int last_axis = static_cast<int>(shape.size()) - 1;
  const int axis = random.one_in(2) ? last_axis : static_cast<int>(random.between(0, last_axis));
  const Extent extent = shape[axis];
  const int64_t factor = random.between(2, 4);
  switch (random.between(0, 8)) {
    case 0: return padded_somehow(net, x, axis);
    case 1:
      return moved_along(net, x, axis, ceil_div(extent, factor),
                         [&](const Expr& at) { return at * factor; });
    case 2:
      return moved_along(net, x, axis, extent, [&](const Expr& at) { return extent - 1 - at; });
    case 3:
      return moved_along(net, x, axis, extent * factor, [&](const Expr& at) {
        return random.one_in(2) ? at / factor : at % max(extent, 1);
      });
    case 4: {
      std::vector parts{x};
      while (std::ssize(parts) < factor) {
        shape[axis] = random.one_in(2) ? extent : random.between(1, 20);
        parts.push_back(net.b.input("part", {net.b.type(x).element, shape}));
      }
      return net.b.concat(parts, axis);
    }
    case 5:
      return moved_along(net, x, axis, extent * 2, [&](const Expr& at) {
        const Expr position = cast(cast(at, ElementType::Int64), ElementType::Float32) * 0.375;
        return cast(cast(position, ElementType::Int64), ElementType::Index);
      });
    default: return with_axes_swapped(net, x, random.between(0, last_axis), last_axis);
  }
}

Graph random_moves(Network& net, bool is_open) {
  using enum ElementType;
  Random& random = net.random;
  Shape shape(random.between(2, 4));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t size = axis + 2 < shape.size() ? random.between(1, 9)
                                                 : random.pick<int64_t>({1, 3, 4, 8, 13, 19, 40});
    shape[axis] = is_open && random.one_in(2) ? net.open(size) : size;
  }
  ValueId x = net.b.input(
      "x", {random.pick<ElementType>({Float32, Float32, Float32, UInt8, Int64, Bool}), shape});
  const auto perhaps_block = [&] {
    const TensorType type = net.b.type(x);
    if (type.element == Float32 && type.rank() > 2 && type.shape[kChannelAxis].is_fixed() &&
        random.one_in(2))
      x = in_blocks(net, x);
  };
  perhaps_block();
  for (int64_t moves = random.between(1, 2); moves > 0; --moves) x = random_move(net, x);
  perhaps_block();
  return net.finish({x});
}

/// Slices, shuffles and joins blocked channels, within blocks and between them.
Graph random_channel_moves(Network& net, bool is_open) {
  Random& random = net.random;
  const auto some_channels = [&] { return random.pick<int64_t>({6, 12, 16, 16, 32, 32}); };
  const Extent batch = is_open ? net.open(2) : random.between(1, 2);
  const ValueId image = net.input({batch, 2 * some_channels(), 2, is_open ? net.open(3) : 3});
  std::vector<ValueId> outputs;
  ValueId x = in_blocks(net, image);
  for (int layer = 0; layer < 3; ++layer) {
    const int64_t half = net.b.shape(x)[kChannelAxis].fixed() / 2;
    const ValueId first = channels_of(net, x, 0, half);
    const ValueId second = channels_of(net, x, half, half);
    const ValueId fresh = in_blocks(net, net.add(in_blocks(net, second), first));
    if (random.one_in(4)) outputs.push_back(random.one_in(2) ? second : x);
    if (random.one_in(2)) {
      x = net.b.concat({first, second, fresh, random.one_in(2) ? first : in_blocks(net, fresh)}, 1);
    } else {
      x = with_channels_shuffled(net, net.b.concat({first, fresh}, 1), half % 3 == 0 ? 3 : 2);
    }
  }
  outputs.push_back(in_blocks(net, x));
  return net.finish(outputs);
}

class Moves : public MachineTest {
 protected:
  void check_seeds(unsigned cases, const std::function<Graph(Network&, bool is_open)>& make) {
    for (unsigned seed = 0; seed < cases && !HasFailure(); ++seed) {
      SCOPED_TRACE(seed);
      Network net(seed);
      const bool is_open = seed % 2 == 1;
      expect_right_at_several_sizes(make(net, is_open), net.random, is_open ? 4 : 1, 0);
    }
  }
};

TEST_P(Moves, OfAnyAxis) { check_seeds(2 * case_count(), random_moves); }

TEST_P(Moves, OfBlockedChannels) { check_seeds(case_count() / 2, random_channel_moves); }

TEST_P(Moves, ThatAreCutIntoManyBlocks) {
  for (const bool is_open : {false, true}) {
    Network net;
    const auto size = [&](int64_t typical) { return is_open ? net.open(typical) : typical; };
    const ValueId joined = net.b.concat(
        {net.input({2, size(40001)}), net.input({2, size(11)}), net.input({2, size(9003)})}, 1);
    const Graph graph =
        net.finish({joined, with_axes_swapped(net, net.input({size(531), size(203)}), 0, 1)});
    SizeValues typical;
    for (const Port& input : graph.inputs)
      for (const Extent& extent : graph.shape(input.value))
        if (const SizeSymbol* symbol = extent.as_symbol()) typical[symbol->id] = symbol->typical;
    const std::vector<Tensor> inputs = net.random.inputs_for(graph, typical);
    EXPECT_TRUE(are_close(run(graph, inputs), evaluate(graph, inputs), 0));
  }
}

INSTANTIATE_TEST_SUITE_P(On, Moves, testing::Values("avx2", "sixteen_lanes", "aarch64", "armv7"),
                         name_of_machine);

/// Returns the elements that a run loads or stores in each access, and 0 if any is masked.
double elements_per_access(const Graph& graph) {
  const Target& target = find_preset("x86-64", "")->target;
  double accesses = 0;
  double elements = 0;
  for (const Task& task : to_tasks(graph, target).tasks) {
    const Config config = candidates_for(task, target, 1).front().config;
    if (config.template_name != "generic") continue;
    const LoweredTask lowered = lower(task, target, config, "move");
    for (const KernelTrace::Region& region : KernelTrace(lowered.launches.at(0).kernel).regions) {
      for (const KernelTrace::Access& access : region.accesses) {
        if (access.is_masked) return 0;
        accesses += region.runs;
        elements += region.runs * access.lanes;
      }
    }
  }
  return elements / accesses;
}

TEST(GenericTemplate, MovesWholeVectorsWithoutMasks) {
  const std::map<std::string, std::function<ValueId(Network&)>> moves{
      {"transpose", [](Network& net) { return with_axes_swapped(net, net.input({64, 96}), 0, 1); }},
      {"three channels",
       [](Network& net) { return with_axes_swapped(net, net.input({960, 3}), 0, 1); }},
      {"into blocks", [](Network& net) { return in_blocks(net, net.input({1, 32, 16, 16})); }},
      {"concat",
       [](Network& net) { return net.b.concat({net.input({9, 100}), net.input({9, 50})}, 1); }},
      {"tile",
       [](Network& net) {
         return moved_along(net, net.input({9, 100}), 1, 800,
                            [](const Expr& at) { return at % 100; });
       }},
      {"rows",
       [](Network& net) {
         const ValueId rows = net.b.input("rows", {ElementType::Int64, {9}});
         return moved_along(net, net.input({20, 256}), 0, 9, [&](const Expr& at) {
           return cast(net.b.read(rows, {at}), ElementType::Index);
         });
       }},
      {"shuffle", [](Network& net) {
         const ValueId image = in_blocks(net, net.input({1, 116, 8, 8}));
         return in_blocks(net, with_channels_shuffled(net, image, 2));
       }}};
  for (const auto& [name, move] : moves) {
    Network net;
    EXPECT_GT(elements_per_access(net.finish({move(net)})), 5) << name;
  }
}

}  // namespace
}  // namespace onnxc::test
