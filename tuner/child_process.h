#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace onnxc {

/// A program with pipes for its standard input and output. It has a session of its own, so Ctrl-C
/// reaches only us, a prompt for a password fails at once, and ending it ends whatever it started.
class ChildProcess {
 public:
  /// `command[0]` is a path. Throws UserError if it cannot be started.
  explicit ChildProcess(const std::vector<std::string>& command);
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  int to_child() const { return to_child_; }
  int from_child() const { return from_child_; }

  /// Closes its input, gives it `grace_seconds` to exit, and then kills it. Returns how it ended by
  /// itself, such as "exited with status 127", or nothing if it had to be killed.
  std::string stop(double grace_seconds);
  static constexpr std::string_view kSuccess = "exited with status 0";

  /// The end of what it has written to its standard error.
  std::string error_output(size_t most_bytes) const;

 private:
  void close_descriptors();

  pid_t id_ = -1;
  int to_child_ = -1;
  int from_child_ = -1;
  int errors_ = -1;
};

}  // namespace onnxc
