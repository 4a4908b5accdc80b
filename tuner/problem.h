#pragma once

// Tuning records are filed under the types in this header. Logs store them, so a change to what
// they mean raises the log's format version.

#include <array>
#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/task.h"

namespace onnxc {

/// A problem is what decides which config is fast for a task: its anchor's primitive and geometry.
/// It leaves out the fused Maps, so two tasks that differ in a bias or an activation have one
/// problem.
struct Problem {
  struct Tensor {
    std::string type;  ///< The element type is spelled as in numpy.
    FixedShape extents;
    /// This is "constant" for weights, which a template packs as it likes, or "packed" for
    /// those that a kernel decodes. Otherwise it is "plain" for row-major order, or a channel block
    /// such as "8c".
    std::string layout;

    auto operator<=>(const Tensor&) const = default;
  };

  /// Each member of a window has one entry for each spatial axis.
  struct Window {
    FixedShape taps;
    FixedShape stride;
    FixedShape dilation;
    FixedShape padding;

    auto operator<=>(const Window&) const = default;
  };

  /// The primitive is the anchor's in lower case, "map" if there is no anchor, or "fused".
  std::string primitive;
  /// The anchor's operands come first, and then its result. A reduction or a map lists only its
  /// result, because its operands depend on which Maps were fused into it.
  std::vector<Tensor> tensors;
  FixedShape reduced_extents;  ///< Only a reduction has these.
  Window window;               ///< Only a convolution or a pool has one.
  /// A fused problem has only this member, with one problem for each of the `anchored_stages`.
  std::vector<Problem> stages;

  bool operator==(const Problem&) const;
  std::strong_ordering operator<=>(const Problem&) const;
};

Problem problem_of(const Task& task);

inline Problem fused_problem(std::vector<Problem> stages) {
  return {.primitive = "fused", .stages = std::move(stages)};
}

/// Measures how unlike two problems are, as the sum of the logarithms of their extents' ratios.
/// Returns nothing if they differ in a primitive, type, layout or rank, since a config of one then
/// says little about the other.
std::optional<double> distance(const Problem& a, const Problem& b);

/// The Maps behind a task's last anchor fall into these classes, in order of cost. A task has
/// the last class that applies to any of those Maps.
enum class Epilogue {
  None,
  Arithmetic,      ///< The Maps are cheap, as a bias, ReLU or requantisation is.
  Residual,        ///< A Map reads a further tensor that is not constant.
  Transcendental,  ///< A Map calls a function such as exp, as sigmoid and GELU do.
};

/// The log's spellings are indexed by enumerator.
inline constexpr std::array<std::string_view, 4> kEpilogueNames{"none", "arithmetic", "residual",
                                                                "transcendental"};

Epilogue epilogue_of(const Task& task);

/// Hashes a task's `key()`. The hash groups the records of one task, and links an artifact's layers
/// to them. No record depends on it to be found, so the text of keys is free to change.
std::string hash_of_key(const std::string& key);

}  // namespace onnxc
