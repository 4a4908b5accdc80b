#pragma once

#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace onnxc::fuzz {

/// One parser, with as much of what follows it as can run on any input.
struct FuzzTarget {
  std::string_view name;
  /// Returns whether the input was accepted. Anything but that or a refusal is a finding.
  bool (*run)(const std::string& input);
  /// Valid inputs to start from.
  std::vector<std::string> (*seeds)();
  /// Changes an input in a way that its syntax survives. Null if changing bytes is enough.
  std::string (*mutate)(const std::string& input, std::mt19937& random) = nullptr;
};

FuzzTarget onnx_target();
FuzzTarget tar_target();
FuzzTarget graph_json_target();
FuzzTarget elf_target();
FuzzTarget log_target();
FuzzTarget npy_target();
FuzzTarget protocol_target();
FuzzTarget npz_target();
FuzzTarget picture_target();
FuzzTarget flags_target();

inline std::vector<FuzzTarget> fuzz_targets() {
  return {onnx_target(), tar_target(),      graph_json_target(), elf_target(),     log_target(),
          npy_target(),  protocol_target(), npz_target(),        picture_target(), flags_target()};
}

/// One of `items`, of which there is at least one.
template <typename Items>
decltype(auto) pick(Items& items, std::mt19937& random) {
  return items[random() % std::size(items)];
}

}  // namespace onnxc::fuzz
