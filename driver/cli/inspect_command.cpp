#include "driver/artifact/artifact_files.h"
#include "driver/cli/commands.h"
#include "driver/cli/import_flags.h"
#include "driver/cli/output.h"
#include "driver/cli/size_flags.h"
#include "driver/reports/inspection.h"
#include "support/files.h"
#include "support/wrong_call.h"

namespace onnxc {

void inspect_command(const Invocation& invocation) {
  std::string path;
  bool json = false;
  bool declared = false;
  Flags flags("onnxc inspect",
              "Describes a model and tells whether it compiles, or describes an artifact.",
              {"model.onnx --dim batch=8", "model.tar --json"});
  flags.add({"file", "MODEL.onnx|OUT.tar", "A model or an artifact", true}, path);
  ImportFlags imports(flags);
  flags.add_switch("--json", "Prints one JSON object", json);
  flags.add_switch("--declared", "With --json, only reads what a model says of itself", declared);
  if (!flags.parse(invocation.words)) return;
  const ImportOptions options = imports.only();
  if (declared && !json) throw WrongCall("--declared is for scripts; add --json");
  if (declared) return print_text("{}", declarations_json(survey_declarations(path)));

  std::error_code ignored;
  if (!has_extension(path, ".tar") && !is_tar_archive(path) &&
      !std::filesystem::exists(std::filesystem::path(path) / runtime::kManifestName, ignored)) {
    const ModelSurvey survey = survey_model(path, options);
    print_text("{}", json ? model_json(survey) : model_text(survey));
    return;
  }
  for (const auto& [flag, is_absent] : {std::pair("--outputs", options.outputs.empty()),
                                        std::pair("--typical", options.typical.empty()),
                                        std::pair("--const", options.constants.empty()),
                                        std::pair("--image", options.images.empty()),
                                        std::pair("--override", options.overrides.empty())})
    if (!is_absent) throw WrongCall("{} is for a model, and {} is an artifact", flag, path);
  const runtime::LoadedArtifact artifact = runtime::load_artifact(path, runtime::FileAccess::Map);
  const SizeRequest request = parse_size_request(imports.dimensions(), imports.shapes());
  print_text("{}", json ? artifact_json(artifact, request) : artifact_text(artifact, request));
}

}  // namespace onnxc
