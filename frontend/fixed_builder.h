#pragma once

// These adapters serve the operators that take only fixed shapes.

#include "ir/coordinates.h"
#include "ir/graph_builder.h"

namespace onnxc {

struct FixedType {
  ElementType element = ElementType::Float32;
  FixedShape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return element_count(shape); }
  operator TensorType() const { return {element, to_shape(shape)}; }
  bool operator==(const FixedType&) const = default;
};

class FixedBuilder : public GraphBuilder {
 public:
  using GraphBuilder::GraphBuilder;

  FixedShape shape(ValueId value) const { return fixed(GraphBuilder::shape(value)); }
  FixedType type(ValueId value) const { return {GraphBuilder::type(value).element, shape(value)}; }
  ValueId map(const FixedShape& shape, const Formula& formula) {
    return GraphBuilder::map(to_shape(shape), formula);
  }
  ValueId reduce(Combiner combiner, const FixedShape& shape, const FixedShape& extents,
                 const ReducedFormula& formula) {
    return GraphBuilder::reduce(combiner, to_shape(shape), to_shape(extents), formula);
  }
  ValueId pool(ValueId image, Pool pool, const FixedShape& extents) {
    return GraphBuilder::pool(image, std::move(pool), to_shape(extents));
  }
  ValueId conv(ValueId image, ValueId weights, Conv conv, const FixedShape& extents) {
    return GraphBuilder::conv(image, weights, std::move(conv), to_shape(extents));
  }
  ValueId reshape(ValueId value, const FixedShape& shape) {
    return GraphBuilder::reshape(value, to_shape(shape));
  }
};

inline Expr is_inside(std::span<const Expr> at, const FixedShape& shape) {
  return is_inside(at, to_shape(shape));
}
inline FixedShape broadcast_fixed(const FixedShape& a, const FixedShape& b) {
  return fixed(broadcast_shapes(to_shape(a), to_shape(b)));
}
inline Coordinates broadcast_coordinates(std::span<const Expr> at, const FixedShape& shape) {
  return broadcast_coordinates(at, to_shape(shape));
}

}  // namespace onnxc
