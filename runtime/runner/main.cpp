// onnxc-runner runs compiled code for a client, so that a crash or a hang costs only this process.

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <new>
#include <string>
#include <thread>

#include "runtime/runner/describe_device.h"
#include "runtime/runner/local_commands.h"
#include "runtime/runner/session.h"
#include "runtime/support/text.h"
#include "runtime/version.h"

namespace onnxc::runtime {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongCall = 2;

/// Returns a private copy of stdout, and sends whatever else is printed there to stderr: a GPU
/// driver's message would corrupt a frame, or the JSON.
int take_stdout() {
  const int output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (output < 0) throw_errno(ErrorKind::Io, "cannot use stdout");
  if (dup2(STDERR_FILENO, STDOUT_FILENO) < 0) close(STDOUT_FILENO);
  return output;
}

/// Ends the process once the client is gone, even while a kernel hangs. Unlike a parent-death
/// signal, a hang-up also arrives through ssh and through wrapper scripts.
void exit_after_hang_up(int input, int output) {
  pollfd ends[] = {{input, POLLRDHUP, 0}, {output, 0, 0}};
  while (poll(ends, 2, -1) < 0) {
    if (errno != EINTR) return;
  }
  // The main thread gets a moment to answer what it has received, and to end in good order.
  std::this_thread::sleep_for(std::chrono::seconds(1));
  _exit(kFailure);
}

/// Answers requests on stdin until the client hangs up, and returns the exit status.
int serve(size_t gpu) {
  const int output = take_stdout();
  std::thread(exit_after_hang_up, STDIN_FILENO, output).detach();
  Channel channel(STDIN_FILENO, output);
  Session session(gpu);
  try {
    for (;;) {
      // The request's memory is freed before the client hears that it may send more.
      const Reply reply = session.answer(channel.receive(kNoDeadline));
      channel.send(encode_reply(reply), kNoDeadline);
      const auto* error = std::get_if<ErrorReply>(&reply);
      if (error != nullptr && error->fatal) return kFailure;
    }
  } catch (const ChannelError& error) {
    if (error.fault() == ChannelFault::Closed) return 0;
    // A client of another protocol version reads ours from this frame's header, and can say which
    // side to update.
    channel.send(encode_reply(ErrorReply{error.what()}), kNoDeadline);
    throw;
  }
}

/// Prints what `make_text` returns, and nothing else, on stdout. Returns the exit status.
int print_result(std::string (*make_text)(const RunnerCommand&), const RunnerCommand& command) {
  const int output = take_stdout();
  if (dprintf(output, "%s", without_controls(make_text(command)).c_str()) < 0)
    throw_errno(ErrorKind::Io, "cannot write to stdout");
  return 0;
}

int run(const std::vector<std::string>& words) {
  using Action = RunnerCommand::Action;
  RunnerCommand command;
  try {
    command = parse_runner_command(words);
  } catch (const Error& error) {
    std::fprintf(stderr, "onnxc-runner: %s\n\n%s", error.what(), kRunnerUsage);
    return kWrongCall;
  }
  switch (command.action) {
    case Action::Run: return print_result(run_locally, command);
    case Action::Bench: return print_result(bench_locally, command);
    case Action::Precompile: return print_result(precompile_locally, command);
    case Action::Help: std::fputs(kRunnerUsage, stdout); return 0;
    case Action::Version:
      std::printf("onnxc-runner %s (%s, protocol %u)\n", kVersion, kRunnerBuild, kProtocolVersion);
      return 0;
    case Action::Serve: break;
  }
  if (isatty(STDIN_FILENO) == 0) return serve(command.gpu);
  std::fputs(kRunnerUsage, stderr);
  return kWrongCall;
}

}  // namespace
}  // namespace onnxc::runtime

int main(int argc, char** argv) {
  try {
    return onnxc::runtime::run({argv + 1, argv + argc});
  } catch (const std::bad_alloc&) {
    std::fputs("onnxc-runner: the device is out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "onnxc-runner: %s\n", error.what());
  }
  return onnxc::runtime::kFailure;
}
