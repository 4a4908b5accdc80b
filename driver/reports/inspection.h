#pragma once

// These functions return what `onnxc inspect` prints, as text or as JSON.

#include <string>

#include "driver/artifact/run_shapes.h"
#include "driver/reports/model_survey.h"
#include "runtime/format/artifact.h"

namespace onnxc {

std::string model_text(const ModelSurvey& survey);
std::string model_json(const ModelSurvey& survey);
std::string declarations_json(const Declarations& declared);

// The reports of an artifact cover the variants that the request allows, at its sizes.
std::string artifact_text(const runtime::LoadedArtifact& artifact, const SizeRequest& request);
std::string artifact_json(const runtime::LoadedArtifact& artifact, const SizeRequest& request);

}  // namespace onnxc
