#include "driver/artifact/variants.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "ir/printer.h"
#include "runtime/support/checksum.h"

namespace onnxc {
namespace {

uint64_t content_hash(const Tensor& tensor) {
  return runtime::checksum({tensor.bytes().data(), tensor.bytes().size()});
}

std::string hashes_of_constants(const Graph& graph) {
  std::string text;
  for (const ValueId value : graph.value_ids())
    if (const std::optional<Tensor>& constant = graph.values[value].constant)
      text += runtime::to_hex(content_hash(*constant));
  for (const Node& node : graph.nodes)
    for (const SharedGraph& subgraph : subgraphs_of(node)) text += hashes_of_constants(*subgraph);
  return text;
}

bool has_extents(const runtime::Variant& variant, const Dimensions& wanted) {
  Dimensions bound;
  for (const auto& [name, extent] : variant.dimensions) bound[name] = extent;
  return std::ranges::includes(bound, wanted);
}

}  // namespace

std::string hash_of_model(const Graph& imported) {
  return runtime::to_hex(runtime::checksum(print(imported) + hashes_of_constants(imported)));
}

void share_constants(std::vector<ModelVariant>& variants) {
  if (variants.size() < 2) return;
  std::unordered_map<uint64_t, Tensor> known;
  const Graph& first = variants.front().program.graph;
  for (const ValueId value : first.value_ids())
    if (const std::optional<Tensor>& constant = first.values[value].constant)
      known.emplace(content_hash(*constant), *constant);

  const auto share = [&](Graph& graph) {
    for (const ValueId value : graph.value_ids()) {
      std::optional<Tensor>& constant = graph.values[value].constant;
      const auto twin = constant ? known.find(content_hash(*constant)) : known.end();
      if (twin != known.end() && twin->second == constant) constant = twin->second;
    }
  };
  share(variants.back().program.graph);
  for (Task& task : variants.back().program.tasks) share(task.body);
}

TaskGraph all_tasks(std::span<const ModelVariant> variants) {
  TaskGraph all{variants.front().program.graph, {}};
  for (const ModelVariant& variant : variants)
    std::ranges::copy(variant.program.tasks, std::back_inserter(all.tasks));
  return all;
}

std::string describe_dimensions(const runtime::Variant& variant) {
  std::vector<std::string> parts;
  parts.reserve(variant.dimensions.size());
  for (const auto& [name, extent] : variant.dimensions)
    parts.push_back(fmt::format("{}={}", name, extent));
  return fmt::to_string(fmt::join(parts, ", "));
}

std::vector<uint32_t> variants_with(const runtime::Manifest& manifest, const Dimensions& wanted) {
  std::vector<uint32_t> found;
  std::vector<std::string> all;
  for (uint32_t i = 0; i < manifest.variants.size(); ++i) {
    if (has_extents(manifest.variants[i], wanted)) found.push_back(i);
    all.push_back(quote(describe_dimensions(manifest.variants[i])));
  }
  if (!found.empty()) return found;
  if (manifest.variants.front().dimensions.empty())
    throw UserError("the artifact was compiled without --dim and has one shape; drop the flag");
  throw UserError("the artifact has no variant with this --dim; it was compiled for {}",
                  fmt::join(all, " and "));
}

}  // namespace onnxc
