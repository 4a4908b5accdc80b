#pragma once

#include <exception>

namespace onnxc {

/// This exception unwinds the stack after Ctrl-C, so that runners are stopped and temporary files
/// removed.
struct Interrupted : std::exception {
  explicit Interrupted(int signal) : signal(signal) {}
  const char* what() const noexcept override { return "interrupted"; }

  int signal;
};

/// While an InterruptionScope exists, the first SIGINT, SIGTERM or SIGHUP only sets a flag; a
/// second ends the process.
class InterruptionScope {
 public:
  InterruptionScope();
  ~InterruptionScope();
  InterruptionScope(const InterruptionScope&) = delete;
  InterruptionScope& operator=(const InterruptionScope&) = delete;
};

/// Returns the signal that has asked us to stop, or 0.
int interrupting_signal();

/// Throws Interrupted if a signal has arrived. It does so in every thread that asks, until
/// `forget_interruption`.
void throw_if_interrupted();

void forget_interruption();

}  // namespace onnxc
