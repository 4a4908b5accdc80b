#pragma once

#include <cstdint>
#include <random>

namespace onnxc::runtime {

/// A model that draws random numbers has one input more than its callers know of. That input comes
/// last, and takes these bytes as a uint32[4]. The numbers are a pure function of them.
struct RandomSeed {
  static constexpr const char* kInputName = "onnxc:random_seed";

  /// Takes the seed from the system, so that no two executors draw the same numbers.
  static RandomSeed fresh() {
    std::random_device entropy("/dev/urandom");
    return {std::uniform_int_distribution<uint64_t>()(entropy)};
  }

  uint64_t seed = 0;
  uint64_t run = 0;  ///< This many runs have used the seed.
};

}  // namespace onnxc::runtime
