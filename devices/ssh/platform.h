#pragma once

// These functions tell which build of the runner a board needs, and find it in this installation.

#include <filesystem>
#include <string>

#include "runtime/support/bytes.h"

namespace onnxc {

inline constexpr const char* kRunnerName = "onnxc-runner";

/// A board's shell can report these facts without a compiler or a runner.
struct SystemFacts {
  std::string system;   ///< `uname -s` prints this.
  std::string machine;  ///< `uname -m` prints this, which describes the kernel.
  /// The first 40 bytes of /bin/sh describe the userland. They are empty if the board lacks `od`.
  std::string shell_header;
  /// This lists the paths of the board's glibc loaders, separated by blanks.
  std::string loaders;
};

/// Returns "aarch64", "armv7", "armv7-softfp" or "x86-64". Throws UserError if no runner suits the
/// board.
std::string choose_platform(const SystemFacts& facts);

/// Reads the runner or the runtime library for a platform. It lies in `../boards` of a build's
/// `program_folder`, or in `../lib/onnxc/boards` of an installed one. Throws UserError.
runtime::SharedBytes read_board_file(const std::filesystem::path& program_folder,
                                     const std::string& platform, const std::string& name);

}  // namespace onnxc
