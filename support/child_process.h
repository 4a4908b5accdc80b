#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/descriptor.h"

namespace onnxc {

/// An Ending tells how a process ended, when we did not kill it.
struct Ending {
  int status = 0;
  int signal = 0;  ///< The signal is 0 if the process exited.

  bool is_success() const { return status == 0 && signal == 0; }
};

/// Returns a text such as "exited with status 127".
std::string to_string(const Ending& ending);

/// A ChildProcess is a running program with pipes for its standard input and output. It has a
/// session of its own, so Ctrl-C reaches only us, a prompt for a password fails at once, and ending
/// it ends whatever it started.
class ChildProcess {
 public:
  /// `command[0]` is looked up on the PATH. `first_input` must fit a pipe. Throws UserError if the
  /// program cannot be started.
  explicit ChildProcess(const std::vector<std::string>& command, std::string_view first_input = {});
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  int to_child() const { return to_child_.get(); }
  int from_child() const { return from_child_.get(); }

  /// Closes the child's input, gives it `grace_seconds` to exit, and then kills it. Returns nothing
  /// if it had to be killed.
  std::optional<Ending> stop(double grace_seconds);

  /// Returns the end of what the child has written to its standard error.
  std::string error_output() const;

 private:
  pid_t id_ = -1;
  Descriptor to_child_;
  Descriptor from_child_;
  Descriptor errors_;
};

struct ProgramResult {
  /// The ending is empty if the program had to be killed.
  std::optional<Ending> ending;
  std::string output;
  std::string errors;

  bool is_success() const { return ending && ending->is_success(); }
};

/// Runs a program to its end, in a session of its own. Throws UserError if it cannot be started, or
/// Interrupted.
ProgramResult run_program(const std::vector<std::string>& command, std::string_view input,
                          double timeout_seconds);

/// Returns the last lines of what a program wrote, short enough for a message and without blanks
/// around.
std::string last_words(std::string_view text);

/// Returns the last line of a program's output, for when banners and a shell's complaints may
/// precede the cause.
std::string last_line(std::string_view text);

}  // namespace onnxc
