#pragma once

// Which of the boards' builds a system runs, and where this installation keeps them.

#include <filesystem>
#include <string>

#include "runtime/support/bytes.h"

namespace onnxc {

inline constexpr const char* kRunnerName = "onnxc-runner";

/// What a board's shell can tell without a compiler or a runner.
struct SystemFacts {
  std::string system;   ///< From `uname -s`.
  std::string machine;  ///< From `uname -m`, which describes the kernel.
  /// The first 40 bytes of /bin/sh, which describe the userland. Empty if the board lacks `od`.
  std::string shell_header;
  /// The paths of glibc's loaders that exist, with blanks between them.
  std::string loaders;
};

/// "aarch64", "armv7", "armv7-softfp" or "x86-64". Throws UserError if there is none for it.
std::string choose_platform(const SystemFacts& facts);

/// Reads the runner or the runtime library for a platform. It lies in `../boards` of a build's
/// `program_folder`, or in `../lib/onnxc/boards` of an installed one. Throws UserError.
runtime::SharedBytes read_board_file(const std::filesystem::path& program_folder,
                                     const std::string& platform, const std::string& name);

}  // namespace onnxc
