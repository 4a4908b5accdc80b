#pragma once

// These functions return what `onnxc inspect` prints, as text or as JSON.

#include <span>
#include <string>

#include "driver/reports/model_survey.h"
#include "runtime/format/artifact.h"

namespace onnxc {

std::string model_text(const ModelSurvey& survey);
std::string model_json(const ModelSurvey& survey);

// The reports of an artifact cover only the given variants.
std::string artifact_text(const runtime::LoadedArtifact& artifact,
                          std::span<const uint32_t> variants);
std::string artifact_json(const runtime::LoadedArtifact& artifact,
                          std::span<const uint32_t> variants);

}  // namespace onnxc
