#include "driver/reports/inspection.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "driver/artifact/recorded_options.h"
#include "driver/reports/layer_json.h"
#include "driver/reports/table.h"
#include "support/console.h"

namespace onnxc {
namespace {

std::string fact_line(std::string_view label, const std::string& text) {
  return fmt::format("{:<12}{}\n", label, printable(text));
}

std::string tensor_lines(std::string_view label, const std::vector<runtime::TensorInfo>& tensors) {
  std::string text;
  for (const runtime::TensorInfo& tensor : tensors)
    text += fact_line(label, tensor.name + ": " + runtime::spell_type(tensor));
  return text;
}

/// Shows each value on one line. A long one, such as an alphabet, is left to the JSON.
std::string metadata_lines(const std::vector<runtime::MetadataEntry>& metadata) {
  constexpr size_t kLongestShown = 72;
  std::string text;
  for (const auto& [key, value] : metadata)
    text += fact_line(
        "metadata",
        key + ": " + (value.size() <= kLongestShown ? value : counted(value.size(), "byte")));
  return text;
}

OutputJson metadata_json(const std::vector<runtime::MetadataEntry>& metadata) {
  OutputJson::object_t json;
  // The keys are distinct, so this skips the search that makes an insertion linear.
  for (const auto& [key, value] : metadata) json.emplace_back(key, value);
  return json;
}

/// An open extent is null in the shape, and has an entry in `open_axes`.
OutputJson tensor_json(const runtime::TensorInfo& tensor) {
  OutputJson json = {
      {"name", tensor.name}, {"type", runtime::name_of(tensor.type)}, {"shape", tensor.shape}};
  for (const runtime::OpenAxis& open : tensor.open_axes) {
    json["shape"][open.axis] = nullptr;
    json["open_axes"].push_back(
        {{"axis", open.axis},
         {"label", open.label},
         {"min", open.min},
         {"max", open.max != runtime::kUnbounded ? OutputJson(open.max) : OutputJson()},
         {"typical", open.typical}});
  }
  return json;
}

OutputJson tensors_json(const std::vector<runtime::TensorInfo>& tensors) {
  OutputJson json = OutputJson::array();
  for (const runtime::TensorInfo& tensor : tensors) json.push_back(tensor_json(tensor));
  return json;
}

std::string spell_flops(uint64_t flops) {
  return fmt::format("{:.4g} GFLOP", static_cast<double>(flops) / 1e9);
}

std::string declared_type(const OnnxInput& input) {
  if (!input.shape) return element_type_name(input) + ", of unknown shape";
  std::vector<std::string> extents;
  for (const auto& [extent, name] : *input.shape)
    extents.push_back(extent ? std::to_string(*extent) : name.empty() ? "?" : name);
  return fmt::format("{}[{}]", element_type_name(input), fmt::join(extents, ", "));
}

OutputJson declared_shape_json(const OnnxInput& input) {
  if (!input.shape) return nullptr;
  OutputJson json = OutputJson::array();
  for (const auto& [extent, name] : *input.shape)
    json.push_back(extent ? OutputJson(*extent) : name.empty() ? OutputJson() : OutputJson(name));
  return json;
}

OutputJson declared_tensors_json(const std::vector<OnnxInput>& tensors) {
  OutputJson json = OutputJson::array();
  for (const OnnxInput& tensor : tensors)
    json.push_back({{"name", tensor.name},
                    {"type", element_type_name(tensor)},
                    {"shape", declared_shape_json(tensor)}});
  return json;
}

std::string domain_name(const std::string& domain) { return domain.empty() ? "ai.onnx" : domain; }

/// Each executor of a variant needs this much, besides the module and the weights, which are
/// shared. Tensors whose sizes come from data are left out.
struct VariantNeeds {
  uint64_t flops = 0;
  uint64_t arena_bytes = 0;
  uint64_t scratch_bytes = 0;
  uint64_t input_bytes = 0;
  uint64_t output_bytes = 0;
};

VariantNeeds needs_of(const runtime::Variant& variant, const RunShapes& shapes) {
  runtime::Reservations reserved;
  const runtime::Registers sizes = runtime::registers_at(variant, shapes, &reserved);
  VariantNeeds needs{.scratch_bytes = reserved.scratch_bytes};
  for (const runtime::Reservations::Arena& arena : reserved.arenas)
    needs.arena_bytes += arena.bytes;
  for (const Layer& layer : layers_of(variant, shapes)) needs.flops += layer.flops;
  FixedShape shape;
  for (const runtime::TensorInfo& input : variant.inputs)
    needs.input_bytes += sizes.measure(input, shape);
  for (size_t i = 0; i < variant.outputs.size(); ++i)
    if (runtime::late_output(variant, i) == nullptr)
      needs.output_bytes += sizes.measure(variant.outputs[i], shape);
  return needs;
}

std::string state_lines(const runtime::Variant& variant) {
  std::string text;
  for (const runtime::State& state : variant.states)
    text += fact_line("state", fmt::format("{}: {}, from {}{}", state.tensor.name,
                                           runtime::spell_type(state.tensor), state.output_name,
                                           state.next_arena == state.arena ? ", in place" : ""));
  return text;
}

OutputJson states_json(const runtime::Variant& variant) {
  OutputJson json = OutputJson::array();
  for (const runtime::State& state : variant.states) {
    json.push_back(tensor_json(state.tensor));
    json.back()["output"] = state.output_name;
    json.back()["in_place"] = state.next_arena == state.arena;
  }
  return json;
}

/// Lists the numbers of `--mean` or `--std`, which are `absent` if the flag was.
std::vector<double> or_default(const std::vector<double>& numbers, double absent) {
  return numbers.empty() ? std::vector{absent} : numbers;
}

std::string image_lines(const runtime::Variant& variant) {
  std::string text;
  for (const auto& [name, image] : recorded_options(variant.import_options).images)
    text += fact_line("image", fmt::format("{}: {}x{}{}, mean {:.4g}, std {:.4g}", name,
                                           image.width, image.height, image.is_bgr ? " BGR" : "",
                                           fmt::join(or_default(image.mean, 0), ","),
                                           fmt::join(or_default(image.deviation, 1), ",")));
  return text;
}

OutputJson images_json(const runtime::Variant& variant) {
  OutputJson json = OutputJson::array();
  for (const auto& [name, image] : recorded_options(variant.import_options).images)
    json.push_back({{"name", name},
                    {"width", image.width},
                    {"height", image.height},
                    {"mean", or_default(image.mean, 0)},
                    {"std", or_default(image.deviation, 1)},
                    {"bgr", image.is_bgr}});
  return json;
}

/// Tells what `--precision` was, and which nodes it has left in a wider type.
std::string precision_lines(const runtime::Manifest& manifest) {
  std::string text = manifest.precision.empty() ? "" : fact_line("compiled as", manifest.precision);
  const std::vector<LayerCost> costs = recorded_costs(manifest.layer_costs);
  for (const std::string& pattern : manifest.keep_fp32)
    if (std::ranges::count(costs, pattern, &LayerCost::node) == 0)
      text += fact_line("kept float", pattern + ": --keep-fp32 names it");
  for (const LayerCost& cost : costs)
    if (!cost.kept_because.empty())
      text += fact_line("kept float", cost.node + ": " + cost.kept_because);
  return text;
}

std::string layers_table(const std::vector<Layer>& layers) {
  using enum Table::Align;
  Table table({{"#", Right},
               {"MFLOP", Right},
               {"layer"},
               {"precision"},
               {"nodes"},
               {"origin"},
               {"config"}});
  for (size_t number = 0; const Layer& layer : layers)
    table.add_row({std::to_string(number++),
                   fmt::format("{:.3f}", static_cast<double>(layer.flops) / 1e6), describe(layer),
                   layer.info.precision, summarize_nodes(layer), runtime::name_of(layer.origin),
                   to_string(layer.config)});
  return table.text();
}

/// Returns a text such as "20 fp16 (99.9% of the work), 2 fp32 (0.1%)".
std::string describe_precisions(const std::vector<Layer>& layers) {
  std::map<std::string, std::pair<int, double>> counts_and_flops;
  double total = 0;
  for (const Layer& layer : layers) {
    auto& [count, flops] = counts_and_flops[layer.info.precision];
    ++count;
    flops += static_cast<double>(layer.flops);
    total += static_cast<double>(layer.flops);
  }
  std::vector<std::string> parts;
  parts.reserve(counts_and_flops.size());
  for (const auto& [precision, share] : counts_and_flops)
    parts.push_back(fmt::format("{} {} ({:.1f}%{})", share.first, precision,
                                100 * share.second / std::max(total, 1.0),
                                parts.empty() ? " of the work" : ""));
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string variant_text(const runtime::Variant& variant, const RunShapes& shapes) {
  const std::vector<Layer> layers = layers_of(variant, shapes);
  const Dimensions dimensions = dimensions_at(variant, shapes);
  std::vector<std::string> origins;
  for (size_t i = 0; i < runtime::kConfigOriginNames.size(); ++i)
    if (const auto count =
            std::ranges::count(layers, static_cast<runtime::ConfigOrigin>(i), &Layer::origin))
      origins.push_back(fmt::format("{} {}", count, runtime::kConfigOriginNames[i]));
  const VariantNeeds needs = needs_of(variant, shapes);
  return (variant.dimensions.empty() ? "" : fact_line("variant", describe_dimensions(variant))) +
         tensor_lines("input", runtime::callers_inputs(variant)) + image_lines(variant) +
         tensor_lines("output", variant.outputs) + state_lines(variant) +
         (runtime::draws_random_numbers(variant) ? fact_line("random", "each run draws new numbers")
                                                 : "") +
         (dimensions.size() > variant.dimensions.size()
              ? fact_line("figures at", describe(dimensions))
              : "") +
         fact_line("work", spell_flops(needs.flops) + " in " + counted(layers.size(), "layer")) +
         fact_line("precision", describe_precisions(layers)) +
         fact_line("configs", fmt::to_string(fmt::join(origins, ", "))) +
         fact_line("memory", fmt::format("{} bytes of arenas, {} of scratch for each thread, {} of "
                                         "inputs and {} of outputs",
                                         needs.arena_bytes, needs.scratch_bytes, needs.input_bytes,
                                         needs.output_bytes)) +
         "\n" + layers_table(layers);
}

OutputJson variant_json(const runtime::Variant& variant, const RunShapes& shapes) {
  OutputJson layers = OutputJson::array();
  for (const Layer& layer : layers_of(variant, shapes)) layers.push_back(layer_json(layer));
  const VariantNeeds needs = needs_of(variant, shapes);
  return {{"dimensions", dimensions_json(dimensions_at(variant, shapes))},
          {"inputs", tensors_json(runtime::callers_inputs(variant))},
          {"images", images_json(variant)},
          {"outputs", tensors_json(variant.outputs)},
          {"states", states_json(variant)},
          {"draws_random_numbers", runtime::draws_random_numbers(variant)},
          {"flops", needs.flops},
          {"arena_bytes", needs.arena_bytes},
          {"thread_scratch_bytes", needs.scratch_bytes},
          {"input_bytes", needs.input_bytes},
          {"output_bytes", needs.output_bytes},
          {"layers", layers}};
}

}  // namespace

std::string model_text(const ModelSurvey& survey) {
  std::string text;
  for (const auto& [domain, version] : survey.opsets)
    text += fact_line("opset", fmt::format("{} {}", domain_name(domain), version));
  text += metadata_lines(survey.metadata);
  for (const OnnxInput& input : survey.inputs)
    text += fact_line("input", input.name + ": " + declared_type(input));
  if (!survey.symbolic_dimensions.empty())
    text += fact_line("symbolic", fmt::to_string(fmt::join(survey.symbolic_dimensions, ", ")));
  text += tensor_lines("output", survey.outputs);
  if (survey.obstacle)
    for (const std::string& name : survey.output_names) text += fact_line("output", name);
  for (const auto& [name, count] : survey.operators)
    text += fact_line("operator", fmt::format("{} x{}", name, count));

  const std::string condition = survey.assumed_flags.empty()
                                    ? ""
                                    : fmt::format(" with {}", fmt::join(survey.assumed_flags, " "));
  if (survey.needs_sizes)
    return text + fmt::format("\nWhether it compiles is not known yet: {}\n", *survey.obstacle);
  if (survey.obstacle)
    return text + fmt::format("\nIt does not compile{}: {}\n", condition, *survey.obstacle);
  return text + fmt::format("\nIt compiles{}: {} in {}.\n", condition, spell_flops(survey.flops),
                            counted(survey.layers, "layer"));
}

std::string model_json(const ModelSurvey& survey) {
  OutputJson opsets = OutputJson::object();
  for (const auto& [domain, version] : survey.opsets) opsets[domain_name(domain)] = version;
  OutputJson outputs = tensors_json(survey.outputs);
  if (survey.obstacle)
    for (const std::string& name : survey.output_names)
      outputs.push_back({{"name", name}, {"type", nullptr}, {"shape", nullptr}});
  return to_json_text(
             {{"kind", "model"},
              {"opsets", opsets},
              {"metadata", metadata_json(survey.metadata)},
              {"inputs", declared_tensors_json(survey.inputs)},
              {"symbolic_dimensions", survey.symbolic_dimensions},
              {"outputs", outputs},
              {"operators", survey.operators},
              {"needs_fixed_inputs", survey.needs_fixed_inputs},
              {"assumed_flags", survey.assumed_flags},
              {"compiles", survey.needs_sizes ? OutputJson() : OutputJson(!survey.obstacle)},
              {"obstacle", survey.obstacle ? OutputJson(*survey.obstacle) : OutputJson()},
              {"flops", survey.obstacle ? OutputJson() : OutputJson(survey.flops)}}) +
         "\n";
}

std::string declarations_json(const Declarations& declared) {
  return to_json_text(
             {{"kind", "declarations"},
              {"ir_version", declared.ir_version},
              {"producer_name", declared.producer_name},
              {"domain", declared.domain},
              {"model_version",
               declared.model_version ? OutputJson(*declared.model_version) : OutputJson()},
              {"doc_string", declared.doc_string},
              {"graph_name", declared.graph_name},
              {"graph_doc_string", declared.graph_doc_string},
              {"metadata",
               OutputJson::object_t(declared.metadata.begin(), declared.metadata.end())},
              {"inputs", declared_tensors_json(declared.inputs)},
              {"overridable_inputs", declared_tensors_json(declared.overridable_inputs)},
              {"outputs", declared_tensors_json(declared.outputs)},
              {"data_files", declared.data_files}}) +
         "\n";
}

std::string artifact_text(const runtime::LoadedArtifact& artifact, const SizeRequest& request) {
  const runtime::Manifest& manifest = artifact.manifest;
  std::string needs = manifest.device.architecture;
  for (const std::string& feature : manifest.device.features) needs += " " + feature;
  std::string text = fact_line("producer", manifest.producer) +
                     fact_line("target", manifest.target) + fact_line("needs", needs) +
                     fact_line("module", counted(artifact.module.view.size(), "byte")) +
                     fact_line("weights", counted(artifact.weights.view.size(), "byte")) +
                     precision_lines(manifest) + metadata_lines(manifest.metadata);
  for (const uint32_t index : variants_for(manifest, request)) {
    const runtime::Variant& variant = manifest.variants[index];
    text += "\n" + variant_text(variant, shapes_for(variant, request));
  }
  return text;
}

std::string artifact_json(const runtime::LoadedArtifact& artifact, const SizeRequest& request) {
  const runtime::Manifest& manifest = artifact.manifest;
  OutputJson listed = OutputJson::array();
  for (const uint32_t index : variants_for(manifest, request)) {
    const runtime::Variant& variant = manifest.variants[index];
    listed.push_back(variant_json(variant, shapes_for(variant, request)));
  }
  return to_json_text({{"kind", "artifact"},
                       {"producer", manifest.producer},
                       {"target", manifest.target},
                       {"device",
                        {{"backend", manifest.device.backend},
                         {"architecture", manifest.device.architecture},
                         {"features", manifest.device.features}}},
                       {"module_bytes", artifact.module.view.size()},
                       {"weights_bytes", artifact.weights.view.size()},
                       {"precision",
                        manifest.precision.empty() ? OutputJson() : OutputJson(manifest.precision)},
                       {"keep_fp32", manifest.keep_fp32},
                       {"layer_costs", costs_json(recorded_costs(manifest.layer_costs))},
                       {"metadata", metadata_json(manifest.metadata)},
                       {"variants", listed}}) +
         "\n";
}

}  // namespace onnxc
