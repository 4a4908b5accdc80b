#include "backends/gpu/threads.h"

#include "ir/coordinates.h"

namespace onnxc::gpu {

void for_each_thread(KernelBuilder& b, const Shape& shape, int64_t threads,
                     const std::function<void(const Coordinates&)>& body) {
  const int64_t count = element_count(shape);
  b.set_grid({ceil_div(count, threads), 1, 1}, {threads, 1, 1});
  if_below(b, b.block_index() * threads + b.thread_index(), count,
           [&](const Expr& index) { body(unflatten(index, shape)); });
}

void if_below(KernelBuilder& b, const Expr& index, int64_t extent,
              const std::function<void(const Expr&)>& body) {
  b.branch(index < extent, [&] { body(b.let("index", index, Interval::below(extent))); });
}

void for_points(KernelBuilder& b, const std::string& name, const Shape& shape,
                int64_t most_unrolled, const std::function<void(const Coordinates&)>& body,
                const std::function<void()>& after_unrolled) {
  if (shape.empty() || element_count(shape) <= most_unrolled) {
    for (int64_t point = 0; point < element_count(shape); ++point) body(unflatten(point, shape));
    return after_unrolled();
  }
  const auto inner_loops = [&](const Expr& outer) {
    for_points(
        b, name, Shape(shape.begin() + 1, shape.end()), most_unrolled,
        [&](const Coordinates& inner) { body(joined({outer}, inner)); }, after_unrolled);
  };
  b.loop(name, 0, shape[0], inner_loops, Unrolling::Forbidden);
}

int64_t unrolled_points(const Shape& shape, int64_t most_unrolled) {
  std::span<const int64_t> inner = shape;
  while (!inner.empty() && element_count(inner) > most_unrolled) inner = inner.subspan(1);
  return element_count(inner);
}

OutputUnits::OutputUnits(const Task& task, bool use_quads) : shape_(task.result().type.shape) {
  if (task.result().layout.is_blocked()) {
    axis_ = kChannelAxis;
  } else if (use_quads && !shape_.empty() && shape_.back() % kQuad == 0) {
    axis_ = static_cast<int>(shape_.size()) - 1;
  }
  if (axis_) shape_[*axis_] = ceil_div(shape_[*axis_], kQuad);
}

Coordinates OutputUnits::at(Coordinates point) const {
  if (axis_) point[*axis_] = ramp(point[*axis_] * kQuad, kQuad);
  return point;
}

}  // namespace onnxc::gpu
