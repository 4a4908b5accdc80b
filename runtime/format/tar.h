#pragma once

#include <string>
#include <vector>

#include "runtime/support/bytes.h"

namespace onnxc::runtime {

struct TarMember {
  std::string name;
  ByteView data;
};

/// Writes a ustar archive with no times or owners, so equal members give equal bytes. Each member's
/// data reaches the sink uncopied, at a multiple of 512 bytes. Members must be under 8 GiB.
void write_tar(const std::vector<TarMember>& members, const ByteSink& sink);

/// Lists the regular files of a ustar, GNU or pax archive in order, as views into it. A member is
/// named by the last part of its path.
std::vector<TarMember> read_tar(ByteView archive);

}  // namespace onnxc::runtime
