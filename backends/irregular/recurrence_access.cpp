#include "backends/irregular/recurrence_access.h"

#include "ir/coordinates.h"

namespace onnxc::irregular {
namespace {

/// Packs [groups, products, units, K] as `packed`, which is [groups, products, strips, K, width].
Tensor pack_strips(const Tensor& matrices, const Shape& packed) {
  const int64_t strips = packed[2].fixed();
  const int64_t units = packed[3].fixed();
  const int64_t width = packed[4].fixed();
  return Tensor::generate({matrices.type().element, packed}, [&](int64_t offset) {
    const int64_t strip = offset / width / units;
    const int64_t unit = strip % strips * width + offset % width;
    if (unit >= units) return Scalar();
    return matrices.at((strip / strips * units + unit) * units + offset / width % units);
  });
}

}  // namespace

RecurrenceSizes::RecurrenceSizes(const Task& task) {
  const Shape& states = task.result().type.shape;
  lines = {states[0], states[1]};
  steps = states[2] - 1;
  slots = states[3].fixed();
  units = states[4].fixed();
  products = task.body.shape(task.anchor()->inputs[1])[1].fixed();
}

Progress::Progress(const Recurrence& recurrence, Expr step, size_t phase)
    : step(std::move(step)), phase(recurrence.phases[phase]) {
  for (const Recurrence::Phase& earlier : std::span(recurrence.phases).first(phase)) {
    slots += std::ssize(earlier.results);
    products += earlier.products;
  }
}

void copy_first_state(TaskAccess& access, const Coordinates& at) {
  access.store({at[0], at[1], 0, at[2], at[3]}, access.load(access.task().anchor()->inputs[0], at));
}

RecurrenceAccess::RecurrenceAccess(TaskAccess& access, Coordinates line, int64_t width,
                                   Expr in_strip)
    : access_(access),
      node_(*access.task().anchor()),
      sizes_(access.task()),
      line_(std::move(line)),
      width_(width),
      in_strip_(std::move(in_strip)) {
  if (access.task().body.values[node_.inputs[1]].constant)
    packed_ = access.packed(
        node_.inputs[1], element_count(packed_shape()),
        [shape = packed_shape()](const Tensor& matrices) { return pack_strips(matrices, shape); });
}

std::vector<VariableId> RecurrenceAccess::accumulators(int64_t count) const {
  const Expr zero = splat(literal(access_.task().result().type.element, 0), in_strip_.lanes());
  std::vector<VariableId> all(count);
  for (VariableId& one : all) one = access_.builder().variable("accumulator", zero);
  return all;
}

Expr RecurrenceAccess::load_factor(const Progress& at, const Expr& k) const {
  return load_slot(at, at.phase.source, k);
}

void RecurrenceAccess::add_products(
    const Progress& at, const Expr& strip, const Expr& k, std::span<const Expr> factors,
    std::span<const std::span<const VariableId>> accumulators) const {
  KernelBuilder& b = access_.builder();
  for (int product = 0; product < at.phase.products; ++product) {
    const Expr weights = load_weights(at.products + product, strip, k);
    for (size_t i = 0; i < factors.size(); ++i) {
      const VariableId sum = accumulators[i][product];
      b.assign(sum, mul_add(weights, factors[i], b.read(sum)), Update::AddProduct);
    }
  }
}

void RecurrenceAccess::store_slots(const Progress& at, const Expr& strip,
                                   std::span<const Expr> sums) const {
  StepSymbols values(access_.task().result().type, sizes_.products);
  values.group = line_[0];
  values.sequence = line_[1];
  values.step = at.step;
  values.unit = units_of(strip);
  for (int64_t slot = 0; slot < sizes_.slots; ++slot)
    values.slots[slot] = load_slot(at, slot, values.unit);
  std::ranges::copy(sums.first(at.phase.products), values.products.begin() + at.products);
  for (int64_t slot = at.slots;
       const Expr& result : access_.evaluate(node_, at.phase.results, values.all()))
    access_.store(joined(line_, {at.step + 1, slot++, values.unit}), result);
}

Shape RecurrenceAccess::packed_shape() const {
  return {sizes_.lines[0], sizes_.products, strips(), sizes_.units, width_};
}

Expr RecurrenceAccess::load_slot(const Progress& at, int64_t slot, const Expr& unit) const {
  return access_.load_output(joined(line_, {at.step + (slot < at.slots ? 1 : 0), slot, unit}));
}

Expr RecurrenceAccess::load_weights(int64_t product, const Expr& strip, const Expr& k) const {
  if (!packed_) return access_.load(node_.inputs[1], {line_[0], product, units_of(strip), k});
  return access_.builder().load(
      *packed_, flatten(Coordinates{line_[0], product, strip, k, in_strip_}, packed_shape()));
}

}  // namespace onnxc::irregular
