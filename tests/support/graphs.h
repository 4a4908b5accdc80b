#pragma once

// Building graphs and data for tests.

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "ir/graph_builder.h"
#include "ir/target.h"
#include "ir/task.h"
#include "passes/precision.h"

namespace onnxc::test {

/// Cases for each seeded test; ONNXC_TEST_CASES asks for a longer search.
unsigned case_count();

class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  /// Both ends included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  bool one_in(int64_t cases) { return between(1, cases) == 1; }
  template <typename T>
  T pick(const std::vector<T>& options) {
    return options[between(0, std::ssize(options) - 1)];
  }

  /// Reals from -1 to 1, or small integers.
  Tensor tensor(const TensorType& type);
  std::vector<Tensor> inputs_for(const Graph& graph, const SizeValues& sizes = {});
  /// Whole reals from -4 to 4, or integers that are small but for a few at the ends of their type.
  Tensor whole_tensor(const TensorType& type);
  std::vector<Tensor> whole_inputs_for(const Graph& graph, const SizeValues& sizes = {});
  /// Gives the symbols of the graph's inputs values: 0, 1, or one up to a little past the typical.
  SizeValues sizes_for(const Graph& graph);

 private:
  std::mt19937_64 engine_;
};

inline TensorType floats(Shape shape) { return {ElementType::Float32, std::move(shape)}; }

/// A graph under construction, with shorthands for common layers. Weights are seeded.
class Network {
 public:
  explicit Network(unsigned seed = 1) : random(seed) {}
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

  /// A new size of the graph, which has no upper bound.
  Extent open(int64_t typical) {
    return b.new_size({.name = fmt::format("s{}", graph.size_count), .typical = typical});
  }
  ValueId input(Shape shape) { return b.input("input", floats(std::move(shape))); }
  ValueId weights(Shape shape) { return b.constant(random.tensor(floats(std::move(shape)))); }

  /// Padded alike at both ends.
  ValueId conv(ValueId image, int64_t filters, const Window& window, int64_t groups = 1);
  /// Square, of stride 1, and keeping the image's size.
  ValueId conv(ValueId image, int64_t filters, int64_t taps) {
    return conv(image, filters, Window(2, {taps, 1, 1, taps / 2}));
  }
  ValueId pool(ValueId image, Combiner combiner, const Window& window);
  /// `image op constant`, with one constant for each channel.
  ValueId per_channel(Op op, ValueId image);
  ValueId relu(ValueId x);
  ValueId add(ValueId x, ValueId y);

  Graph finish(const std::vector<ValueId>& outputs);

  Random random;
  Graph graph;
  GraphBuilder b{graph};

 private:
  Shape output_extents(ValueId image, const Window& window) const;
};

/// A seeded mix of layers, movement, reductions and views on odd shapes, with shared values and
/// several outputs. If `is_open`, some axes of the input are.
Graph random_graph(unsigned seed, bool is_open = false);

/// The same for ranks 0 to 6, empty tensors, all element types, run-time indices and all
/// primitives that become kernels. Given `whole_inputs_for` it, no result is rounded.
Graph random_mixed_graph(unsigned seed, bool is_open = false);

TaskGraph to_tasks(Graph graph, const Target& target, const PrecisionOptions& precision = {});

/// Reals must be within `tolerance` of the expected tensor's range, and agree on NaN and infinity.
testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected,
                                  double tolerance = 1e-5);
testing::AssertionResult are_close(const std::vector<Tensor>& actual,
                                   const std::vector<Tensor>& expected, double tolerance = 1e-5);

}  // namespace onnxc::test
