#include "driver/artifact/artifact_files.h"

#include <algorithm>

#include "runtime/format/manifest.h"
#include "runtime/format/tar.h"
#include "runtime/support/error.h"
#include "runtime/support/memory.h"
#include "support/files.h"

namespace onnxc {
namespace {

constexpr size_t kTarHeaderBytes = 512;
/// An artifact's graph.json gives its version and its checksum within this many bytes of its start.
constexpr size_t kManifestStartBytes = 256;

/// Other compilers' archives have a graph.json too, so the name alone does not identify ours.
bool starts_like_manifest(std::string_view text) {
  const std::string_view start = text.substr(0, kManifestStartBytes);
  return start.find(R"("format_version")") != std::string_view::npos &&
         start.find(R"("members")") != std::string_view::npos;
}

bool are_members_of_artifact(const std::vector<runtime::TarMember>& members) {
  const auto is_manifest = [](const runtime::TarMember& member) {
    return member.name == runtime::kManifestName && starts_like_manifest(member.data.text());
  };
  const auto manifest = std::ranges::find_if(members, is_manifest);
  const auto is_listed = [&](const runtime::TarMember& member) {
    return manifest->data.text().find('"' + member.name + R"(": {"size")") !=
           std::string_view::npos;
  };
  return manifest != members.end() && std::ranges::all_of(members, is_listed);
}

}  // namespace

bool is_tar_archive(const std::filesystem::path& path) {
  constexpr std::string_view kMagic = "ustar";
  constexpr size_t kEndOfMagic = 262;
  const std::string start = read_start(path, kEndOfMagic);
  return start.size() == kEndOfMagic && start.ends_with(kMagic);
}

bool is_artifact_file(const std::filesystem::path& path) {
  try {
    return are_members_of_artifact(
        runtime::read_tar(runtime::file_bytes(path, runtime::FileAccess::Map).view));
  } catch (const runtime::Error&) {
    const std::string start = read_start(path, kTarHeaderBytes + kManifestStartBytes);
    return start.starts_with(runtime::kManifestName) && start.size() > kTarHeaderBytes &&
           starts_like_manifest(start.substr(kTarHeaderBytes));
  }
}

}  // namespace onnxc
