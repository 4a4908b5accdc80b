#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace onnxc {

/// A config is one way to build a task: a template and a value for each of its knobs. The tuner
/// searches, logs and reports this form, while a template sees its own plain struct.
struct Config {
  std::string template_name;
  std::map<std::string, int64_t> knobs;
  /// If the template builds a fused task from other templates, this holds one config for each of
  /// the task's `anchored_stages`. Otherwise it is empty.
  std::vector<Config> stages;

  bool operator==(const Config&) const;
  std::strong_ordering operator<=>(const Config&) const;
};

/// Spells a config as "direct_conv(pixels=6, vectors=2)". The configs of stages are spelled inside
/// the parentheses, after any knobs.
std::string to_string(const Config& config);

/// Returns the knobs of a config and of its stages in one map, which is the form that an artifact
/// stores. A stage's knob is named by the stage's index and template, as in "1.pool.pixels".
std::map<std::string, int64_t> flat_knobs(const Config& config);

struct Candidate {
  Config config;
  /// The cost model's estimate is meant only for ranking the candidates of one task.
  double estimated_seconds = 0;
  /// The config's packed weights exceed the model's own by this many bytes.
  int64_t extra_weight_bytes = 0;
};

}  // namespace onnxc
