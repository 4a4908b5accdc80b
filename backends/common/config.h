#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>

namespace onnxc {

/// One way to build a task: a template and a value for each of its knobs. This is the form that is
/// searched, logged and reported; a template sees its own plain struct.
struct Config {
  std::string template_name;
  std::map<std::string, int64_t> knobs;

  auto operator<=>(const Config&) const = default;
};

/// "direct_conv(pixels=6, vectors=2)".
std::string to_string(const Config& config);

struct Candidate {
  Config config;
  /// The cost model's time, which is meant for ranking.
  double estimated_seconds = 0;
  /// By how much it makes the weights grow.
  int64_t extra_weight_bytes = 0;
};

}  // namespace onnxc
