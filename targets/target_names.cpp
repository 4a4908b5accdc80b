#include "targets/target_names.h"

#include <fmt/format.h>

#include <filesystem>

#include "support/files.h"
#include "support/quote.h"
#include "support/spelling.h"
#include "support/wrong_call.h"
#include "targets/presets.h"
#include "targets/target_file.h"
#include "targets/target_limits.h"

namespace onnxc {
namespace {

bool is_target_file(const std::string& text) {
  std::error_code ignored;
  return !find_target(text) &&
         (has_extension(text, ".json") || std::filesystem::is_regular_file(text, ignored));
}

/// Returns a suggestion for a misspelt target. A compute capability gets none, since the one that
/// is spelt most alike is another GPU.
std::string hint_for(const std::string& text, const std::vector<std::string>& known) {
  if (!text.starts_with("cuda:sm_")) return did_you_mean(text, known);
  return " for a GPU that is newer than onnxc, a bare `cuda` takes the compute capability from the "
         "device or the log; else";
}

}  // namespace

void refuse_target_name(const std::string& text) {
  std::vector<std::string> names;
  std::vector<std::string> all{"host"};
  const std::string kind = text.substr(0, text.find(':'));
  for (const Preset& preset : presets()) {
    all.insert(all.end(), {preset.target.name(), preset.target.kind});
    all.insert(all.end(), preset.boards.begin(), preset.boards.end());
    if (preset.target.kind == kind && !preset.has_base) names.push_back(preset.target.name());
    if (preset.is_baseline && find_preset(kind, "") == nullptr) names.push_back(preset.target.kind);
  }
  throw WrongCall(
      "there is no target {};{} use host, {}, a JSON file, or another that `onnxc targets` lists",
      quote(text), hint_for(text, all), fmt::join(names, ", "));
}

std::optional<Target> kind_of_unknown_model(const std::string& text) {
  const Preset* baseline = find_preset(text.substr(0, text.find(':')), "");
  if (baseline == nullptr || find_target(text) || is_target_file(text)) return std::nullopt;
  return baseline->target;
}

Target named_target(const std::string& text) {
  if (std::optional<Target> target = find_target(text)) return *target;
  if (!is_target_file(text)) refuse_target_name(text);
  const std::string json = read_file(text);
  try {
    // JSON in UTF-8 has no zero byte, and in UTF-16 or UTF-32 every brace has one.
    if (json.find('\0') != std::string::npos)
      throw UserError(
          "it is not UTF-8 text, and may be UTF-16, which Windows PowerShell's > writes; "
          "save it as UTF-8");
    Target target = parse_target(json);
    check_register_count(target);
    return target;
  } catch (const UserError& error) {
    throw UserError("cannot use the target file {}: {}", text, error.what());
  }
}

Naming naming_of(const std::string& text, const Target& target) {
  if (text == target.kind) return Naming::Kind;
  if (is_target_file(text)) return has_builtin_name(target) ? Naming::Model : Naming::File;
  return target.kind_traits().has_several_drivers && has_builtin_name(target) ? Naming::Mali
                                                                              : Naming::Model;
}

}  // namespace onnxc
