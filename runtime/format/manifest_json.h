#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/format/manifest.h"
#include "runtime/support/bytes.h"

namespace onnxc::runtime {

inline constexpr int kFormatVersion = 1;

/// graph.json records each member's size and checksum, to detect damage.
struct MemberDigest {
  uint64_t size = 0;
  uint64_t checksum = 0;
};

MemberDigest digest_of(ByteView member);

/// A ManifestFile is all that graph.json holds.
struct ManifestFile {
  Manifest manifest;
  MemberDigest module;
  MemberDigest weights;
};

/// Validates `file` and returns it as JSON. Equal files give equal text. Bytes of a name that are
/// not UTF-8 become U+FFFD.
std::string serialize_manifest(const ManifestFile& file);

/// Throws `Error` if the text is damaged, invalid, or uses anything that this runtime lacks.
ManifestFile parse_manifest(std::string_view text);

}  // namespace onnxc::runtime
