#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace onnxc {

inline constexpr std::string_view kSshScheme = "ssh://";

/// An SshAddress holds the parts of `ssh://[user@]host[:port][/folder]`. The user's ssh
/// configuration supplies the parts that are left out.
struct SshAddress {
  std::string user;
  std::string host;  ///< The host is a name, an alias, or an IP address without brackets.
  std::optional<uint16_t> port;
  /// The folder is absolute or starts with `~`. If it is empty, onnxc finds one.
  std::string folder;

  bool operator==(const SshAddress&) const = default;
};

/// Parses `text`, which starts with `ssh://`. The user and the host that come out hold nothing that
/// ssh could take for an option, or that a shell could act on when a ProxyCommand passes them to
/// one. Throws UserError.
SshAddress parse_ssh_address(std::string_view text);

std::string to_string(const SshAddress& address);

}  // namespace onnxc
