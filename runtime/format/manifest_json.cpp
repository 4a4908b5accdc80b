#include "runtime/format/manifest_json.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <limits>
#include <nlohmann/json.hpp>

#include "runtime/support/checksum.h"
#include "runtime/support/error.h"

namespace onnxc::runtime {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kChecksumDigits = 16;

std::string to_hex(uint64_t value) {
  char digits[kChecksumDigits + 1];
  std::snprintf(digits, sizeof digits, "%016" PRIx64, value);
  return digits;
}

// Writing.

Json encode(const MemberDigest& digest) {
  return {{"size", digest.size}, {"xxh3", to_hex(digest.checksum)}};
}

Json encode(const TensorInfo& tensor) {
  return {{"name", tensor.name}, {"type", name_of(tensor.type)}, {"shape", tensor.shape}};
}

Json encode(const Argument& argument) {
  const auto* buffer = std::get_if<BufferRef>(&argument);
  if (buffer == nullptr) return std::get<int64_t>(argument);
  return {{"space", name_of(buffer->space)},
          {"index", buffer->index},
          {"offset", buffer->offset},
          {"size", buffer->size}};
}

Json encode(const LaunchConfig& config) {
  Json knobs = Json::object();
  for (const Knob& knob : config.knobs) knobs[knob.name] = knob.value;
  return {{"template", config.template_name}, {"knobs", knobs}, {"origin", name_of(config.origin)}};
}

Json encode(const Launch& launch);
Json encode(const Variant& variant);

template <typename Item>
Json encode(const std::vector<Item>& items) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(encode(item));
  return array;
}

Json encode(const Launch& launch) {
  return {{"kernel", launch.kernel},
          {"task", launch.task},
          {"nodes", launch.nodes},
          {"config", encode(launch.config)},
          {"flops", launch.flops},
          {"grid", launch.grid},
          {"block", launch.block},
          {"shared_bytes", launch.shared_bytes},
          {"arguments", encode(launch.arguments)}};
}

Json encode(const Variant& variant) {
  return {{"inputs", encode(variant.inputs)},
          {"outputs", encode(variant.outputs)},
          {"arena_bytes", variant.arena_bytes},
          {"thread_scratch_bytes", variant.thread_scratch_bytes},
          {"launches", encode(variant.launches)}};
}

