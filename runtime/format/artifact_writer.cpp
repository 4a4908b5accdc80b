#include "runtime/format/artifact.h"
#include "runtime/format/manifest_json.h"
#include "runtime/format/tar.h"

namespace onnxc::runtime {

std::string graph_json(const Artifact& artifact) {
  return serialize_manifest(
      {artifact.manifest, digest_of(artifact.module), digest_of(artifact.weights)});
}

void write_artifact(const Artifact& artifact, const ByteSink& sink) {
  const std::string text = graph_json(artifact);
  write_tar({{kManifestName, text},
             {artifact.manifest.module_name, artifact.module},
             {kWeightsName, artifact.weights}},
            sink);
}

}  // namespace onnxc::runtime
