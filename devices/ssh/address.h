#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace onnxc {

inline constexpr std::string_view kSshScheme = "ssh://";

/// The parts of `ssh://[user@]host[:port][/folder]`. What is left out is up to the user's ssh
/// configuration.
struct SshAddress {
  std::string user;
  std::string host;  ///< A name, an alias, or an IP address without brackets.
  std::optional<uint16_t> port;
  /// Absolute, or `~` and what lies below it. Empty if onnxc is to find one.
  std::string folder;

  bool operator==(const SshAddress&) const = default;
};

/// `text` starts with the scheme. The user and the host that come out hold nothing that ssh could
/// take for an option, or that a shell could act on when a ProxyCommand passes them to one. Throws
/// UserError.
SshAddress parse_ssh_address(std::string_view text);

std::string to_string(const SshAddress& address);

}  // namespace onnxc