/// The digest of graph.json itself is left blank. It precedes all text from the model, so the
/// first occurrence of its digits is always the field.
Json encode(const ManifestFile& file) {
  const Manifest& manifest = file.manifest;
  return {{"format_version", kFormatVersion},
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
          {"variants", encode(manifest.variants)}};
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

// Reading.

[[noreturn]] void reject_as_damaged(const std::string& reason) {
  throw Error(ErrorKind::InvalidArtifact, std::string(kManifestName) + " is damaged: " + reason +
                                              "; copy or compile the artifact again");
}

[[noreturn]] void reject_as_newer(const std::string& reason) {
  throw Error(ErrorKind::Unsupported,
              std::string(kManifestName) + " " + reason + "; update the onnxc runtime");
}

/// A JSON value that knows its path, so that every complaint can name it.
class Field {
 public:
  Field(const Json& value, std::string path) : value_(&value), path_(std::move(path)) {}

  bool is_object() const { return value_->is_object(); }

  Field operator[](const std::string& key) const {
    expect(is_object(), "an object");
    const auto found = value_->find(key);
    if (found == value_->end()) reject("lacks '" + key + "'");
    return {*found, path_ + "/" + key};
  }

  std::vector<std::string> keys() const {
    expect(is_object(), "an object");
    std::vector<std::string> names;
    for (auto item = value_->begin(); item != value_->end(); ++item) names.push_back(item.key());
    return names;
  }

  /// An unknown key may change what the known ones mean, so it is never skipped. That lets the
  /// format grow without a new version for the artifacts that use nothing new.
  void allow_only(std::initializer_list<std::string_view> known) const {
    for (const std::string& key : keys()) {
      if (std::find(known.begin(), known.end(), key) == known.end()) {
        reject_as_newer("has the unknown field " + path_ + "/" + key);
      }
    }
  }

  std::string string() const {
    expect(value_->is_string(), "a string");
    return value_->get<std::string>();
  }

  template <typename Integer>
  Integer integer() const {
    constexpr uint64_t kMax = std::numeric_limits<Integer>::max();
    expect(value_->is_number_integer(), "an integer");
    const bool fits =
        value_->is_number_unsigned() ? value_->get<uint64_t>() <= kMax : std::is_signed_v<Integer>;
    if (!fits) reject("is out of range");
    return value_->get<Integer>();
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
    expect(value_->is_array(), "an array");
    std::vector<std::invoke_result_t<Decode, const Field&>> items;
    for (const Json& item : *value_) {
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

  const Json* value_;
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

Argument decode_argument(const Field& field) {
  if (!field.is_object()) return field.integer<int64_t>();
  field.allow_only({"space", "index", "offset", "size"});
  return BufferRef{field["space"].one_of<Space>(kSpaceNames), field["index"].integer<uint32_t>(),
                   field["offset"].integer<uint64_t>(), field["size"].integer<uint64_t>()};
}

LaunchConfig decode_config(const Field& field) {
  field.allow_only({"template", "knobs", "origin"});
  LaunchConfig config;
  config.template_name = field["template"].string();
  for (const std::string& name : field["knobs"].keys()) {
    config.knobs.push_back({name, field["knobs"][name].integer<int64_t>()});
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
  field.allow_only(
      {"kernel", "task", "nodes", "config", "flops", "grid", "block", "shared_bytes", "arguments"});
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
  return launch;
}

Variant decode_variant(const Field& field) {
  field.allow_only({"inputs", "outputs", "arena_bytes", "thread_scratch_bytes", "launches"});
  Variant variant;
  variant.inputs = field["inputs"].list(decode_tensor);
  variant.outputs = field["outputs"].list(decode_tensor);
  variant.arena_bytes = field["arena_bytes"].list(&Field::integer<uint64_t>);
  variant.thread_scratch_bytes = field["thread_scratch_bytes"].integer<uint64_t>();
  variant.launches = field["launches"].list(decode_launch);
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
  root.allow_only(
      {"format_version", "members", "producer", "target", "device", "module", "variants"});
  ManifestFile file;
  Manifest& manifest = file.manifest;
  manifest.producer = root["producer"].string();
  manifest.target = root["target"].string();
  manifest.device = decode_device(root["device"]);
  manifest.module_name = root["module"].string();
  manifest.variants = root["variants"].list(decode_variant);
  file.module = decode_digest(root["members"][manifest.module_name]);
  file.weights = decode_digest(root["members"][kWeightsName]);
  root["members"].allow_only({kManifestName, manifest.module_name, kWeightsName});
  return file;
}

/// The JSON library copies values recursively, so deep nesting would overflow the stack.
void check_nesting(std::string_view text) {
  constexpr int kMaxDepth = 64;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char character = text[i];
    if (character == '\\') {
      ++i;
    } else if (character == '"') {
      in_string = !in_string;
    } else if (!in_string && (character == '[' || character == '{')) {
      if (++depth > kMaxDepth) reject_as_damaged("it is nested too deeply");
    } else if (!in_string && (character == ']' || character == '}')) {
      --depth;
    }
  }
}

void check_own_digest(std::string_view text, const MemberDigest& recorded) {
  std::string blanked(text);
  const size_t position = blanked.find(to_hex(recorded.checksum));
  if (position != std::string::npos) blanked.replace(position, kChecksumDigits, to_hex(0));
  if (text.size() != recorded.size || checksum(blanked) != recorded.checksum) {
    reject_as_damaged("its checksum does not match");
  }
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
  text.replace(text.find(to_hex(0)), kChecksumDigits, digits);
  return text;
}

ManifestFile parse_manifest(std::string_view text) {
  check_nesting(text);
  const Json json = Json::parse(text.data(), text.data() + text.size(), nullptr, false);
  if (json.is_discarded()) reject_as_damaged("it is not JSON");
  const Field root(json, "");
  // The version comes first: a later one may do all the rest differently.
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
