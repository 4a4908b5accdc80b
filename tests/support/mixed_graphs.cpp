// Random graphs of every rank, element type and primitive. Their reals are whole numbers, and so
// small that even Float16 holds every sum of them: results must be exact.

#include <algorithm>
#include <array>

#include "ir/coordinates.h"
#include "tests/support/graphs.h"

namespace onnxc::test {
namespace {

constexpr int64_t kMostMixedElements = 1500;
constexpr int64_t kMostMixedTerms = 100;
constexpr size_t kHighestRank = 6;

/// Brings a whole real back between -4 and 4.
Expr wrapped(const Expr& x) { return is_float(x.element()) ? x - 9 * round(x / 9) : x; }

class MixedGraph {
 public:
  explicit MixedGraph(unsigned seed) : net_(seed) {}

  Graph build(bool is_open) {
    FixedShape extents(random_.between(0, kHighestRank));
    for (int64_t& extent : extents)
      extent = random_.pick<int64_t>({1, 1, 2, 3, 4, 5, 8, 9, 17, 70});
    while (element_count(extents) > kMostMixedElements) *std::ranges::max_element(extents) /= 2;
    Shape shape = to_shape(extents);
    for (Extent& extent : shape)
      if (is_open && net_.graph.size_count < 2 && !random_.one_in(3))
        extent = net_.open(extent.fixed());
    values_.push_back(b_.input("x", {any_type(), shape}));
    for (int64_t layers = random_.between(4, 12); layers > 0; --layers) {
      const ValueId result = layer(random_.one_in(4) ? random_.pick(values_) : values_.back());
      if (b_.type(result).size().typical() <= kMostMixedElements) values_.push_back(result);
    }
    std::vector<ValueId> outputs{values_.back()};
    while (!random_.one_in(3)) outputs.push_back(random_.pick(values_));
    if (random_.one_in(5)) outputs.push_back(operand(b_.type(values_.back())));
    return net_.finish(outputs);
  }

 private:
  ValueId layer(ValueId x) {
    using Layer = ValueId (MixedGraph::*)(ValueId, int);
    constexpr std::array<Layer, 16> kAlongAnAxis{
        &MixedGraph::transpose, &MixedGraph::slice,      &MixedGraph::concat,
        &MixedGraph::concat,    &MixedGraph::reduce,     &MixedGraph::gather,
        &MixedGraph::scan,      &MixedGraph::sort,       &MixedGraph::scatter,
        &MixedGraph::scatter,   &MixedGraph::product,    &MixedGraph::slide,
        &MixedGraph::recur,     &MixedGraph::meet_empty, &MixedGraph::compact,
        &MixedGraph::suppress};
    const int rank = b_.type(x).rank();
    switch (random_.between(0, rank == 0 ? 2 : 7)) {
      case 0: return combine(x);
      case 1: return convert(x, any_type());
      case 2: return reshape(x);
      default:
        return (this->*kAlongAnAxis[random_.between(0, kAlongAnAxis.size() - 1)])(
            x, static_cast<int>(random_.between(0, rank - 1)));
    }
  }

  ElementType any_type() {
    if (random_.one_in(3))
      return random_.pick<ElementType>({ElementType::Float32, ElementType::Float16});
    return kTensorElementTypes[random_.between(0, kTensorElementTypes.size() - 1)];
  }

  Combiner any_combiner(ValueId x) {
    const ElementType type = b_.type(x).element;
    const int64_t first = type == ElementType::Bool ? 2 : is_float(type) ? 1 : 0;
    return std::array{Combiner::Product, Combiner::Sum, Combiner::Min,
                      Combiner::Max}[random_.between(first, 3)];
  }

  /// An earlier value, a constant or a new input.
  ValueId operand(const TensorType& type) {
    std::vector<ValueId> fitting;
    std::ranges::copy_if(values_, std::back_inserter(fitting),
                         [&](ValueId value) { return b_.type(value) == type; });
    if (!fitting.empty() && !random_.one_in(3)) return random_.pick(fitting);
    return random_.one_in(2) && is_fixed(type.shape) ? b_.constant(random_.whole_tensor(type))
                                                     : b_.input("operand", type);
  }

  ValueId resized_operand(ValueId like, int axis, const Extent& extent) {
    TensorType type = b_.type(like);
    type.shape[axis] = extent;
    return operand(type);
  }

  ValueId wrap(ValueId x) {
    return b_.elementwise({x}, [](const auto& elements) { return wrapped(elements[0]); });
  }

  ValueId combine(ValueId x) {
    TensorType other = b_.type(x);
    if (random_.one_in(2)) {
      other.shape.erase(other.shape.begin(),
                        other.shape.begin() + random_.between(0, other.rank()));
      for (Extent& extent : other.shape) extent = random_.one_in(3) ? 1 : extent;
    }
    const Op op = other.element == ElementType::Bool
                      ? Op::Xor
                      : random_.pick<Op>({Op::Add, Op::Sub, Op::Mul, Op::Rem, Op::Max, Op::Less});
    return b_.elementwise({x, operand(other)},
                          [&](const auto& y) { return wrapped(operate(op, {y[0], y[1]})); });
  }

