#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <limits>

#include "runtime/format/json_tree.h"
#include "runtime/format/manifest_json.h"
#include "runtime/support/checksum.h"
#include "runtime/support/error.h"

namespace onnxc::runtime {
namespace {

using Kind = JsonNode::Kind;

[[noreturn]] void reject_as_damaged(const std::string& reason) {
  throw Error(ErrorKind::InvalidArtifact, std::string(kManifestName) + " is damaged: " + reason +
                                              "; copy or compile the artifact again");
}

[[noreturn]] void reject_as_newer(const std::string& reason) {
  throw Error(ErrorKind::Unsupported,
              std::string(kManifestName) + " " + reason + "; update the onnxc runtime");
}

/// A Field is a JSON value that knows its path, so that every complaint can name it.
class Field {
 public:
  Field(const JsonNode& node, std::string path) : node_(&node), path_(std::move(path)) {}

  bool is_object() const { return node_->kind == Kind::Object; }
  bool is_string() const { return node_->kind == Kind::String; }
  const std::string& key() const { return node_->key; }

  std::optional<Field> find(const std::string& key) const {
    expect(is_object(), "an object");
    for (const JsonNode& child : node_->children) {
      if (child.key == key) return Field(child, path_ + "/" + key);
    }
    return std::nullopt;
  }

  Field operator[](const std::string& key) const {
    if (std::optional<Field> field = find(key)) return std::move(*field);
    reject("lacks '" + key + "'");
  }

  std::vector<Field> members() const {
    expect(is_object(), "an object");
    std::vector<Field> fields;
    fields.reserve(node_->children.size());
    for (const JsonNode& child : node_->children)
      fields.emplace_back(child, path_ + "/" + child.key);
    return fields;
  }

  /// An unknown key may change what the known ones mean, so it is never skipped. That lets the
  /// format grow without a new version for the artifacts that use nothing new.
  void allow_only(std::initializer_list<std::string_view> known) const {
    expect(is_object(), "an object");
    for (const JsonNode& child : node_->children) {
      if (std::find(known.begin(), known.end(), child.key) == known.end()) {
        reject_as_newer("has the unknown field " + path_ + "/" + child.key);
      }
      if (find(child.key)->node_ != &child) reject("repeats a field");
    }
  }

  std::string string() const {
    expect(node_->kind == Kind::String, "a string");
    return node_->string;
  }

  template <typename Integer>
  Integer integer() const {
    constexpr uint64_t kMax = std::numeric_limits<Integer>::max();
    const bool negative = node_->kind == Kind::NegativeInteger;
    expect(negative || node_->kind == Kind::NonNegativeInteger, "an integer");
    if (negative ? std::is_unsigned_v<Integer> : node_->integer > kMax) reject("is out of range");
    return static_cast<Integer>(node_->integer);
  }

  template <typename Enum, typename Names>
  Enum one_of(const Names& names) const {
    const std::string name = string();
    const auto found = std::find(names.begin(), names.end(), name);
    if (found == names.end()) reject_as_newer("has the unknown value '" + name + "' at " + path_);
    return static_cast<Enum>(found - names.begin());
  }

  template <typename Decode>
  auto list(Decode decode) const {
    expect(node_->kind == Kind::Array, "an array");
    std::vector<std::invoke_result_t<Decode, const Field&>> items;
    items.reserve(node_->children.size());
    for (const JsonNode& item : node_->children) {
      items.push_back(std::invoke(decode, Field(item, path_ + "/" + std::to_string(items.size()))));
    }
    return items;
  }

  void expect(bool holds, const char* what) const {
    if (!holds) reject(std::string("is not ") + what);
  }

 private:
  [[noreturn]] void reject(const std::string& reason) const {
    reject_as_invalid((path_.empty() ? "it" : path_) + " " + reason);
  }

