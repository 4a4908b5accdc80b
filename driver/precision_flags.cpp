#include "driver/precision_flags.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/messages.h"
#include "support/spelling.h"

namespace onnxc {

void gather_node_names(const Graph& graph, std::vector<std::string>& names) {
  for (const Node& node : graph.nodes) {
    std::ranges::copy(node.origin.onnx_nodes, std::back_inserter(names));
    for (const SharedGraph& subgraph : subgraphs_of(node)) gather_node_names(*subgraph, names);
  }
}

void check_kept_patterns(const PrecisionOptions& options, std::vector<std::string> node_names) {
  std::ranges::sort(node_names);
  node_names.erase(std::ranges::unique(node_names).begin(), node_names.end());
  for (const std::string& pattern : options.keep_fp32) {
    const auto is_matched_by = [&](const std::string& glob) {
      return std::ranges::any_of(
          node_names, [&](const std::string& name) { return matches_node_name(glob, name); });
    };
    if (is_matched_by(pattern)) continue;
    const std::string within = "*" + pattern + "*";
    throw UserError(
        "--keep-fp32 {} matches no node that computes a tensor;{} the model has {}\n  A pattern "
        "must match a whole name; * stands for any text.",
        quote(pattern),
        is_matched_by(within) ? fmt::format(" did you mean {}?", quote(within))
                              : did_you_mean(pattern, node_names),
        quote_likeliest(node_names, pattern));
  }
}

void warn_of_unfit_weights(const std::vector<UnfitWeights>& unfit, Console& console) {
  constexpr size_t kMostListed = 8;
  std::vector<std::string> lines;
  for (const auto& [onnx_node, fit] : unfit) {
    const std::string line = fmt::format("{}: the largest is {:.3g}, which {}", quote(onnx_node),
                                         fit.largest, fit.overflows() ? "overflows" : "underflows");
    // Each variant reports the same weights again.
    if (std::ranges::count(lines, line) == 0) lines.push_back(line);
  }
  const size_t count = lines.size();
  if (count == 0) return;
  if (count > kMostListed) {
    lines.resize(kMostListed);
    lines.push_back(fmt::format("and {} more", count - kMostListed));
  }
  console.warn(fmt::format(
      "fp16 cannot hold the weights of {}, so they stay fp32\n  {}\n  Check the outputs with "
      "`onnxc verify`. Naming a node in --keep-fp32 keeps its whole layer in fp32, and ends this "
      "warning.",
      counted(count, "node"), fmt::join(lines, "\n  ")));
}

void record_precision(const PrecisionOptions& options, const Graph& graph, bool allows_rounding,
                      runtime::Manifest& manifest, Console& console) {
  const bool may_round =
      allows_rounding ||
      (options.precision != Precision::AsModel && options.precision != Precision::Fp32) ||
      std::ranges::any_of(graph.value_ids(), [&](ValueId id) { return graph.values[id].was_half; });
  if (!options.keep_fp32.empty() && (!may_round || options.precision == Precision::Fp32))
    console.note(
        "--keep-fp32 changes nothing here, since it only exempts from a lower --precision");
  if (!may_round) return;
  manifest.precision = name_of(options.precision);
  manifest.keep_fp32 = options.keep_fp32;
}

PrecisionOptions recorded_precision(const runtime::Manifest& manifest) {
  return {precision_named(manifest.precision).value_or(Precision::Fp32), manifest.keep_fp32};
}

}  // namespace onnxc
