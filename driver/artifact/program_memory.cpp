#include "driver/artifact/program_memory.h"

#include "driver/artifact/variant_ports.h"

namespace onnxc {

Location VariantMemory::new_arena(int64_t bytes) {
  variant_.arena_bytes.push_back(bytes);
  return {.index = static_cast<uint32_t>(variant_.arena_bytes.size() - 1), .can_grow = true};
}

Location VariantMemory::take_arena(int64_t bytes) {
  if (plan_.is_at_top()) return new_arena(bytes);
  ArenaPool& pool = bytes > 0 ? fixed_ : growing_;
  if (pool.lent == pool.arenas.size()) pool.arenas.push_back(new_arena());
  const Location& arena = pool.arenas[pool.lent++];
  variant_.arena_bytes[arena.index] = std::max<uint64_t>(variant_.arena_bytes[arena.index], bytes);
  return arena;
}

void VariantMemory::lend_arenas(const std::function<void()>& body) {
  const std::pair before(fixed_.lent, growing_.lent);
  body();
  std::tie(fixed_.lent, growing_.lent) = before;
}

void VariantMemory::reserve(const Location& location, const Extent& bytes) {
  if (!location.can_grow) return;
  uint64_t& initial = variant_.arena_bytes[location.index];
  initial = std::max<uint64_t>(initial, declared_maximum(bytes).value_or(0));
  const bool is_early = plan_.is_at_top() && plan_.is_early(bytes);
  if (is_early && !reserved_early_[location.index].insert(bytes).second) return;
  plan_.emit_soonest(bytes, {runtime::step::Reserve{location.index, plan_.size_of(bytes),
                                                    plan_.size_of(location.kept_bytes)}});
}

void VariantMemory::reserve_thread_scratch(const Extent& bytes) {
  variant_.thread_scratch_bytes =
      std::max<uint64_t>(variant_.thread_scratch_bytes, declared_maximum(bytes).value_or(0));
  const bool is_early = plan_.is_at_top() && plan_.is_early(bytes);
  if (bytes.is_fixed() || (is_early && !reserved_early_[-1].insert(bytes).second)) return;
  plan_.emit_soonest(bytes, {runtime::step::ReserveScratch{plan_.size_of(bytes)}});
}

runtime::ByteRange VariantMemory::range(const Location& location, const Extent& bytes) {
  const runtime::Size offset = plan_.size_of(location.offset);
  return {location.space, location.index, offset, plan_.size_of(bytes)};
}

ProgramMemory::ProgramMemory(MemoryPlan plan, std::vector<Location> inputs,
                             std::vector<Location> outputs, VariantMemory& variant)
    : plan_(std::move(plan)), inputs_(std::move(inputs)), outputs_(std::move(outputs)) {
  for (const int64_t bytes : plan_.arena_bytes) arenas_.push_back(variant.take_arena(bytes));
}

Location ProgramMemory::locate(const Placement& placement) const {
  const std::vector<Location>& places = placement.space == Placement::Space::Input    ? inputs_
                                        : placement.space == Placement::Space::Output ? outputs_
                                                                                      : arenas_;
  Location location = places.at(placement.index);
  location.offset += placement.offset;
  return location;
}

}  // namespace onnxc