  ValueId convert(ValueId x, ElementType type) {
    const ElementType from = b_.type(x).element;
    const bool may_be_large = is_float(type) && !is_float(from) && from != ElementType::Bool;
    return b_.elementwise(
        {x}, [&](const auto& y) { return cast(may_be_large ? y[0] % 5 : y[0], type); });
  }

  ValueId reshape(ValueId x) {
    Shape shape = b_.shape(x);
    if (shape.size() < kHighestRank && (shape.empty() || random_.one_in(2))) {
      shape.insert(shape.begin() + random_.between(0, std::ssize(shape)), 1);
    } else if (random_.one_in(2) || shape.size() == 1) {
      std::ranges::reverse(shape);
    } else {
      shape[shape.size() - 2] *= shape.back();
      shape.pop_back();
    }
    return b_.reshape(x, shape);
  }

  ValueId transpose(ValueId x, int axis) {
    Shape shape = b_.shape(x);
    const int64_t other = random_.between(0, std::ssize(shape) - 1);
    std::swap(shape[axis], shape[other]);
    return b_.map(shape, [&](Coordinates at) {
      std::swap(at[axis], at[other]);
      return b_.read(x, at);
    });
  }

  /// Also pads, reverses and empties.
  ValueId slice(ValueId x, int axis) {
    Shape shape = b_.shape(x);
    const auto step = random_.pick<int64_t>({1, 1, 2, -1});
    const Extent start = (step < 0 ? shape[axis] : 0) + random_.between(-2, 2);
    shape[axis] = max(shape[axis] + random_.between(-3, 3), 0);
    return b_.map(shape, [&](Coordinates at) {
      at[axis] = at[axis] * step + start;
      return b_.read(x, at);
    });
  }

  ValueId concat(ValueId x, int axis) {
    std::vector<ValueId> parts{x};
    do {
      const ValueId part =
          resized_operand(x, axis, random_.one_in(2) ? b_.shape(x)[axis] : random_.between(0, 4));
      parts.insert(parts.begin() + random_.between(0, std::ssize(parts)), part);
    } while (random_.one_in(3));
    return b_.concat(parts, axis);
  }

  ValueId reduce(ValueId x, int axis) {
    Shape shape = b_.shape(x);
    const Extent terms = min(shape[axis], kMostMixedTerms);
    shape.erase(shape.begin() + axis);
    return wrap(
        b_.reduce(any_combiner(x), shape, {terms}, [&](Coordinates at, const Coordinates& over) {
          at.insert(at.begin() + axis, over[0]);
          return b_.read(x, at);
        }));
  }

  ValueId gather(ValueId x, int axis) {
    Shape shape = b_.shape(x);
    shape[axis] = random_.between(0, 9);
    const ValueId indices = operand(
        {random_.pick<ElementType>({ElementType::Int32, ElementType::Int64}), {shape[axis]}});
    return b_.map(shape, [&](Coordinates at) {
      at[axis] = cast(b_.read(indices, {at[axis]}), ElementType::Index);
      return b_.read(x, at);
    });
  }

  ValueId scan(ValueId x, int axis) {
    return b_.shape(x)[axis].typical() > kMostMixedTerms ? x
                                                         : wrap(b_.scan(x, axis, any_combiner(x)));
  }

  ValueId sort(ValueId x, int axis) {
    const int64_t length = b_.shape(x)[axis].typical();
    const bool descending = random_.one_in(2);
    const int64_t count = random_.between(std::min<int64_t>(length, 1), length);
    const auto [indices, values] = b_.sort(x, axis, {descending}, min(b_.shape(x)[axis], count));
    values_.push_back(count % 2 == 0 ? indices : values);
    return count % 2 == 0 ? values : indices;
  }

  ValueId scatter(ValueId x, int axis) {
    const ValueId updates = resized_operand(x, axis, random_.pick<int64_t>({0, 1, 3, 7, 70}));
    Shape shape = b_.shape(updates);
    if (element_count(shape).typical() > 4 * kMostMixedElements) return x;
    if (random_.one_in(2)) shape.resize(axis + 1);
    const ValueId places = operand({ElementType::Int64, shape});
    return wrap(b_.scatter(x, places, updates, axis,
                           random_.one_in(2) ? Scatter{} : Scatter{any_combiner(x)}));
  }

  /// Lists where `x` is not zero, in a list that may be too short or too long for them.
  ValueId compact(ValueId x, int axis) {
    const ValueId mask = b_.reshape(convert(x, ElementType::Bool), {b_.type(x).size()});
    return b_.add(Compact{}, {mask}, {ElementType::Int64, {b_.shape(x)[axis]}});
  }

