#include "backends/irregular/entries.h"

#include <limits>

namespace onnxc::irregular {
namespace {

constexpr ElementType kStoredIndex = ElementType::Int32;

/// Zeros of both signs get one key, and so do all NaNs, which lie above infinity.
Expr key_of_float(const Expr& elements) {
  const bool is_double = elements.element() == ElementType::Float64;
  const int64_t infinity = is_double ? int64_t{0x7FF} << 52 : 0xFF << 23;
  const Expr bits = bitcast(elements, key_type(elements.element()));
  const Expr magnitude = bits & (is_double ? INT64_MAX : INT32_MAX);
  const Expr sign = bits >> (is_double ? 63 : 31);
  return select(magnitude > infinity, infinity + 1, (magnitude ^ sign) - sign);
}

Expr ascending_key(const Expr& elements) {
  const ElementType type = elements.element();
  const ElementType key = key_type(type);
  if (is_float(type)) return key_of_float(cast(elements, computed_type(type)));
  if (!is_unsigned(type) || byte_size(type) < byte_size(key)) return cast(elements, key);
  return bitcast(elements, key) ^ (key == ElementType::Int64 ? INT64_MIN : INT32_MIN);
}

}  // namespace

ElementType key_type(ElementType type) {
  return byte_size(type) == 8 ? ElementType::Int64 : ElementType::Int32;
}

Expr sort_key(const Expr& elements, Sort order) {
  return order.descending ? !ascending_key(elements) : ascending_key(elements);
}

EntryArray::EntryArray(const Target& target, ElementType key, const Extent& size)
    : is_on_gpu_(target.gpu.has_value()), key_(key), size_(size + kLanes) {}

Extent EntryArray::key_bytes() const { return round_up(size_ * byte_size(key_), kBufferAlignment); }

Extent EntryArray::end() const {
  return key_bytes() + round_up(size_ * byte_size(kStoredIndex), kBufferAlignment);
}

BufferId EntryArray::keys(TaskAccess& access) const {
  return access.scratch("keys", 0, size_, true, key_);
}

BufferId EntryArray::indices(TaskAccess& access) const {
  return access.scratch("indices", key_bytes(), size_, true, kStoredIndex);
}

Entry EntryArray::load(TaskAccess& access, const Expr& place) const {
  KernelBuilder& b = access.builder();
  return {b.load(keys(access), place), b.load(indices(access), place)};
}

void EntryArray::store(TaskAccess& access, const Expr& place, const Entry& entry) const {
  KernelBuilder& b = access.builder();
  b.store(keys(access), place, entry.key);
  b.store(indices(access), place, entry.index);
}

void EntryArray::merge(TaskAccess& access, const Run& left, const Run& right, const Expr& begin,
                       const Expr& end, const RankSink& sink) const {
  KernelBuilder& b = access.builder();
  const auto is_past_begin = [&](const Expr& lefts) {
    const Expr last_right = b.load(keys(access), right.start + begin - lefts - 1);
    return last_right < b.load(keys(access), left.start + lefts);
  };
  const VariableId lefts_taken = b.variable(
      "lefts_taken", begin.is_integer(0) ? 0
                                         : first_where(b, max(begin - right.length, 0),
                                                       min(begin, left.length), is_past_begin));
  b.loop("rank", begin, min(end, left.length + right.length), [&](const Expr& rank) {
    const Expr i = b.read(lefts_taken);
    const Expr j = rank - i;
    // A mask would cost a CPU a branch, but on a GPU another thread may be writing past the run.
    const auto key_at = [&](const Run& run, const Expr& place) {
      return b.load(keys(access), run.start + place,
                    is_on_gpu_ ? place < run.length : boolean(true));
    };
    const Expr x = key_at(left, i);
    const Expr y = key_at(right, j);
    // A CPU's compiler would turn a Select into a branch, which is mispredicted half the time.
    const Expr rights =
        b.let("rights", small_index((i >= left.length) | ((j < right.length) & (y < x))));
    const Expr in_left = left.start + i;
    sink(rank, load(access, b.let("taken", in_left + (-rights & (right.start + j - in_left)))));
    b.assign(lefts_taken, i + 1 - rights);
  });
}

}  // namespace onnxc::irregular
