#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/format/manifest_json.h"
#include "runtime/support/checksum.h"

namespace onnxc::runtime {
namespace {

using Json = nlohmann::ordered_json;

Json encode(const MemberDigest& digest) {
  return {{"size", digest.size}, {"xxh3", to_hex(digest.checksum)}};
}

template <typename Items>
Json encode_each(const Items& items);

Json encode(Register source) { return "r" + std::to_string(source.index); }

Json encode(Size size) {
  return size.is_register() ? encode(size.source()) : Json(size.constant());
}

Json encode(const OpenAxis& open) {
  Json json = {{"axis", open.axis},
               {"extent", encode(open.extent)},
               {"label", open.label},
               {"min", open.min}};
  if (open.max != kUnbounded) json["max"] = open.max;
  json["typical"] = open.typical;
  return json;
}

Json encode(const TensorInfo& tensor) {
  Json json = {{"name", tensor.name}, {"type", name_of(tensor.type)}, {"shape", tensor.shape}};
  if (!tensor.open_axes.empty()) json["open_axes"] = encode_each(tensor.open_axes);
  return json;
}

Json encode(const ByteRange& range) {
  return {{"space", name_of(range.space)},
          {"index", range.index},
          {"offset", encode(range.offset)},
          {"size", encode(range.size)}};
}

Json encode(const Argument& argument) {
  return std::visit([](const auto& known) { return encode(known); }, argument);
}

Json fields_of(const step::Compute& compute) {
  return {{"to", encode(compute.to)},
          {"op", name_of(compute.op)},
          {"a", encode(compute.a)},
          {"b", encode(compute.b)}};
}

Json fields_of(const step::Require& require) {
  Json message = Json::array();
  for (const auto& piece : require.message) {
    const auto* text = std::get_if<std::string>(&piece);
    message.push_back(text != nullptr ? Json(*text)
                                      : Json{{"size", encode(std::get<Size>(piece))}});
  }
  return {{"condition", encode(require.condition)}, {"message", message}};
}

Json fields_of(const step::Reserve& reserve) {
  return {
      {"arena", reserve.arena}, {"bytes", encode(reserve.bytes)}, {"keep", encode(reserve.keep)}};
}

Json fields_of(const step::ReserveScratch& reserve) { return {{"bytes", encode(reserve.bytes)}}; }

Json fields_of(const step::Launch& launch) { return {{"index", launch.index}}; }

Json fields_of(const step::Read& read) {
  return {{"to", encode(read.to)}, {"from", encode(read.from)}, {"type", name_of(read.type)}};
}

Json fields_of(const step::Copy& copy) {
  return {{"from", encode(copy.from)}, {"to", encode(copy.to)}};
}

Json fields_of(const step::Swap& swap) { return {{"a", swap.a}, {"b", swap.b}}; }

Json fields_of(const step::If& branch) {
  return {{"condition", encode(branch.condition)},
          {"then", encode_each(branch.then_steps)},
          {"else", encode_each(branch.else_steps)}};
}

Json fields_of(const step::While& loop) {
  return {{"condition", encode(loop.condition)}, {"body", encode_each(loop.body)}};
}

Json fields_of(const step::Check& check) {
  return {{"findings", encode(check.findings)}, {"rule", check.rule}};
}

Json encode(const Step& one) {
  Json json = {{"step", kStepNames[one.action.index()]}};
  json.update(std::visit([](const auto& known) { return fields_of(known); }, one.action));
  return json;
}

Json encode(const LateOutput& late) {
  return {{"output", late.output}, {"range", encode(late.range)}};
}

Json encode(const Plan& plan) {
  return {{"registers", plan.registers},
          {"prologue", encode_each(plan.prologue)},
          {"steps", encode_each(plan.steps)},
          {"late_outputs", encode_each(plan.late_outputs)}};
}

Json encode(const State& state) {
  return {{"input", encode(state.tensor)},  {"output", state.output_name},
          {"arena", state.arena},           {"fresh", encode(state.fresh)},
          {"next_arena", state.next_arena}, {"next_shape", encode_each(state.next_shape)},
          {"outer_axis", state.outer_axis}};
}

Json encode(const LaunchConfig& config) {
  Json knobs = Json::object();
  for (const Knob& knob : config.knobs) knobs[knob.name] = knob.value;
  return {{"template", config.template_name}, {"knobs", knobs}, {"origin", name_of(config.origin)}};
}

Json encode(const LayerInfo& layer) {
  Json json = {{"key_hash", layer.key_hash},
               {"bytes", encode(layer.bytes)},
               {"shape", encode_each(layer.shape)},
               {"result", encode(layer.result)}};
  if (!layer.precision.empty()) json["precision"] = layer.precision;
  return json;
}

Json encode(const IndexCheck& check) {
  return {{"rule", check.rule}, {"findings", check.findings}};
}

Json encode(const MetadataEntry& entry) { return {{"key", entry.key}, {"value", entry.value}}; }

Json encode(const Launch& launch) {
  Json json = {{"kernel", launch.kernel},
               {"task", launch.task},
               {"nodes", launch.nodes},
               {"config", encode(launch.config)},
               {"flops", encode(launch.flops)},
               {"grid", encode_each(launch.grid)},
               {"block", launch.block},
               {"shared_bytes", launch.shared_bytes},
               {"arguments", encode_each(launch.arguments)}};
  if (!launch.writes.empty()) json["writes"] = launch.writes;
  if (launch.repeat)
    json["repeat"] = {{"count", encode(launch.repeat->count)},
                      {"argument", launch.repeat->argument}};
  if (launch.layer) json["layer"] = encode(*launch.layer);
  return json;
}

Json encode(const Variant& variant) {
  Json json = {{"inputs", encode_each(variant.inputs)},
               {"outputs", encode_each(variant.outputs)},
               {"arena_bytes", variant.arena_bytes},
               {"thread_scratch_bytes", variant.thread_scratch_bytes},
               {"launches", encode_each(variant.launches)}};
  for (const auto& [name, extent] : variant.dimensions) json["dimensions"][name] = extent;
  if (!variant.model_hash.empty()) json["model_hash"] = variant.model_hash;
  if (!variant.checks.empty()) {
    json["checks"] = encode_each(variant.checks);
    json["findings"] = encode(ByteRange(variant.findings));
  }
  if (variant.counter_bytes != 0) json["counter_bytes"] = variant.counter_bytes;
  if (variant.plan) json["plan"] = encode(*variant.plan);
  if (!variant.states.empty()) json["states"] = encode_each(variant.states);
  if (!variant.import_options.empty()) json["import_options"] = variant.import_options;
  return json;
}

template <typename Items>
Json encode_each(const Items& items) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(encode(item));
  return array;
}

/// The digest of graph.json itself is left blank. It precedes all text from the model, so the
/// first occurrence of its digits is always the field.
Json encode(const ManifestFile& file) {
  const Manifest& manifest = file.manifest;
  Json json = {{"format_version", kFormatVersion},
               {"members",
                {{kManifestName, encode(MemberDigest{})},
                 {manifest.module_name, encode(file.module)},
                 {kWeightsName, encode(file.weights)}}},
               {"producer", manifest.producer},
               {"target", manifest.target},
               {"device",
                {{"backend", manifest.device.backend},
                 {"architecture", manifest.device.architecture},
                 {"features", manifest.device.features}}},
               {"module", manifest.module_name},
               {"variants", encode_each(manifest.variants)}};
  if (!manifest.target_description.empty())
    json["target_description"] = manifest.target_description;
  if (!manifest.precision.empty()) json["precision"] = manifest.precision;
  if (!manifest.keep_fp32.empty()) json["keep_fp32"] = manifest.keep_fp32;
  if (!manifest.metadata.empty()) json["metadata"] = encode_each(manifest.metadata);
  if (!manifest.layer_costs.empty()) json["layer_costs"] = manifest.layer_costs;
  return json;
}

std::string spell_scalar(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// Indents the containers that hold containers, and keeps the others on one line.
void spell(const Json& value, const std::string& indent, std::string& text) {
  if (!value.is_structured()) {
    text += spell_scalar(value);
    return;
  }
  const bool nested = std::any_of(value.begin(), value.end(),
                                  [](const Json& child) { return child.is_structured(); });
  const std::string inner = indent + "  ";
  text += value.is_object() ? '{' : '[';
  for (auto child = value.begin(); child != value.end(); ++child) {
    if (child != value.begin()) text += nested ? "," : ", ";
    if (nested) text += '\n' + inner;
    if (value.is_object()) text += spell_scalar(child.key()) + ": ";
    spell(*child, inner, text);
  }
  if (nested) text += '\n' + indent;
  text += value.is_object() ? '}' : ']';
}

}  // namespace

MemberDigest digest_of(ByteView member) { return {member.size(), checksum(member)}; }

std::string serialize_manifest(const ManifestFile& file) {
  validate_manifest(file.manifest, file.weights.size);
  Json root = encode(file);
  // The text states its own size, whose digits count too: repeat until that settles.
  std::string text;
  size_t stated_size = 0;
  do {
    stated_size = text.size();
    root["members"][kManifestName]["size"] = stated_size;
    text.clear();
    spell(root, "", text);
    text += '\n';
  } while (text.size() != stated_size);
  const std::string digits = to_hex(checksum(text));
  return text.replace(text.find(to_hex(0)), digits.size(), digits);
}

}  // namespace onnxc::runtime
