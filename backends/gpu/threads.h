#pragma once

#include <functional>

#include "ir/kernel_builder.h"
#include "ir/task.h"

namespace onnxc::gpu {

/// The floats in a GPU's widest access, and so the channels in a block of any type.
constexpr int kQuad = 4;

inline Expr zeros(int lanes, ElementType type = ElementType::Float32) {
  return splat(literal(type, 0), lanes);
}

/// Launches a thread for each point of `shape`, neighbours along its last axis, in blocks of
/// `threads`, and emits `body` for that point.
void for_each_thread(KernelBuilder& b, const Shape& shape, int64_t threads,
                     const std::function<void(const Coordinates&)>& body);

/// Emits `body` if `index` is below `extent`, and tells it so by the bounds of the index that it
/// gets.
void if_below(KernelBuilder& b, const Expr& index, int64_t extent,
              const std::function<void(const Expr&)>& body);

/// Emits loops over the points of `shape`. The innermost are unrolled up to `most_unrolled` points,
/// and no further, since the loads of more would not fit the registers. `after_unrolled` follows
/// each stretch of points that are unrolled together.
void for_points(
    KernelBuilder& b, const std::string& name, const Shape& shape, int64_t most_unrolled,
    const std::function<void(const Coordinates&)>& body,
    const std::function<void()>& after_unrolled = [] {});

/// The points in such a stretch.
int64_t unrolled_points(const Shape& shape, int64_t most_unrolled);

/// A task's output cut into the units that single threads store: a quad of channels if it is
/// blocked, else a quad along its last axis if that divides, else an element.
class OutputUnits {
 public:
  /// Without `use_quads`, a plain output is cut into elements.
  explicit OutputUnits(const Task& task, bool use_quads = true);

  const Shape& shape() const { return shape_; }
  int64_t count() const { return element_count(shape_); }
  int lanes() const { return axis_ ? kQuad : 1; }
  /// The output's coordinates for a point of `shape()`.
  Coordinates at(Coordinates point) const;

 private:
  Shape shape_;
  std::optional<int> axis_;
};

}  // namespace onnxc::gpu
