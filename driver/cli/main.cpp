#include <malloc.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <iostream>

#include "driver/cli/commands.h"
#include "runtime/support/cpu_quota.h"
#include "runtime/support/error.h"
#include "support/interruption.h"
#include "support/parallel_for.h"
#include "support/wrong_call.h"

namespace onnxc {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongCall = 2;
constexpr int kBug = 70;

int terminal_columns() {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

std::filesystem::path local_runner() {
  // If the link is unreadable, starting the runner fails later, with the remedy.
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / "onnxc-runner";
}

int run(const std::vector<std::string>& words) {
  Console console(std::cerr, terminal_columns());
  const auto fail = [&](std::string_view message, int status) {
    console.say(fmt::format("error: {}", message));
    return status;
  };
  try {
    most_compiler_threads = std::min(most_compiler_threads, runtime::cpu_quota());
    dispatch_command({words, local_runner(), console});
    if (std::fflush(stdout) != 0)
      throw UserError("cannot write to standard output: {}", std::strerror(errno));
    return 0;
  } catch (const WrongCall& error) {
    return fail(error.what(), kWrongCall);
  } catch (const UserError& error) {
    return fail(error.what(), kFailure);
  } catch (const runtime::Error& error) {
    return fail(error.what(), kFailure);
  } catch (const Interrupted& interrupted) {
    // We die of the signal, which tells a calling shell to stop too.
    std::raise(interrupted.signal);
    return kFailure;
  } catch (const std::system_error& error) {
    return fail(error.what(), kFailure);
  } catch (const std::bad_alloc&) {
    return fail("out of memory; free some, or compile for smaller shapes", kFailure);
  } catch (const std::exception& error) {
    console.say(std::string("internal error: ") + error.what() +
                "\nThis is a bug in onnxc. Please report it with the model and the command.");
    return kBug;
  }
}

}  // namespace
}  // namespace onnxc

int main(int argc, char** argv) {
  // With the signal ignored, a limit on file size is an ordinary failed write.
  std::signal(SIGXFSZ, SIG_IGN);
#ifdef __GLIBC__
  // With its adaptive threshold, glibc keeps freed weights in its heap, and the peak grows by a
  // copy of them.
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
#endif
  return onnxc::run({argv + 1, argv + argc});
}
