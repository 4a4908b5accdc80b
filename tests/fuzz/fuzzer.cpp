// usage: fuzzer --target=NAME [--write-seeds=FOLDER] [libFuzzer's flags and folders]

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <span>

#include "tests/fuzz/fuzz_target.h"

namespace {

onnxc::fuzz::FuzzTarget target;

/// libFuzzer leaves alone the flags that start with two dashes.
std::optional<std::string_view> flag_value(std::span<char*> words, std::string_view prefix) {
  for (const std::string_view word : words)
    if (word.starts_with(prefix)) return word.substr(prefix.size());
  return std::nullopt;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter): libFuzzer's
// interface.
extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const std::span<char*> words(*argv, *argc);
  const auto targets = onnxc::fuzz::fuzz_targets();
  const auto found = std::ranges::find(targets, flag_value(words, "--target=").value_or(""),
                                       &onnxc::fuzz::FuzzTarget::name);
  if (found == targets.end()) {
    fmt::print(stderr, "give one of these:\n");
    for (const auto& known : targets) fmt::print(stderr, "  --target={}\n", known.name);
    std::exit(2);
  }
  target = *found;
  if (const auto folder = flag_value(words, "--write-seeds=")) {
    int number = 0;
    for (const std::string& seed : target.seeds())
      std::ofstream(fmt::format("{}/seed-{}", *folder, number++), std::ios::binary) << seed;
  }
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target.run({data, data + size});
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  std::mt19937 random(seed);
  if (target.mutate != nullptr && random() % 3 != 0) {
    const std::string mutant = target.mutate({data, data + size}, random);
    if (mutant.size() <= max_size) return std::ranges::copy(mutant, data).out - data;
  }
  return LLVMFuzzerMutate(data, size, max_size);
}
}
// NOLINTEND(readability-identifier-naming,readability-non-const-parameter)