  /// Takes `x` as the scores of boxes along `axis`, with the axes before it as the classes.
  ValueId suppress(ValueId x, int axis) {
    using enum ElementType;
    const Shape shape = b_.shape(x);
    const Extent classes = element_count(std::span(shape).first(axis));
    const Extent count = element_count(std::span(shape).subspan(axis));
    if (count.typical() > kMostMixedTerms) return x;
    const ValueId lowest = operand({Float32, {1, count, 2}});
    const ValueId highest = b_.elementwise({lowest}, [](const auto& y) { return y[0] + 5; });
    // No overlap of whole boxes is so near this that a division's rounding could matter.
    const ValueId most_overlap = b_.constant(Tensor::from({Float32, {}}, std::vector{0.3007F}));
    return b_.add(Suppress{},
                  {b_.concat({lowest, highest}, 2),
                   b_.reshape(convert(x, Float32), {1, classes, count}), most_overlap},
                  {Int64, {1, classes, min(count, random_.between(1, 9))}});
  }

  ValueId product(ValueId x, int /*axis*/) {
    const TensorType type = b_.type(x);
    if (type.rank() < 2 || type.element == ElementType::Bool ||
        type.shape.back().typical() > kMostMixedTerms)
      return x;
    return wrap(b_.matmul(x, operand({type.element, {type.shape.back(), random_.between(1, 9)}})));
  }

  /// Combines `x` with what a padding, a reduction or a product makes of an empty tensor.
  ValueId meet_empty(ValueId x, int axis) {
    const TensorType type = b_.type(x);
    const int last = type.rank() - 1;
    const bool multiplies = last > 0 && type.element != ElementType::Bool && random_.one_in(3);
    const ValueId empty = resized_operand(x, multiplies ? last : axis, 0);
    const auto made = [&] {
      if (multiplies) return b_.matmul(empty, operand({type.element, {0, type.shape[last]}}));
      if (random_.one_in(2))
        return b_.map(type.shape, [&](const Coordinates& at) { return b_.read(empty, at); });
      return b_.reduce(Combiner::Max, type.shape, {0},
                       [&](Coordinates at, const Coordinates& over) {
                         at[axis] = over[0];
                         return b_.read(empty, at);
                       });
    };
    return b_.elementwise({x, made()}, [](const auto& y) { return max(y[0], y[1]); });
  }

  /// A Pool or a Conv with two taps along `axis`.
  ValueId slide(ValueId x, int axis) {
    const TensorType type = b_.type(x);
    if (axis < kFirstSpatialAxis || type.size() == 0 || type.shape[kChannelAxis].is_open())
      return x;
    Window window(type.rank() - kFirstSpatialAxis);
    window[axis - kFirstSpatialAxis] = {2, 1, 1, 1};
    const Shape extents(type.shape.begin() + kFirstSpatialAxis, type.shape.end());
    if (type.element == ElementType::Bool ||
        2 * type.shape[kChannelAxis].fixed() > kMostMixedTerms || random_.one_in(2))
      return wrap(b_.pool(x, {any_combiner(x), window}, extents));
    Shape weights = to_shape(taps_of(window));
    weights.insert(weights.begin(), {random_.between(1, 9), type.shape[kChannelAxis]});
    return wrap(b_.conv(x, operand({type.element, weights}), {window}, extents));
  }

  /// Steps along `axis`, with the axes before it as the sequences and those after it as the units.
  ValueId recur(ValueId x, int axis) {
    const Shape shape = b_.shape(x);
    const Extent sequences = element_count(std::span(shape).first(axis));
    const Extent units = element_count(std::span(shape).subspan(axis + 1));
    if (units.bounds().max > kMostMixedTerms) return x;
    const auto type = random_.pick<ElementType>({ElementType::Float32, ElementType::Float64});
    const ValueId terms = b_.reshape(convert(x, type), {sequences, shape[axis], units});
    const int64_t groups = random_.between(1, 2);
    const ValueId first = operand({type, {groups, sequences, 2, units}});
    const ValueId states = b_.recurrence(
        first, operand({type, {groups, 3, units, units}}), shape[axis], [&](const StepSymbols& at) {
          const Expr term = b_.read(terms, {at.sequence, at.step, at.unit});
          return std::vector<Recurrence::Phase>{
              {1, 2, {wrapped(at.products[0] * at.slots[0] + at.products[1])}},
              {0, 1, {wrapped(at.products[2] + at.slots[0] * at.slots[1] + term)}}};
        });
    return b_.map(shape, [&](const Coordinates& at) {
      const Coordinates line = unflatten(flatten(at, shape), b_.shape(terms));
      return b_.read(states, {groups - 1, line[0], line[1] + 1, 1, line[2]});
    });
  }

  Network net_;
  Random& random_ = net_.random;
  GraphBuilder& b_ = net_.b;
  std::vector<ValueId> values_;
};

}  // namespace

Graph random_mixed_graph(unsigned seed, bool is_open) { return MixedGraph(seed).build(is_open); }

}  // namespace onnxc::test
