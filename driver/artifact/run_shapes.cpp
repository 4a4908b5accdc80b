#include "driver/artifact/run_shapes.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "runtime/format/registers.h"
#include "runtime/support/error.h"
#include "support/quote.h"

namespace onnxc {
namespace {

std::set<std::string> open_labels(const runtime::Variant& variant) {
  std::set<std::string> labels;
  for (const runtime::TensorInfo& tensor : runtime::inputs_and_states(variant))
    for (const runtime::OpenAxis& open : tensor.open_axes)
      if (!open.label.empty()) labels.insert(open.label);
  return labels;
}

const runtime::TensorInfo& tensor_named(const std::vector<runtime::TensorInfo>& tensors,
                                        const std::string& name) {
  const auto found = std::ranges::find(tensors, name, &runtime::TensorInfo::name);
  if (found != tensors.end()) return *found;
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const runtime::TensorInfo& tensor : tensors) names.push_back(quote(tensor.name));
  throw UserError("--shape names {}, and the artifact takes {}", quote(name),
                  fmt::join(names, ", "));
}

}  // namespace

std::vector<uint32_t> variants_for(const runtime::Manifest& manifest, const SizeRequest& request) {
  const runtime::Variant& first = manifest.variants.front();
  const std::set<std::string> labels = open_labels(first);
  Dimensions fixed = request.dimensions;
  std::erase_if(fixed, [&](const auto& entry) { return labels.contains(entry.first); });
  if (!fixed.empty() && !labels.empty() && first.dimensions.empty())
    throw UserError("the artifact has no dimension {}; its open ones are {}",
                    quote(fixed.begin()->first), quote(fmt::to_string(fmt::join(labels, ", "))));
  const std::vector<uint32_t> listed = variants_with(manifest, fixed);
  std::vector<uint32_t> fitting = listed;
  std::erase_if(fitting, [&](uint32_t variant) {
    const auto tensors = runtime::inputs_and_states(manifest.variants[variant]);
    return !std::ranges::all_of(request.shapes, [&](const auto& entry) {
      return runtime::takes_shape(tensor_named(tensors, entry.first), entry.second);
    });
  });
  // If no variant takes the shapes, `shapes_for` says why.
  return fitting.empty() ? listed : fitting;
}

bool sets_open_extents(const SizeRequest& request, const runtime::Variant& variant) {
  return !request.shapes.empty() ||
         std::ranges::any_of(open_labels(variant),
                             [&](const auto& label) { return request.dimensions.contains(label); });
}

RunShapes shapes_for(const runtime::Variant& variant, const SizeRequest& request) try {
  const std::vector<runtime::TensorInfo> tensors = runtime::inputs_and_states(variant);
  Dimensions by_label = request.dimensions;
  for (const auto& [name, shape] : request.shapes) {
    const runtime::TensorInfo& tensor = tensor_named(tensors, name);
    runtime::check_shape(tensor, shape, "input");
    for (const runtime::OpenAxis& open : tensor.open_axes)
      if (!open.label.empty()) by_label.emplace(open.label, shape[open.axis]);
  }
  RunShapes shapes = runtime::typical_shapes(variant);
  for (size_t i = 0; i < tensors.size(); ++i) {
    for (const runtime::OpenAxis& open : tensors[i].open_axes)
      if (by_label.contains(open.label)) shapes[i][open.axis] = by_label[open.label];
    if (request.shapes.contains(tensors[i].name)) shapes[i] = request.shapes.at(tensors[i].name);
  }
  runtime::registers_at(variant, shapes);
  return shapes;
} catch (const runtime::Error& error) {
  throw UserError("{}\n  --dim and --shape set the extents, and the others are typical",
                  error.what());
}

Dimensions dimensions_at(const runtime::Variant& variant, const RunShapes& shapes) {
  Dimensions dimensions;
  for (const auto& [name, extent] : variant.dimensions) dimensions[name] = extent;
  const std::vector<runtime::TensorInfo> tensors = runtime::inputs_and_states(variant);
  for (size_t i = 0; i < shapes.size(); ++i) {
    for (const runtime::OpenAxis& open : tensors[i].open_axes) {
      const int64_t extent = shapes[i][open.axis];
      if (open.label.empty() || dimensions.emplace(open.label, extent).first->second != extent)
        dimensions[fmt::format("{}[{}]", tensors[i].name, open.axis)] = extent;
    }
  }
  return dimensions;
}

uint64_t typical_arena_bytes(const runtime::Variant& variant) {
  runtime::Reservations reserved;
  const auto total = [&] {
    uint64_t bytes = 0;
    for (const runtime::Reservations::Arena& arena : reserved.arenas) bytes += arena.bytes;
    return bytes;
  };
  try {
    runtime::registers_at(variant, runtime::typical_shapes(variant), &reserved);
  } catch (const runtime::Error&) {
    // The artifact may still take other sizes, so the reservations up to the refusal must do.
    return total();
  }
  return total();
}

std::string describe(const Dimensions& dimensions) {
  std::vector<std::string> parts;
  parts.reserve(dimensions.size());
  for (const auto& [name, extent] : dimensions) parts.push_back(fmt::format("{}={}", name, extent));
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace onnxc
