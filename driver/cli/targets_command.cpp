#include <fmt/format.h>

#include "driver/cli/commands.h"
#include "targets/presets.h"
#include "targets/target_file.h"

namespace onnxc {

void targets_command(const Invocation& invocation) {
  bool json = false;
  Flags flags("onnxc targets", "Lists the targets.", {"--json"});
  flags.add_switch("--json", "Prints each in the form of a target file", json);
  if (!flags.parse(invocation.words)) return;

  if (json) {
    std::vector<std::string> targets;
    for (const Preset& preset : presets()) targets.push_back(to_json(preset.target));
    fmt::print("[\n{}\n]\n", fmt::join(targets, ",\n"));
    return;
  }
  fmt::print("{:<22}{}\n", "host", "This machine (the default)");
  for (const Preset& preset : presets()) {
    std::string remark =
        preset.is_baseline ? fmt::format(" (the baseline of {})", preset.target.kind) : "";
    std::vector<std::string> names = preset.boards;
    for (std::string& name : names)
      if (find_target(name)->kind != preset.target.kind)
        name = fmt::format("{}:{}", preset.target.kind, name);
    if (!names.empty()) remark = fmt::format(" (also {})", fmt::join(names, ", "));
    fmt::print("{:<22}{}{}\n", preset.target.name(), preset.about, remark);
  }
  fmt::print("{:<22}{}\n", "mali:MODEL-mesa", "Any of these under Mesa's driver instead of Arm's");
}

}  // namespace onnxc
