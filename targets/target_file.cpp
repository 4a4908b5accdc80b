#include "targets/target_file.h"

#include "support/shallow_json.h"
#include "targets/presets.h"
#include "targets/target_fields.h"
#include "targets/target_limits.h"

namespace onnxc {

Target parse_target(std::string_view json) {
  nlohmann::ordered_json object = parse_shallow_json(json, /*allows_comments=*/true);
  if (!object.is_object() || !object.contains("kind") || !object.contains("model"))
    throw UserError(
        R"(it must be an object with a "kind" and a "model", such as {{"kind": "aarch64", "model": "my-board"}})");

  std::string kind = "aarch64";
  std::string base;
  take_field(object, "kind", kind);
  take_field(object, "base", base);
  if (base.empty() && object["model"].is_string() &&
      find_model(kind, object["model"].get<std::string>()))
    base = object["model"];
  std::optional<Target> target = find_model(kind, base);
  if (!target)
    throw UserError("there is no target {} to start from; `onnxc targets` lists them",
                    quote(base.empty() ? kind : kind + ":" + base));
  take_fields(object, *target);
  check_limits(*target);
  return *target;
}

std::string to_json(const Target& target) {
  nlohmann::ordered_json object;
  for_each_field(target, [&](const char* name, const auto& field) { object[name] = field; });
  return object.dump();
}

}  // namespace onnxc
