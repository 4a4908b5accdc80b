#include "devices/ssh/address.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "support/error.h"

namespace onnxc {
namespace {

bool is_safe_name(std::string_view name, std::string_view punctuation) {
  return !name.empty() && name[0] != '-' && std::ranges::all_of(name, [&](unsigned char character) {
    return std::isalnum(character) != 0 || punctuation.find(character) != std::string_view::npos;
  });
}

uint16_t parse_port(std::string_view text) {
  uint16_t port = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), port);
  if (error != std::errc() || rest != text.end() || port == 0)
    throw UserError(
        "a port from 1 to 65535 must follow the colon; a folder starts with /, or with /~/ if it "
        "is in the home folder, and an IPv6 address goes in brackets");
  return port;
}

/// Removes the host from the start of `text`, and returns it.
std::string take_host(std::string_view& text) {
  const bool is_bracketed = text.starts_with('[') && text.find(']') != std::string_view::npos;
  const size_t end = std::min(text.find(is_bracketed ? ']' : ':'), text.size());
  const std::string host(is_bracketed ? text.substr(1, end - 1) : text.substr(0, end));
  text.remove_prefix(end + (is_bracketed ? 1 : 0));
  if (!is_safe_name(host, is_bracketed ? ".-_:%" : ".-_+") || !(text.empty() || text[0] == ':'))
    throw UserError(
        "the host must be a name of letters, digits, '.', '_' and inner '-', or an IPv6 address in "
        "brackets");
  return host;
}

std::string parse_folder(std::string_view path) {
  if (std::ranges::any_of(path, [](unsigned char character) { return std::iscntrl(character); }))
    throw UserError("the folder's name has a control character");
  while (path.ends_with('/')) path.remove_suffix(1);
  if (path == "/~" || path.starts_with("/~/")) path.remove_prefix(1);
  return std::string(path);
}

}  // namespace

SshAddress parse_ssh_address(std::string_view text) {
  text.remove_prefix(kSshScheme.size());
  const size_t slash = std::min(text.find('/'), text.size());
  SshAddress address{.folder = parse_folder(text.substr(slash))};
  text = text.substr(0, slash);

  if (const size_t at = text.rfind('@'); at != std::string_view::npos) {
    address.user = text.substr(0, at);
    text.remove_prefix(at + 1);
    if (!is_safe_name(address.user, ".-_+@"))
      throw UserError(
          "the user must be a name of letters, digits, '.', '_' and inner '-', without a password; "
          "any other can be set as User in ~/.ssh/config");
  }
  address.host = take_host(text);
  // A colon without a port is allowed, because users of scp write host:/folder.
  if (text.size() > 1) address.port = parse_port(text.substr(1));
  return address;
}

std::string to_string(const SshAddress& address) {
  std::string text(kSshScheme);
  if (!address.user.empty()) text += address.user + "@";
  text += address.host.find(':') == std::string::npos ? address.host : "[" + address.host + "]";
  if (address.port) text += fmt::format(":{}", *address.port);
  return text + (address.folder.starts_with('~') ? "/" : "") + address.folder;
}

}  // namespace onnxc
