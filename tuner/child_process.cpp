#include "tuner/child_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "ir/error.h"

namespace onnxc {
namespace {

/// Returns 0, or an errno.
int spawn(pid_t& id, const std::vector<std::string>& command,
          const std::array<int, 3>& standard_streams) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream < 3; ++stream)
    posix_spawn_file_actions_adddup2(&actions, standard_streams[stream], stream);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  const int error =
      posix_spawn(&id, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

ChildProcess::ChildProcess(const std::vector<std::string>& command) {
  std::array<int, 2> input{-1, -1};
  std::array<int, 2> output{-1, -1};
  // A file rather than a pipe, so that a talkative child never blocks.
  errors_ = memfd_create("runner-errors", MFD_CLOEXEC);
  const bool opened =
      errors_ >= 0 && pipe2(input.data(), O_CLOEXEC) == 0 && pipe2(output.data(), O_CLOEXEC) == 0;
  const int error = opened ? spawn(id_, command, {input[0], output[1], errors_}) : errno;
  close(input[0]);
  close(output[1]);
  to_child_ = input[1];
  from_child_ = output[0];
  if (error != 0) {
    close_descriptors();
    throw UserError("cannot start {}: {}", command[0], std::strerror(error));
  }
}

ChildProcess::~ChildProcess() {
  stop(0.2);
  close_descriptors();
}

void ChildProcess::close_descriptors() {
  for (const int descriptor : {to_child_, from_child_, errors_}) close(descriptor);
}

std::string ChildProcess::stop(double grace_seconds) {
  if (id_ < 0) return "";
  close(std::exchange(to_child_, -1));
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::duration<double>(grace_seconds);
  // WNOWAIT keeps the id ours until the rest of its group has been killed.
  siginfo_t ending{};
  while (waitid(P_PID, id_, &ending, WEXITED | WNOHANG | WNOWAIT) == 0 && ending.si_pid == 0 &&
         std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  kill(-id_, SIGKILL);
  waitpid(std::exchange(id_, -1), nullptr, 0);

  if (ending.si_pid == 0) return "";
  if (ending.si_code == CLD_EXITED) return fmt::format("exited with status {}", ending.si_status);
  return fmt::format("was ended by signal {} ({})", ending.si_status, strsignal(ending.si_status));
}

std::string ChildProcess::error_output(size_t most_bytes) const {
  const off_t size = lseek(errors_, 0, SEEK_END);
  std::string text(std::clamp<off_t>(size, 0, static_cast<off_t>(most_bytes)), '\0');
  text.resize(
      std::max<ssize_t>(pread(errors_, text.data(), text.size(), size - std::ssize(text)), 0));
  return text;
}

}  // namespace onnxc
