#include "support/child_process.h"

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

#include "support/error.h"
#include "support/interruption.h"

namespace onnxc {
namespace {

void check_system_call(bool succeeded) {
  if (!succeeded) throw UserError("cannot start a program: {}", std::strerror(errno));
}

void open_pipe(Descriptor& reading, Descriptor& writing) {
  std::array<int, 2> ends{};
  check_system_call(pipe2(ends.data(), O_CLOEXEC) == 0);
  // Tensors of megabytes pass through, and each time that the pipe fills, both sides wait for the
  // scheduler. If the system refuses, the pipe only stays smaller.
  fcntl(ends[0], F_SETPIPE_SZ, 1 << 20);
  reading.reset(ends[0]);
  writing.reset(ends[1]);
}

/// Opens an anonymous file in memory, which unlike a pipe never blocks its writer.
void open_memory_file(Descriptor& file) {
  file.reset(memfd_create("onnxc", MFD_CLOEXEC));
  check_system_call(file.get() >= 0);
}

void write_whole(const Descriptor& file, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(file.get(), text.data(), text.size());
    check_system_call(written > 0);
    text.remove_prefix(written);
  }
}

std::string read_end_of(const Descriptor& file) {
  constexpr off_t kMostBytes = 1 << 24;
  const off_t size = lseek(file.get(), 0, SEEK_END);
  std::string text(std::clamp<off_t>(size, 0, kMostBytes), '\0');
  const ssize_t count = pread(file.get(), text.data(), text.size(), size - std::ssize(text));
  text.resize(std::max<ssize_t>(count, 0));
  return text;
}

/// Whoever started us may have left SIGCHLD ignored, and Linux then discards how a child ended.
void keep_endings_of_children() {
  struct sigaction action{};
  sigaction(SIGCHLD, nullptr, &action);
  if (action.sa_handler == SIG_IGN) std::signal(SIGCHLD, SIG_DFL);
}

pid_t spawn(const std::vector<std::string>& command, const std::array<int, 3>& standard_streams) {
  keep_endings_of_children();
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
  pid_t id = -1;
  const int error =
      posix_spawnp(&id, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw UserError("cannot start {}: {}", command[0], std::strerror(error));
  return id;
}

/// Waits until the process ends, the time is over or the user interrupts, and then kills whatever
/// is left of its group.
std::optional<Ending> await_and_kill(pid_t id, double seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  // WNOWAIT keeps the process id from being reused until the rest of its group has been killed.
  siginfo_t ending{};
  while (waitid(P_PID, id, &ending, WEXITED | WNOHANG | WNOWAIT) == 0 && ending.si_pid == 0 &&
         std::chrono::steady_clock::now() < deadline && interrupting_signal() == 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  kill(-id, SIGKILL);
  waitpid(id, nullptr, 0);

  if (ending.si_pid == 0) return std::nullopt;
  return ending.si_code == CLD_EXITED ? Ending{.status = ending.si_status}
                                      : Ending{.signal = ending.si_status};
}

}  // namespace

std::string to_string(const Ending& ending) {
  if (ending.signal == 0) return fmt::format("exited with status {}", ending.status);
  return fmt::format("was ended by signal {} ({})", ending.signal, strsignal(ending.signal));
}

ChildProcess::ChildProcess(const std::vector<std::string>& command, std::string_view first_input) {
  Descriptor input;
  Descriptor output;
  open_pipe(input, to_child_);
  open_pipe(from_child_, output);
  open_memory_file(errors_);
  write_whole(to_child_, first_input);
  id_ = spawn(command, {input.get(), output.get(), errors_.get()});
}

ChildProcess::~ChildProcess() { stop(0.2); }

std::optional<Ending> ChildProcess::stop(double grace_seconds) {
  if (id_ < 0) return std::nullopt;
  to_child_.reset(-1);
  return await_and_kill(std::exchange(id_, -1), grace_seconds);
}

std::string ChildProcess::error_output() const { return read_end_of(errors_); }

ProgramResult run_program(const std::vector<std::string>& command, std::string_view input,
                          double timeout_seconds) {
  const InterruptionScope interruptions;
  std::array<Descriptor, 3> streams;
  for (Descriptor& stream : streams) open_memory_file(stream);
  write_whole(streams[0], input);
  lseek(streams[0].get(), 0, SEEK_SET);
  const std::optional<Ending> ending = await_and_kill(
      spawn(command, {streams[0].get(), streams[1].get(), streams[2].get()}), timeout_seconds);
  throw_if_interrupted();
  return {ending, read_end_of(streams[1]), read_end_of(streams[2])};
}

std::string last_words(std::string_view text) {
  constexpr size_t kMostBytes = 500;
  constexpr std::string_view kBlanks = " \t\r\n";
  text = text.substr(0, text.find_last_not_of(kBlanks) + 1);
  if (text.size() > kMostBytes) {
    text.remove_prefix(text.size() - kMostBytes);
    text.remove_prefix(text.find('\n') + 1);
  }
  std::string words(text.substr(std::min(text.find_first_not_of(kBlanks), text.size())));
  std::erase(words, '\r');
  return words;
}

std::string last_line(std::string_view text) {
  const std::string words = last_words(text);
  return words.substr(words.rfind('\n') + 1);
}

}  // namespace onnxc