  const JsonNode* node_;
  std::string path_;
};

MemberDigest decode_digest(const Field& field) {
  field.allow_only({"size", "xxh3"});
  const std::string digits = field["xxh3"].string();
  const uint64_t value = std::strtoull(digits.c_str(), nullptr, 16);
  field["xxh3"].expect(to_hex(value) == digits, "16 hexadecimal digits");
  return {field["size"].integer<uint64_t>(), value};
}

/// A register is spelled as in "r12".
Register decode_register(const Field& field) {
  const std::string text = field.string();
  Register result;
  if (!text.empty()) std::from_chars(&text[1], text.data() + text.size(), result.index);
  field.expect(text == "r" + std::to_string(result.index), "an integer or a register");
  return result;
}

Size decode_size(const Field& field) {
  return field.is_string() ? Size(decode_register(field)) : Size(field.integer<int64_t>());
}

Size decode_count(const Field& field) {
  if (!field.is_string()) field.integer<uint64_t>();
  return decode_size(field);
}

OpenAxis decode_open_axis(const Field& field) {
  field.allow_only({"axis", "extent", "label", "min", "max", "typical"});
  const std::optional<Field> max = field.find("max");
  return {field["axis"].integer<uint32_t>(),
          decode_register(field["extent"]),
          field["label"].string(),
          field["min"].integer<int64_t>(),
          max ? max->integer<int64_t>() : kUnbounded,
          field["typical"].integer<int64_t>()};
}

TensorInfo decode_tensor(const Field& field) {
  field.allow_only({"name", "type", "shape", "open_axes"});
  TensorInfo tensor = {field["name"].string(), field["type"].one_of<ElementType>(kElementTypeNames),
                       field["shape"].list(&Field::integer<int64_t>)};
  if (const auto axes = field.find("open_axes")) tensor.open_axes = axes->list(decode_open_axis);
  return tensor;
}

ByteRange decode_range(const Field& field) {
  field.allow_only({"space", "index", "offset", "size"});
  return {field["space"].one_of<Space>(kSpaceNames), field["index"].integer<uint32_t>(),
          decode_count(field["offset"]), decode_count(field["size"])};
}

BufferRef decode_constant_range(const Field& field) {
  const ByteRange range = decode_range(field);
  return {range.space, range.index, field["offset"].integer<uint64_t>(),
          field["size"].integer<uint64_t>()};
}

Argument decode_argument(const Field& field) {
  if (!field.is_object()) return decode_size(field);
  return decode_range(field);
}

std::variant<std::string, Size> decode_message_piece(const Field& field) {
  if (!field.is_object()) return field.string();
  field.allow_only({"size"});
  return decode_size(field["size"]);
}

Step decode_step(const Field& field) {
  const auto index = [&](const char* key) { return field[key].integer<uint32_t>(); };
  const auto size = [&](const char* key) { return decode_size(field[key]); };
  const std::string_view kind = kStepNames[field["step"].one_of<size_t>(kStepNames)];
  if (kind == "compute") {
    field.allow_only({"step", "to", "op", "a", "b"});
    return {step::Compute{decode_register(field["to"]), field["op"].one_of<SizeOp>(kSizeOpNames),
                          size("a"), size("b")}};
  }
  if (kind == "require") {
    field.allow_only({"step", "condition", "message"});
    return {step::Require{size("condition"), field["message"].list(decode_message_piece)}};
  }
  if (kind == "reserve") {
    field.allow_only({"step", "arena", "bytes", "keep"});
    return {step::Reserve{index("arena"), size("bytes"), size("keep")}};
  }
  if (kind == "reserve_scratch") {
    field.allow_only({"step", "bytes"});
    return {step::ReserveScratch{size("bytes")}};
  }
  if (kind == "launch") {
    field.allow_only({"step", "index"});
    return {step::Launch{index("index")}};
  }
  if (kind == "read") {
    field.allow_only({"step", "to", "from", "type"});
    return {step::Read{decode_register(field["to"]), decode_range(field["from"]),
                       field["type"].one_of<ReadType>(kReadTypeNames)}};
  }
  if (kind == "copy") {
    field.allow_only({"step", "from", "to"});
    return {step::Copy{decode_range(field["from"]), decode_range(field["to"])}};
  }
  if (kind == "swap") {
    field.allow_only({"step", "a", "b"});
    return {step::Swap{index("a"), index("b")}};
  }
  if (kind == "if") {
    field.allow_only({"step", "condition", "then", "else"});
    return {step::If{size("condition"), field["then"].list(decode_step),
                     field["else"].list(decode_step)}};
  }
  if (kind == "while") {
    field.allow_only({"step", "condition", "body"});
    return {step::While{decode_register(field["condition"]), field["body"].list(decode_step)}};
  }
  field.allow_only({"step", "findings", "rule"});
  return {step::Check{decode_range(field["findings"]), field["rule"].string()}};
}

LateOutput decode_late_output(const Field& field) {
  field.allow_only({"output", "range"});
  return {field["output"].integer<uint32_t>(), decode_range(field["range"])};
}

Plan decode_plan(const Field& field) {
  field.allow_only({"registers", "prologue", "steps", "late_outputs"});
  return {field["registers"].integer<uint32_t>(), field["prologue"].list(decode_step),
          field["steps"].list(decode_step), field["late_outputs"].list(decode_late_output)};
}

State decode_state(const Field& field) {
  field.allow_only({"input", "output", "arena", "fresh", "next_arena", "next_shape", "outer_axis"});
  return {decode_tensor(field["input"]),           field["output"].string(),
          field["arena"].integer<uint32_t>(),      decode_register(field["fresh"]),
          field["next_arena"].integer<uint32_t>(), field["next_shape"].list(decode_size),
          field["outer_axis"].integer<uint32_t>()};
}

LayerInfo decode_layer(const Field& field) {
  field.allow_only({"key_hash", "bytes", "shape", "result", "precision"});
  LayerInfo layer{field["key_hash"].string(), decode_count(field["bytes"]),
                  field["shape"].list(decode_size), decode_range(field["result"])};
  if (const auto precision = field.find("precision")) layer.precision = precision->string();
  return layer;
}

LaunchConfig decode_config(const Field& field) {
  field.allow_only({"template", "knobs", "origin"});
  LaunchConfig config;
  config.template_name = field["template"].string();
  for (const Field& knob : field["knobs"].members()) {
    config.knobs.push_back({knob.key(), knob.integer<int64_t>()});
  }
  config.origin = field["origin"].one_of<ConfigOrigin>(kConfigOriginNames);
  return config;
}

template <typename Extent, typename Decode>
std::array<Extent, 3> decode_extents(const Field& field, Decode decode) {
  const std::vector<Extent> extents = field.list(decode);
  field.expect(extents.size() == 3, "three extents");
  return {extents[0], extents[1], extents[2]};
}

Repetition decode_repetition(const Field& field) {
  field.allow_only({"count", "argument"});
  return {decode_count(field["count"]), field["argument"].integer<uint32_t>()};
}

Launch decode_launch(const Field& field) {
  field.allow_only({"kernel", "task", "nodes", "config", "flops", "grid", "block", "shared_bytes",
                    "arguments", "layer", "writes", "repeat"});
  Launch launch;
  launch.kernel = field["kernel"].string();
  launch.task = field["task"].string();
  launch.nodes = field["nodes"].list(&Field::string);
  launch.config = decode_config(field["config"]);
  launch.flops = decode_count(field["flops"]);
  launch.grid = decode_extents<Size>(field["grid"], decode_count);
  launch.block = decode_extents<uint32_t>(field["block"], &Field::integer<uint32_t>);
  launch.shared_bytes = field["shared_bytes"].integer<uint64_t>();
  launch.arguments = field["arguments"].list(decode_argument);
  if (const auto layer = field.find("layer")) launch.layer = decode_layer(*layer);
  if (const auto writes = field.find("writes"))
    launch.writes = writes->list(&Field::integer<uint32_t>);
  if (const auto repeat = field.find("repeat")) launch.repeat = decode_repetition(*repeat);
  return launch;
}

IndexCheck decode_check(const Field& field) {
  field.allow_only({"rule", "findings"});
  return {field["rule"].string(), field["findings"].integer<uint32_t>()};
}

Variant decode_variant(const Field& field) {
  field.allow_only({"inputs", "outputs", "arena_bytes", "thread_scratch_bytes", "launches",
                    "dimensions", "model_hash", "checks", "findings", "plan", "states",
                    "import_options", "counter_bytes"});
  Variant variant;
  variant.inputs = field["inputs"].list(decode_tensor);
  variant.outputs = field["outputs"].list(decode_tensor);
  variant.arena_bytes = field["arena_bytes"].list(&Field::integer<uint64_t>);
  variant.thread_scratch_bytes = field["thread_scratch_bytes"].integer<uint64_t>();
  variant.launches = field["launches"].list(decode_launch);
  if (const auto dimensions = field.find("dimensions")) {
    for (const Field& dimension : dimensions->members())
      variant.dimensions.push_back({dimension.key(), dimension.integer<int64_t>()});
  }
  if (const auto hash = field.find("model_hash")) variant.model_hash = hash->string();
  if (const auto checks = field.find("checks")) variant.checks = checks->list(decode_check);
  if (const auto findings = field.find("findings"))
    variant.findings = decode_constant_range(*findings);
  if (const auto plan = field.find("plan")) variant.plan = decode_plan(*plan);
  if (const auto states = field.find("states")) variant.states = states->list(decode_state);
  if (const auto options = field.find("import_options")) variant.import_options = options->string();
  if (const auto bytes = field.find("counter_bytes"))
    variant.counter_bytes = bytes->integer<uint32_t>();
  return variant;
}

DeviceRequirements decode_device(const Field& field) {
  field.allow_only({"backend", "architecture", "features"});
  DeviceRequirements device;
  device.backend = field["backend"].string();
  device.architecture = field["architecture"].string();
  device.features = field["features"].list(&Field::string);
  return device;
}

MetadataEntry decode_metadata_entry(const Field& field) {
  field.allow_only({"key", "value"});
  return {field["key"].string(), field["value"].string()};
}

ManifestFile decode_file(const Field& root) {
  root.allow_only({"format_version", "members", "producer", "target", "device", "module",
                   "variants", "target_description", "precision", "keep_fp32", "metadata",
                   "layer_costs"});
  ManifestFile file;
  Manifest& manifest = file.manifest;
  manifest.producer = root["producer"].string();
  manifest.target = root["target"].string();
  manifest.device = decode_device(root["device"]);
  manifest.module_name = root["module"].string();
  manifest.variants = root["variants"].list(decode_variant);
  if (const auto description = root.find("target_description"))
    manifest.target_description = description->string();
  if (const auto precision = root.find("precision")) manifest.precision = precision->string();
  if (const auto kept = root.find("keep_fp32")) manifest.keep_fp32 = kept->list(&Field::string);
  if (const auto metadata = root.find("metadata"))
    manifest.metadata = metadata->list(decode_metadata_entry);
  if (const auto costs = root.find("layer_costs")) manifest.layer_costs = costs->string();
  file.module = decode_digest(root["members"][manifest.module_name]);
  file.weights = decode_digest(root["members"][kWeightsName]);
  root["members"].allow_only({kManifestName, manifest.module_name, kWeightsName});
  return file;
}

void check_own_digest(std::string_view text, const MemberDigest& recorded) {
  std::string blanked(text);
  const std::string digits = to_hex(recorded.checksum);
  const size_t position = blanked.find(digits);
  if (position != std::string::npos) blanked.replace(position, digits.size(), to_hex(0));
  if (text.size() != recorded.size || checksum(blanked) != recorded.checksum) {
    reject_as_damaged("its checksum does not match");
  }
}

}  // namespace

ManifestFile parse_manifest(std::string_view text) {
  const std::optional<JsonNode> json = parse_json(text);
  if (!json) reject_as_damaged("it is not JSON, or is nested too deeply");
  const Field root(*json, "");
  // The version is checked first, since a later format may do all the rest differently.
  const auto version = root["format_version"].integer<uint32_t>();
  root["format_version"].expect(version > 0, "positive");
  if (version > kFormatVersion) {
    reject_as_newer("has format version " + std::to_string(version) +
                    ", and this runtime reads up to version " + std::to_string(kFormatVersion));
  }
  check_own_digest(text, decode_digest(root["members"][kManifestName]));
  ManifestFile file = decode_file(root);
  validate_manifest(file.manifest, file.weights.size);
  return file;
}

}  // namespace onnxc::runtime
