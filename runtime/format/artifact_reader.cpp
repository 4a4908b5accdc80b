#include <sys/stat.h>

#include <algorithm>

#include "runtime/format/artifact.h"
#include "runtime/format/manifest_json.h"
#include "runtime/format/tar.h"
#include "runtime/support/checksum.h"

namespace onnxc::runtime {
namespace {

/// A MemberSource returns the artifact's member of that name, or throws.
using MemberSource = std::function<SharedBytes(const std::string& name)>;

SharedBytes checked_member(const MemberSource& source, const std::string& name,
                           const MemberDigest& expected) {
  SharedBytes member = source(name);
  std::string fault;
  if (member.view.size() != expected.size) {
    fault = "it has " + std::to_string(member.view.size()) + " bytes instead of " +
            std::to_string(expected.size);
  } else if (checksum(member.view) != expected.checksum) {
    fault = "its checksum does not match";
  } else {
    return member;
  }
  throw Error(ErrorKind::InvalidArtifact,
              name + " is damaged: " + fault + "; copy or compile the artifact again");
}

LoadedArtifact load(std::string_view graph_json, const MemberSource& source) {
  ManifestFile file = parse_manifest(graph_json);
  LoadedArtifact artifact;
  artifact.module = checked_member(source, file.manifest.module_name, file.module);
  artifact.weights = checked_member(source, kWeightsName, file.weights);
  artifact.manifest = std::move(file.manifest);
  return artifact;
}

LoadedArtifact load(const MemberSource& source) {
  return load(source(kManifestName).view.text(), source);
}

/// Puts the path before any complaint about the content. Failures to open name the path already.
LoadedArtifact naming(const std::string& path, const std::function<LoadedArtifact()>& load) {
  try {
    return load();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Io) throw;
    throw Error(error.kind(), path + ": " + error.what());
  }
}

}  // namespace

LoadedArtifact load_artifact(const std::string& path, FileAccess access) {
  struct stat status = {};
  if (stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode)) {
    return load_artifact_folder(path, access);
  }
  return naming(path, [&] { return load_artifact_tar(file_bytes(path, access)); });
}

LoadedArtifact load_artifact_folder(const std::string& path, FileAccess access) {
  if (path.empty()) throw Error(ErrorKind::InvalidArgument, "the folder's path is empty");
  return naming(path, [&] {
    return load([&](const std::string& name) { return file_bytes(path + "/" + name, access); });
  });
}

LoadedArtifact load_artifact_tar(const SharedBytes& tar) {
  const std::vector<TarMember> members = read_tar(tar.view);
  return load([&](const std::string& name) {
    // The last member of a name wins, as when tar unpacks.
    const auto found = std::find_if(members.rbegin(), members.rend(),
                                    [&](const TarMember& member) { return member.name == name; });
    if (found == members.rend()) {
      throw Error(ErrorKind::InvalidArtifact,
                  "the archive has no " + name + ", so it is not a whole onnxc artifact");
    }
    return SharedBytes{found->data, tar.owner};
  });
}

LoadedArtifact load_artifact_members(std::string_view graph_json, const SharedBytes& module,
                                     const SharedBytes& weights) {
  return load(graph_json,
              [&](const std::string& name) { return name == kWeightsName ? weights : module; });
}

}  // namespace onnxc::runtime
