#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "devices/ssh/address.h"

namespace onnxc {

/// A DeviceAddress says how to start a runner: locally, over ssh or by a shell command.
struct DeviceAddress {
  std::string name;  ///< The user wrote the address this way.
  /// This runner lies beside onnxc. The runners for boards are found relative to it.
  std::filesystem::path local_runner;
  /// For an `exec:` address, this shell command starts the runner.
  std::string command;
  std::optional<SshAddress> ssh;
  /// With `ssh`, this names a runner that is on the board already. If it is empty, onnxc uploads
  /// one.
  std::string board_runner;
  /// This selects one of the device's GPUs. Without it, the runner chooses.
  std::optional<int> gpu;

  bool is_local() const { return !ssh && command.empty(); }
};

/// Reads `local`, `ssh://[user@]host[:port][/folder]` or `exec:COMMAND`. Throws UserError.
DeviceAddress parse_device_address(const std::string& text,
                                   const std::filesystem::path& local_runner);

}  // namespace onnxc
