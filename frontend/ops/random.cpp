// Random numbers are a pure function of a key and an element's number, so kernels may compute them
// in any order and on any number of threads, and they fuse like other arithmetic.

#include "frontend/ops/random.h"

#include <cmath>
#include <numbers>

#include "frontend/ops/conversions.h"
#include "frontend/ops/elementwise.h"
#include "frontend/ops/indices.h"
#include "frontend/ops/reducing.h"
#include "frontend/threefry.h"

namespace onnxc {
namespace {

/// Returns a Float32 in [0, 1), from the word's upper bits.
Expr unit_float(const Expr& word, int bits = 24) {
  return cast(cast(word >> (32 - bits), ElementType::Int32), ElementType::Float32) *
         std::ldexp(1, -bits);
}

/// Adds a Map whose formula gets two fresh random words for each element.
ValueId drawn(OpContext& op, const Shape& shape, std::optional<float> seed,
              const std::function<Expr(const WordPair&, const Coordinates&)>& formula) {
  OpBuilder& b = op.b;
  const ValueId key = op.region().new_random_key(seed);
  return b.map(shape, [&](const Coordinates& at) {
    return formula(threefry({b.read(key, {0}), b.read(key, {1})}, words_of(flatten(at, shape))),
                   at);
  });
}

std::optional<float> read_seed(OpContext& op) { return op.optional_attribute<float>("seed"); }

/// Reads the attribute `dtype`.
ModelType read_drawn_type(OpContext& op, const ModelType& otherwise) {
  const std::optional<int64_t> code = op.optional_attribute<int64_t>("dtype");
  const ModelType type = code ? ModelType(*code) : otherwise;
  op.set_narrow_result(type.narrow);
  return type;
}

/// A number has no more bits than its type keeps, or it could round up to 1.
Expr uniform(OpContext& op, const WordPair& words, const ModelType& wanted) {
  const ElementType type = wanted.element;
  const int bits = wanted.narrow != nullptr       ? wanted.narrow->mantissa_bits + 1
                   : type == ElementType::Float16 ? 11
                                                  : 24;
  const double low = op.floating("low", 0);
  Expr unit = cast(unit_float(words[0], bits), computed_type(type));
  if (type == ElementType::Float64) unit = unit + cast(unit_float(words[1]), type) * 0x1p-24;
  return unit * (op.floating("high", 1) - low) + low;
}

/// This is the Box-Muller transform.
Expr normal(OpContext& op, const WordPair& words, const ModelType& type) {
  const Expr radius = sqrt(log(1 - unit_float(words[0])) * -2);
  const Expr standard = radius * cos(unit_float(words[1]) * (2 * std::numbers::pi));
  return cast(standard, computed_type(type.element)) * op.floating("scale", 1) +
         op.floating("mean", 0);
}

using Distribution = Expr (*)(OpContext&, const WordPair&, const ModelType&);

ValueId random_floats(OpContext& op, Distribution distribution, const Shape& shape,
                      const ModelType& otherwise) {
  const ModelType type = read_drawn_type(op, otherwise);
  require(is_float(type.element), "dtype must be a floating-point type, but is {}",
          to_string(type.element));
  return drawn(op, shape, read_seed(op), [&](const WordPair& words, const Coordinates&) {
    const Expr number = distribution(op, words, type);
    return type.narrow != nullptr ? narrowed(*type.narrow, number) : cast(number, type.element);
  });
}

template <Distribution Formula>
Results random_of_shape(OpContext& op) {
  constexpr int64_t kFloat32 = 1;
  const Shape shape = op.b.valid(to_shape(op.attribute<Integers>("shape")));
  return random_floats(op, Formula, shape, ModelType(kFloat32));
}

template <Distribution Formula>
Results random_like(OpContext& op) {
  return random_floats(op, Formula, op.b.shape(op.input(0)), ModelType(op.b, op.input(0)));
}

Results bernoulli(OpContext& op) {
  const ValueId chances = op.input(0, Types::Float);
  const ElementType type = read_drawn_type(op, ModelType(op.b, chances)).element;
  return converted(op.b, random_events(op, op.b.shape(chances), chances, read_seed(op)), type);
}

/// Each sample is the first class whose running total of probability exceeds a uniform number.
Results multinomial(OpContext& op) {
  constexpr int64_t kInt32 = 6;
  OpBuilder& b = op.b;
  const ValueId logits = converted(b, op.input(0, Types::Float), ElementType::Float32);
  const Shape shape = b.shape(logits);
  require(shape.size() == 2, "the input must be a matrix, but has the shape {}", to_string(shape));
  b.require(is_less(0, shape[1]), {"there must be a class to draw"});
  const ElementType type = read_drawn_type(op, ModelType(kInt32)).element;
  require(type == ElementType::Int32 || type == ElementType::Int64, "dtype must be int32 or int64");

  require_indexable(b, shape[1]);
  const ValueId totals = b.scan(softmax_of(b, logits, {1}), 1, Combiner::Sum);
  const Shape samples = b.valid({shape[0], op.integer("sample_size", 1)});
  const ValueId marks =
      drawn(op, samples, read_seed(op), [&](const WordPair& words, const Coordinates& at) {
        return unit_float(words[0]) * b.read(totals, {at[0], shape[1] - 1});
      });
  const ValueId classes = b.map(samples, [&](const Coordinates& at) {
    const auto is_passed = [&](const Expr& next) {
      return b.read(totals, {at[0], index_below(next - 1, shape[1])}) <= b.read(marks, at);
    };
    return cast(
        last_where(literal(ElementType::Int32, 0), shape[1] - 1, shape[1].bounds().max, is_passed),
        type);
  });
  op.note_bounds(classes, Range::below(shape[1]));
  return classes;
}

}  // namespace

ValueId random_events(OpContext& op, const Shape& shape, ValueId chances,
                      std::optional<float> seed) {
  return drawn(op, shape, seed, [&](const WordPair& words, const Coordinates& at) {
    const Expr chance = op.b.read(chances, broadcast_coordinates(at, op.b.shape(chances)));
    return unit_float(words[0]) < cast(chance, ElementType::Float32);
  });
}

OperatorFamily random_operators() {
  return {"Random numbers",
          {
              {"Bernoulli", 15, bernoulli},
              {"Multinomial", 7, multinomial},
              {"RandomNormal", 1, random_of_shape<normal>},
              {"RandomNormalLike", 1, random_like<normal>},
              {"RandomUniform", 1, random_of_shape<uniform>},
              {"RandomUniformLike", 1, random_like<uniform>},
          }};
}

}  // namespace onnxc
