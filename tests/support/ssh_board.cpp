#include "tests/support/ssh_board.h"

#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "support/error.h"
#include "support/shell_words.h"

namespace onnxc::test {
namespace {

constexpr const char* kSshd = BUILD_FOLDER "/sshd/usr/sbin/sshd";

/// Run by root, sshd would want a user and a folder of the system's. So there it runs in a user
/// namespace, under this id.
constexpr uid_t kIdInsteadOfRoot = 1000;

std::string free_port() {
  const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  check(bind(probe.get(), generic, size) == 0 && getsockname(probe.get(), generic, &size) == 0,
        "loopback has a free port");
  return std::to_string(ntohs(address.sin_port));
}

struct Session {
  pid_t connection = 0;
  pid_t shell = 0;
};

Session latest_session(const std::string& file) {
  std::ifstream lines(file);
  Session latest;
  for (Session session; lines >> session.connection >> session.shell;) latest = session;
  check(latest.connection > 1 && latest.shell > 1, "the board has had a session");
  return latest;
}

}  // namespace

std::optional<std::string> SshBoard::find_missing_tool() {
  const Outcome outcome =
      Workspace().shell(fmt::format("command -v ssh && command -v busybox && command -v tcsh && "
                                    "LD_PRELOAD=libnss_wrapper.so ldd {} | (! grep 'not found')",
                                    to_shell_word(kSshd)));
  if (outcome.status == 0 && outcome.errors.empty()) return std::nullopt;
  return "needs ssh, busybox, tcsh, nss_wrapper, and the sshd that `./dev test` unpacks";
}

std::optional<std::string> SshBoard::find_missing_privilege(bool for_emulation) {
  // Before Linux 6.7 a user namespace cannot have a binfmt_misc of its own.
  const char* type = for_emulation ? "binfmt_misc" : "tmpfs";
  const Outcome outcome = Workspace().shell(
      fmt::format("unshare --user --map-root-user --mount mount -t {} none .", type));
  if (outcome.status == 0) return std::nullopt;
  return fmt::format("lacks the privilege to mount {} in a user namespace: {}", type,
                     outcome.errors);
}

SshBoard::SshBoard() {
  const uid_t user = getuid() == 0 ? kIdInsteadOfRoot : getuid();
  files.write("passwd",
              fmt::format("board:x:{}:{}::{}:{}\n", user, getgid(), path("home"), path("login")));
  files.write("group", fmt::format("board:x:{}:\n", getgid()));
  files.write("settings", "");
  files.write(
      "sshd_config",
      fmt::format("ListenAddress 127.0.0.1\nHostKey {}\nAuthorizedKeysFile {}\nPidFile none\n"
                  "StrictModes no\nUsePAM no\nPasswordAuthentication no\n"
                  "KbdInteractiveAuthentication no\nDisableForwarding yes\n",
                  path("host_key"), path("key.pub")));
  const Outcome made = files.shell(
      "mkdir home tmp shared tools binfmt client && ssh-keygen -q -t ed25519 -N '' -f key && "
      "ssh-keygen -q -t ed25519 -N '' -f host_key && ln -s /bin/sh tools/sh && "
      "for tool in cat chmod find id mkdir mv od rm rmdir stat sync uname wc; do "
      "ln -s \"$(command -v busybox)\" tools/$tool; done && ln -s \"$(command -v cksum)\" tools && "
      "cp " +
      to_shell_word(SOURCE_FOLDER "/tests/support/board_shell.sh") + " login");
  check(made.status == 0, made.errors);
  write_script("client/ssh", fmt::format("exec /usr/bin/ssh -F {} \"$@\"", path("config")));

  // Another test may take the port before sshd does.
  for (int attempt = 0; !start_server(); ++attempt)
    check(attempt < 5, "sshd starts: " + server_->error_output());
  files.write("known_hosts", fmt::format("[127.0.0.1]:{} {}", port_, files.read("host_key.pub")));
  files.write(
      "config",
      fmt::format("IdentityFile {}\nIdentitiesOnly yes\nIdentityAgent none\n"
                  "UserKnownHostsFile {}\nGlobalKnownHostsFile /dev/null\n"
                  "KexAlgorithms curve25519-sha256\n"
                  "Host nickname\nHostName 127.0.0.1\nUser board\nPort {}\nRequestTTY force\n",
                  path("key"), path("known_hosts"), port_));
}

bool SshBoard::start_server() {
  port_ = free_port();
  files.write("sshd.log", "");
  // The server dies with the test, however that ends.
  std::vector<std::string> command{"setpriv", "--pdeathsig", "KILL"};
  if (getuid() == 0)
    command.insert(command.begin(), {"unshare", fmt::format("--map-user={}", kIdInsteadOfRoot),
                                     fmt::format("--map-group={}", getgid())});
  command.insert(command.end(),
                 {"env", "LD_PRELOAD=libnss_wrapper.so", "NSS_WRAPPER_PASSWD=" + path("passwd"),
                  "NSS_WRAPPER_GROUP=" + path("group"), kSshd, "-D", "-f", path("sshd_config"),
                  "-p", port_, "-E", path("sshd.log")});
  server_.emplace(command);
  while (files.read("sshd.log").empty() && server_->error_output().empty())
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  return files.read("sshd.log").starts_with("Server listening");
}

void SshBoard::cut_connection() const {
  kill(latest_session(path("sessions")).connection, SIGKILL);
}

pid_t SshBoard::runner_id() const {
  pid_t id = latest_session(path("sessions")).shell;
  for (pid_t child = 0; std::ifstream(fmt::format("/proc/{0}/task/{0}/children", id)) >> child;)
    id = child;
  return id;
}

void SshBoard::emulate(const std::string& architecture, const std::string& cpu,
                       const std::string& machine) {
  const bool is_64_bit = architecture == "aarch64";
  const std::string system = is_64_bit ? "/usr/aarch64-linux-gnu" : "/usr/arm-linux-gnueabihf";
  set(fmt::format(
      R"(qemu={} elf_start='\x7fELF\x0{}\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\x{}\x00')",
      is_64_bit ? "qemu-aarch64" : "qemu-arm", is_64_bit ? 2 : 1, is_64_bit ? "b7" : "28"));
  set(fmt::format("export QEMU_CPU={} QEMU_LD_PREFIX={}", cpu, system));
  // The tools stay this machine's, so these two answer as the board's would.
  replace_tool("uname", fmt::format(R"([ "$1" = -m ] && echo {} || echo Linux)", machine));
  replace_tool("od",
               fmt::format(R"(exec /usr/bin/od "$1" "$2" "$3" "$4" {}/lib/libc.so.6)", system));
}

void SshBoard::set(const std::string& line) const {
  files.write("settings", files.read("settings") + line + "\n");
}

std::string SshBoard::client_setup() const {
  return fmt::format("PATH={}:$PATH\n", path("client"));
}

void SshBoard::write_script(const std::string& name, const std::string& text) const {
  std::filesystem::remove(path(name));  // It may be a link to a real tool.
  files.write(name, "#!/bin/sh\n" + text + "\n");
  std::filesystem::permissions(path(name), std::filesystem::perms::owner_all);
}

}  // namespace onnxc::test
