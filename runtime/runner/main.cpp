// onnxc-runner: runs compiled code for a client, so that a crash or a hang costs only this process.

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <new>
#include <string_view>
#include <thread>

#include "runtime/cpu/cpu_features.h"
#include "runtime/runner/session.h"
#include "runtime/version.h"

namespace onnxc::runtime {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongCall = 2;

constexpr const char* kUsage =
    "usage: onnxc-runner [--help | --version]\n"
    "\n"
    "Runs and times compiled models for onnxc, which starts it and speaks a binary\n"
    "protocol with it on stdin and stdout. To use this one, name it as the device:\n"
    "\n"
    "  onnxc bench model.tar --device exec:path/to/onnxc-runner\n";

/// Returns a private copy of stdout, and sends whatever else is printed there to stderr: a GPU
/// driver's message would corrupt a frame.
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

/// Returns the exit status.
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
    // Even a client of another version learns from this frame's header which version this is.
    channel.send(encode_reply(ErrorReply{error.what()}), kNoDeadline);
    throw;
  }
}

int run(int argument_count, char** arguments) {
  const std::string_view option = argument_count == 2 ? arguments[1] : "";
  if (option == "--version") {
    std::printf("onnxc-runner %s (%s, protocol %u)\n", kVersion, kArchitecture, kProtocolVersion);
  } else if (option == "--help" || option == "-h") {
    std::fputs(kUsage, stdout);
  } else if (argument_count == 3 && std::string_view(arguments[1]) == "--gpu") {
    return serve(std::stoul(arguments[2]));
  } else if (argument_count > 1 || isatty(STDIN_FILENO) != 0) {
    std::fputs(kUsage, stderr);
    return kWrongCall;
  } else {
    return serve(0);
  }
  return 0;
}

}  // namespace
}  // namespace onnxc::runtime

int main(int argc, char** argv) {
  try {
    return onnxc::runtime::run(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("onnxc-runner: the device has too little memory for this message\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "onnxc-runner: %s\n", error.what());
  }
  return onnxc::runtime::kFailure;
}
