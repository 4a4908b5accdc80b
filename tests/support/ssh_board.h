#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "support/child_process.h"
#include "tests/support/shell.h"

namespace onnxc::test {

/// A board behind a real sshd on loopback, with keys, a home folder and a user of its own. Its
/// shell prints noise, and its PATH has BusyBox's basic tools and no compiler.
class SshBoard {
 public:
  /// Why there can be no such board here; nothing if there can.
  static std::optional<std::string> find_missing_tool();
  /// Likewise for a board that needs a private mount namespace, or its own binfmt_misc there.
  static std::optional<std::string> find_missing_privilege(bool for_emulation);

  SshBoard();

  void stop_server() { server_->stop(0); }
  /// Ends the latest session's connection.
  void cut_connection() const;
  /// The innermost process of the latest session.
  pid_t runner_id() const;

  /// Makes it an `aarch64` or `armv7` board under qemu, whose kernel calls itself `machine`.
  void emulate(const std::string& architecture, const std::string& cpu, const std::string& machine);
  /// Adds a line to the settings that board_shell.sh reads.
  void set(const std::string& line) const;
  /// Puts a shell script on its PATH, in place of the tool of that name.
  void replace_tool(const std::string& name, const std::string& script) const {
    write_script("tools/" + name, script);
  }

  /// As --device takes it, without a folder.
  std::string address() const { return "ssh://board@127.0.0.1:" + port_; }
  const std::string& port() const { return port_; }
  /// The start of a shell script whose `ssh` then has this board's keys, and none of the user's.
  std::string client_setup() const;

  /// Holds `home`, `tmp`, `shared` and `tools`, and the client's `key`, `known_hosts` and `config`.
  Workspace files;

 private:
  std::string path(const std::string& name) const { return files / name; }
  void write_script(const std::string& name, const std::string& text) const;
  bool start_server();

  std::string port_;
  std::optional<ChildProcess> server_;
};

}  // namespace onnxc::test
