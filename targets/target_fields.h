#pragma once

// Presets, target files, logs and artifacts share this JSON form of a target.

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "ir/target.h"
#include "support/error.h"
#include "support/quote.h"

namespace onnxc {

/// Calls `visit(name, field)` for each field of the JSON form, in order.
template <typename TargetReference, typename Visitor>
void for_each_field(TargetReference& target, Visitor visit) {
  visit("kind", target.kind);
  visit("model", target.model);
  visit("cores", target.cores);
  visit("gigahertz", target.gigahertz);
  visit("l2_bytes", target.l2_bytes);
  if (target.gpu) {
    auto& gpu = *target.gpu;
    visit("registers_per_block", gpu.registers_per_block);
    visit("shared_bytes_per_block", gpu.shared_bytes_per_block);
    visit("shared_bytes_per_core", gpu.shared_bytes_per_core);
    visit("threads_per_core", gpu.threads_per_core);
    visit("blocks_per_core", gpu.blocks_per_core);
    visit("multiply_adds_per_core", gpu.multiply_adds_per_core);
    visit("gigabytes_per_second", gpu.gigabytes_per_second);
    visit("features", target.features);
    // For NVIDIA's GPUs, the other fields are the same on every model.
    if (target.isa() == Isa::Ptx) {
      visit("compute_capability", gpu.compute_capability);
      visit("ptx_version", gpu.ptx_version);
      return;
    }
    visit("registers_per_thread", gpu.registers_per_thread);
    visit("registers_per_core", gpu.registers_per_core);
    visit("grants_registers_in_powers_of_two", gpu.grants_registers_in_powers_of_two);
    visit("has_shared_memory", gpu.has_shared_memory);
    visit("threads_per_block", gpu.threads_per_block);
    visit("warp_size", gpu.warp_size);
    visit("load_bytes_per_core", gpu.load_bytes_per_core);
    visit("launch_microseconds", gpu.launch_microseconds);
    return;
  }
  visit("l1_bytes", target.l1_bytes);
  visit("features", target.features);
  visit("schedule_for", target.schedule_for);
  visit("vector_bytes", target.vector_bytes);
  visit("vector_registers", target.vector_registers);
  visit("multiplies_by_lane", target.multiplies_by_lane);
  visit("multiply_adds_per_cycle", target.multiply_adds_per_cycle);
  visit("loads_per_cycle", target.loads_per_cycle);
  visit("overlaps_loads", target.overlaps_loads);
  visit("multiply_add_latency", target.multiply_add_latency);
}

/// Tells whether a field of type `T` can hold `value`. JSON has one kind of number, so 2.0 is
/// whole.
template <typename T>
bool fits_field(const nlohmann::ordered_json& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value.is_boolean();
  } else if constexpr (std::is_arithmetic_v<T>) {
    const double number = value.is_number() ? value.get<double>() : 0;
    return number > 0 && number <= INT32_MAX &&
           (std::is_floating_point_v<T> || number == std::floor(number));
  } else if constexpr (std::is_same_v<T, std::string>) {
    return value.is_string();
  } else {
    return value.is_array() && std::ranges::all_of(value, &nlohmann::ordered_json::is_string);
  }
}

/// Removes the field `name` from `object` and stores it in `field`, if it is there.
template <typename T>
void take_field(nlohmann::ordered_json& object, const char* name, T& field) {
  if (!object.contains(name)) return;
  if (!fits_field<T>(object[name]))
    throw UserError("\"{}\" is {}; it takes a value like {}", name, object[name].dump(),
                    nlohmann::ordered_json(field).dump());
  field = object[name].get<T>();
  object.erase(name);
}

/// Moves all of a target's fields out of `object`. Throws UserError if `object` has others.
inline void take_fields(nlohmann::ordered_json& object, Target& target) {
  for_each_field(target, [&](const char* name, auto& field) { take_field(object, name, field); });
  if (!object.empty())
    throw UserError("a target has no field {}; `onnxc targets --json` shows those that it has",
                    quote(object.begin().key()));
}

}  // namespace onnxc
