#include "tests/support/graphs.h"

#include <algorithm>
#include <cmath>

#include "driver/pipeline.h"
#include "ir/coordinates.h"
#include "ir/sizes.h"

namespace onnxc::test {

unsigned case_count() {
  const char* wanted = std::getenv("ONNXC_TEST_CASES");
  return wanted != nullptr ? std::stoul(wanted) : 16;
}

Tensor Random::tensor(const TensorType& type) {
  return Tensor::generate(type, [&](int64_t) {
    if (is_float(type.element))
      return Scalar::from_float(static_cast<double>(between(-1000, 1000)) / 1000);
    return narrow(Scalar::from_integer(between(-4, 9)), type.element);
  });
}

std::vector<Tensor> Random::inputs_for(const Graph& graph, const SizeValues& sizes) {
  std::vector<Tensor> inputs;
  inputs.reserve(graph.inputs.size());
  for (const Port& input : graph.inputs)
    inputs.push_back(
        tensor({graph.type(input.value).element, substitute(graph.shape(input.value), sizes)}));
  return inputs;
}

Tensor Random::whole_tensor(const TensorType& type) {
  return Tensor::generate(type, [&](int64_t) {
    if (is_float(type.element)) return Scalar::from_float(static_cast<double>(between(-4, 4)));
    if (type.element == ElementType::Bool) return Scalar::from_integer(between(0, 1));
    if (one_in(20)) return one_in(2) ? lowest(type.element) : highest(type.element);
    return narrow(Scalar::from_integer(between(-2, 8)), type.element);
  });
}

std::vector<Tensor> Random::whole_inputs_for(const Graph& graph, const SizeValues& sizes) {
  std::vector<Tensor> inputs;
  inputs.reserve(graph.inputs.size());
  for (const Port& input : graph.inputs)
    inputs.push_back(whole_tensor(
        {graph.type(input.value).element, substitute(graph.shape(input.value), sizes)}));
  return inputs;
}

SizeValues Random::sizes_for(const Graph& graph) {
  SizeValues sizes;
  for (const Port& input : graph.inputs)
    for (const Extent& extent : graph.shape(input.value))
      for (const SizeSymbol& symbol : symbols_of(extent)) {
        const int64_t size = one_in(8) ? 0 : one_in(5) ? 1 : between(1, symbol.typical + 3);
        sizes.try_emplace(symbol.id, std::clamp(size, symbol.bounds.min, symbol.bounds.max));
      }
  return sizes;
}

Shape Network::output_extents(ValueId image, const Window& window) const {
  Shape extents;
  for (size_t axis = kFirstSpatialAxis; const WindowAxis& along : window) {
    const Extent room =
        b.shape(image)[axis++] + 2 * along.padding - (along.taps - 1) * along.dilation - 1;
    extents.push_back(max(room / along.stride + 1, room.is_fixed() ? 1 : 0));
  }
  return extents;
}

ValueId Network::conv(ValueId image, int64_t filters, const Window& window, int64_t groups) {
  Shape shape = to_shape(taps_of(window));
  shape.insert(shape.begin(), {filters, b.shape(image)[kChannelAxis] / groups});
  b.set_label("conv2d");
  return b.conv(image, weights(shape), {window, groups}, output_extents(image, window));
}

ValueId Network::pool(ValueId image, Combiner combiner, const Window& window) {
  b.set_label("pool");
  return b.pool(image, {combiner, window}, output_extents(image, window));
}

ValueId Network::per_channel(Op op, ValueId image) {
  Shape shape(b.shape(image).size() - 1, 1);
  shape[0] = b.shape(image)[kChannelAxis];
  b.set_label("");
  return b.elementwise({image, weights(shape)},
                       [&](const auto& x) { return operate(op, {x[0], x[1]}); });
}

ValueId Network::relu(ValueId x) {
  b.set_label("relu");
  return b.elementwise({x}, [](const auto& elements) { return max(elements[0], 0); });
}

ValueId Network::add(ValueId x, ValueId y) {
  b.set_label("add");
  return b.elementwise({x, y}, [](const auto& elements) { return elements[0] + elements[1]; });
}

Graph Network::finish(const std::vector<ValueId>& outputs) {
  for (ValueId output : outputs) b.output("output", output);
  return graph;
}

namespace {

/// An earlier value that differs from `x` at most along `free_axis`; perhaps `x` itself.
ValueId partner_for(Network& net, const std::vector<ValueId>& values, ValueId x, int free_axis) {
  std::vector<ValueId> fitting;
  for (ValueId value : values) {
    Shape shape = net.b.shape(value);
    if (free_axis >= 0) shape[free_axis] = net.b.shape(x)[free_axis];
    if (shape == net.b.shape(x)) fitting.push_back(value);
  }
  return net.random.pick(fitting);
}

/// Takes and gives tensors of rank 4.
ValueId random_layer(Network& net, const std::vector<ValueId>& values, ValueId x) {
  Random& random = net.random;
  GraphBuilder& b = net.b;
  Shape shape = b.shape(x);
  const int axis = static_cast<int>(random.between(1, 3));
  const int64_t kind = random.between(0, 12);
  const bool needs_channels = kind <= 3;
  if ((needs_channels && shape[1].is_open()) || (kind == 12 && shape[3].is_open()))
    return net.relu(x);
  switch (kind) {
    case 0: return net.conv(x, random.pick<int64_t>({1, 5, 8, 16}), random.pick<int64_t>({1, 3}));
    case 1:
      return net.conv(x, shape[1].fixed(), Window(2, {3, random.between(1, 2), 1, 1}),
                      shape[1].fixed());
    case 2:
      return net.pool(x, random.pick<Combiner>({Combiner::Max, Combiner::Sum}),
                      Window(2, {3, random.between(1, 2), 1, 1}));
    case 3: return net.per_channel(random.pick<Op>({Op::Add, Op::Mul, Op::Sub}), x);
    case 4: return net.relu(x);
    case 5: return net.add(x, partner_for(net, values, x, -1));
    case 6: return b.concat({x, partner_for(net, values, x, axis)}, axis);
    case 7: return b.concat({partner_for(net, values, x, 1), x}, 1);
    case 8: std::swap(shape[axis], shape[2]); return b.reshape(x, shape);
    case 9:
      std::swap(shape[axis], shape[3]);
      return b.map(shape, [&](Coordinates at) {
        std::swap(at[axis], at[3]);
        return b.read(x, at);
      });
    case 10:  // A slice or a padding.
      shape[axis] = max(shape[axis] + random.between(-3, 8), 1);
      return b.map(shape, [&](Coordinates at) {
        at[axis] = at[axis] - random.pick<int64_t>({-8, -1, 0, 1, 2, 8});
        return b.read(x, at);
      });
    case 11: {
      const Extent extent = std::exchange(shape[axis], 1);
      const ValueId reduced = b.reduce(random.pick<Combiner>({Combiner::Max, Combiner::Sum}), shape,
                                       {extent}, [&](Coordinates at, const Coordinates& over) {
                                         at[axis] = over[0];
                                         return b.read(x, at);
                                       });
      return random.one_in(2) ? reduced : net.add(x, reduced);
    }
    default: return b.matmul(x, net.weights({shape[3], random.between(1, 12)}));
  }
}

}  // namespace

Graph random_graph(unsigned seed, bool is_open) {
  Network net(seed);
  Random& random = net.random;
  Shape shape{random.pick<int64_t>({1, 1, 2}), random.pick<int64_t>({3, 8, 11}),
              random.between(1, 7), random.between(1, 10)};
  for (const int axis : {0, 2, 3})
    if (is_open && !random.one_in(4)) shape[axis] = net.open(shape[axis].fixed());
  std::vector<ValueId> values{net.input(shape)};
  for (int64_t layers = random.between(3, 10); layers > 0; --layers)
    values.push_back(
        random_layer(net, values, random.one_in(4) ? random.pick(values) : values.back()));
  std::vector<ValueId> outputs{values.back()};
  while (random.one_in(2)) outputs.push_back(random.pick(values));
  return net.finish(outputs);
}

TaskGraph to_tasks(Graph graph, const Target& target, const PrecisionOptions& precision) {
  StepLog steps;
  return optimize(std::move(graph), target, steps, precision);
}

testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.type() != expected.type())
    return testing::AssertionFailure()
           << "is " << to_string(actual.type()) << ", not " << to_string(expected.type());
  const int64_t size = expected.size();
  double low = 0;
  double high = 0;
  for (int64_t i = 0; i < size; ++i) {
    if (!std::isfinite(expected.float_at(i))) continue;
    low = std::min(low, expected.float_at(i));
    high = std::max(high, expected.float_at(i));
  }
  for (int64_t i = 0; i < size; ++i) {
    const double got = actual.float_at(i);
    const double wanted = expected.float_at(i);
    const bool is_near = got == wanted || (std::isnan(got) && std::isnan(wanted)) ||
                         std::abs(got - wanted) <= tolerance * (high - low);
    if (is_float(expected.type().element) ? !is_near : actual.at(i) != expected.at(i))
      return testing::AssertionFailure() << "element " << i << " of " << to_string(expected.type())
                                         << " is " << got << ", not " << wanted;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult are_close(const std::vector<Tensor>& actual,
                                   const std::vector<Tensor>& expected, double tolerance) {
  if (actual.size() != expected.size())
    return testing::AssertionFailure() << "there are " << actual.size() << " outputs";
  for (size_t i = 0; i < actual.size(); ++i)
    if (testing::AssertionResult result = is_close(actual[i], expected[i], tolerance); !result)
      return result << " in output " << i;
  return testing::AssertionSuccess();
}

}  // namespace onnxc::test
