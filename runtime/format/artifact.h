#pragma once

// An artifact is graph.json, a module and weights.bin. Every function here throws `Error`.

#include <string>
#include <string_view>

#include "runtime/format/manifest.h"
#include "runtime/support/bytes.h"
#include "runtime/support/error.h"
#include "runtime/support/memory.h"

namespace onnxc::runtime {

/// The file with a CUDA device's machine code is named like its artifact, with this suffix added.
inline constexpr const char* kPrecompiledSuffix = ".onnxc-cubin";

/// The compiler fills in an Artifact, and `write_artifact` stores it.
struct Artifact {
  Manifest manifest;
  Bytes module;
  Bytes weights;
};

/// Returns the text of the artifact's graph.json.
std::string graph_json(const Artifact& artifact);

/// Streams the tar. Equal artifacts give equal bytes.
void write_artifact(const Artifact& artifact, const ByteSink& sink);

/// A LoadedArtifact has a valid manifest, and members that match their checksums. The members lie
/// where they were found, such as inside the bytes of a tar.
struct LoadedArtifact {
  Manifest manifest;
  SharedBytes module;
  SharedBytes weights;
};

/// Loads a tar file, or the members of a folder that one was unpacked into.
LoadedArtifact load_artifact(const std::string& path, FileAccess access = FileAccess::Copy);

LoadedArtifact load_artifact_folder(const std::string& path, FileAccess access = FileAccess::Copy);

LoadedArtifact load_artifact_tar(const SharedBytes& tar);

LoadedArtifact load_artifact_members(std::string_view graph_json, const SharedBytes& module,
                                     const SharedBytes& weights);

}  // namespace onnxc::runtime
