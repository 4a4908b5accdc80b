#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "devices/ssh/address.h"

namespace onnxc {

/// How to reach a device.
struct DeviceAddress {
  std::string name;  ///< As the user wrote it.
  /// The runner beside onnxc. Those for boards are found from there too.
  std::filesystem::path local_runner;
  /// For `exec:`, the shell command that starts a runner.
  std::string command;
  std::optional<SshAddress> ssh;
  /// With `ssh`, a runner that is on the board already. If empty, onnxc puts its own there.
  std::string board_runner;
  /// Which of the device's GPUs to use; by default its runner chooses.
  std::optional<int> gpu;

  bool is_local() const { return !ssh && command.empty(); }
};

/// Reads `local`, `ssh://[user@]host[:port][/folder]` or `exec:COMMAND`. Throws UserError.
DeviceAddress parse_device_address(const std::string& text,
                                   const std::filesystem::path& local_runner);

}  // namespace onnxc
