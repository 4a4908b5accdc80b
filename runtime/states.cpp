#include "runtime/states.h"

#include <algorithm>
#include <numeric>

namespace onnxc::runtime {
namespace {

/// Returns `data`, which is a matrix of equal runs of bytes, with its rows and columns exchanged.
Bytes transposed(ByteView data, size_t rows, size_t columns) {
  Bytes result(data.size());
  const size_t run = data.size() / (rows * columns);
  for (size_t row = 0; row < rows; ++row) {
    for (size_t column = 0; column < columns; ++column) {
      std::copy_n(data.data() + (row * columns + column) * run, run,
                  result.data() + (column * rows + row) * run);
    }
  }
  return result;
}

size_t product_before(const Dimensions& shape, size_t axis) {
  size_t product = 1;
  for (size_t i = 0; i < axis; ++i) product *= shape[i];
  return product;
}

}  // namespace

States::States(const std::vector<Variant>& variants) {
  for (const State& state : variants.front().states) values_.push_back({true, state.tensor.shape});
  size_t most_arenas = 0;
  for (const Variant& variant : variants)
    most_arenas = std::max(most_arenas, variant.arena_bytes.size());
  buffers_.resize(values_.size() + most_arenas);
  std::iota(buffers_.begin(), buffers_.end(), 0);
}

void States::reset() {
  for (Value& value : values_) {
    if (!value.fresh) ++version_;
    value.fresh = true;
    value.bytes = 0;
  }
}

void States::replace(size_t state, const Dimensions& shape, uint64_t bytes, uint32_t buffer) {
  Value& value = values_[state];
  if (!value.fresh && value.shape == shape && buffers_[state] == buffer) return;
  value.fresh = false;
  value.shape = shape;
  value.bytes = bytes;
  std::swap(buffers_[state], *std::find(buffers_.begin(), buffers_.end(), buffer));
  ++version_;
}

void States::read(Stream& stream, size_t index, const State& state, Dimensions& shape,
                  Bytes& data) const {
  const Value& value = values_[index];
  shape = value.fresh ? state.tensor.shape : value.shape;
  std::replace(shape.begin(), shape.end(), kOpenExtent, int64_t{0});
  data.assign(byte_size(state.tensor.type, shape).value_or(0), 0);
  if (value.fresh || data.empty()) return;
  stream.read({Space::Arena, buffers_[index], 0, data.size()}, data.data());
  if (const size_t axis = state.outer_axis; axis != 0)
    data = transposed(data, shape[axis], product_before(shape, axis));
}

void States::write(Stream& stream, Reserver& reserver, size_t index, const State& state,
                   const Dimensions& shape, ByteView data) {
  Bytes stored;
  if (const size_t axis = state.outer_axis; axis != 0 && !data.empty()) {
    stored = transposed(data, product_before(shape, axis), shape[axis]);
    data = stored;
  }
  // The old value is kept while the buffer grows, so that a refusal loses nothing.
  const Need need = {Space::Arena, buffers_[index], data.size(), values_[index].bytes};
  reserver.approve(stream, &need, &need + 1, 0);
  Reserver::reserve(stream, need, Reserver::Growth::Ahead);
  if (!data.empty()) stream.write({Space::Arena, need.index, 0, data.size()}, data.data());
  replace(index, shape, data.size(), need.index);
}

}  // namespace onnxc::runtime
