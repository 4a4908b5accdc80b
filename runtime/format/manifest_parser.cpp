#include <algorithm>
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
    throw Error(ErrorKind::InvalidArtifact, std::string(kManifestName) + " is invalid: " +
                                                (path_.empty() ? "it" : path_) + " " + reason);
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

TensorInfo decode_tensor(const Field& field) {
  field.allow_only({"name", "type", "shape"});
  return {field["name"].string(), field["type"].one_of<ElementType>(kElementTypeNames),
          field["shape"].list(&Field::integer<int64_t>)};
}

BufferRef decode_range(const Field& field) {
  field.allow_only({"space", "index", "offset", "size"});
  return {field["space"].one_of<Space>(kSpaceNames), field["index"].integer<uint32_t>(),
          field["offset"].integer<uint64_t>(), field["size"].integer<uint64_t>()};
}

Argument decode_argument(const Field& field) {
  if (!field.is_object()) return field.integer<int64_t>();
  return decode_range(field);
}

LayerInfo decode_layer(const Field& field) {
  field.allow_only({"key_hash", "bytes", "shape", "result", "precision"});
  LayerInfo layer{field["key_hash"].string(), field["bytes"].integer<uint64_t>(),
                  field["shape"].list(&Field::integer<int64_t>), decode_range(field["result"])};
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

std::array<uint32_t, 3> decode_extents(const Field& field) {
  const std::vector<uint32_t> extents = field.list(&Field::integer<uint32_t>);
  field.expect(extents.size() == 3, "three extents");
  return {extents[0], extents[1], extents[2]};
}

Launch decode_launch(const Field& field) {
  field.allow_only({"kernel", "task", "nodes", "config", "flops", "grid", "block", "shared_bytes",
                    "arguments", "layer"});
  Launch launch;
  launch.kernel = field["kernel"].string();
  launch.task = field["task"].string();
  launch.nodes = field["nodes"].list(&Field::string);
  launch.config = decode_config(field["config"]);
  launch.flops = field["flops"].integer<uint64_t>();
  launch.grid = decode_extents(field["grid"]);
  launch.block = decode_extents(field["block"]);
  launch.shared_bytes = field["shared_bytes"].integer<uint64_t>();
  launch.arguments = field["arguments"].list(decode_argument);
  if (const auto layer = field.find("layer")) launch.layer = decode_layer(*layer);
  return launch;
}

IndexCheck decode_check(const Field& field) {
  field.allow_only({"rule", "findings"});
  return {field["rule"].string(), field["findings"].integer<uint32_t>()};
}

Variant decode_variant(const Field& field) {
  field.allow_only({"inputs", "outputs", "arena_bytes", "thread_scratch_bytes", "launches",
                    "dimensions", "model_hash", "checks", "findings"});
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
  if (const auto findings = field.find("findings")) variant.findings = decode_range(*findings);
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

ManifestFile decode_file(const Field& root) {
  root.allow_only({"format_version", "members", "producer", "target", "device", "module",
                   "variants", "target_description", "precision", "keep_fp32"});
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
