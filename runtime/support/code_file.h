#pragma once

// Code files keep what a GPU's driver has compiled. Each holds a checksum, a key that names all
// that the code was made from, and the code. They only save time, so one that cannot be read or
// trusted is no failure.

#include <sys/types.h>

#include <optional>
#include <string>

#include "runtime/support/bytes.h"

namespace onnxc::runtime {

Bytes make_code_file(const std::string& key, ByteView code);

/// Returns the code within a file's bytes. Returns nothing if the key differs or the file is
/// damaged, since a driver may crash on damaged code.
std::optional<ByteView> code_in(ByteView file, const std::string& key);

/// Returns no bytes unless the file belongs to this user, to root or to `trusted_user`: code that
/// anyone else could have put there is not run.
SharedBytes read_code_file(const std::string& path, uid_t trusted_user = 0);

}  // namespace onnxc::runtime
