#pragma once

// These functions run POSIX sh scripts on a board through the system's OpenSSH.
//
// ssh hands its command to the login shell, which may be csh or fish, with other rules for quoting.
// So the command is always the same, and reads the script from the first line of its input.

#include <memory>
#include <string>
#include <string_view>

#include "devices/ssh/address.h"
#include "support/child_process.h"

namespace onnxc {

/// ssh exits with this status when the fault is its own, and not the script's.
inline constexpr int kSshFailedStatus = 255;

/// Starts the script, and returns a child whose input and output are the script's. Throws UserError
/// if there is no ssh.
std::unique_ptr<ChildProcess> start_remote_script(const SshAddress& address,
                                                  const std::string& script);

/// Runs the script to its end. Throws UserError, with the remedy, if ssh fails or time runs out.
ProgramResult run_remote_script(const SshAddress& address, const std::string& script,
                                std::string_view input = {});

/// Returns the cause and the remedy, given what ssh wrote to its standard error.
std::string explain_ssh_failure(const SshAddress& address, std::string_view errors);

}  // namespace onnxc
