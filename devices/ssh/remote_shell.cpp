#include "devices/ssh/remote_shell.h"

#include <vector>

#include "support/error.h"
#include "support/quote.h"
#include "support/shell_words.h"

namespace onnxc {
namespace {

/// ssh always runs this command, which reads a script from the first line of its input. The command
/// has no backslash, `!` or line break, so every shell reads it alike. `read` takes one byte at a
/// time, which leaves the rest of the input to the script.
constexpr const char* kBootstrap = R"sh(sh -c 'read -r s && eval "$(printf %b "$s")"')sh";

/// Encodes a script as the one line that kBootstrap reads. A start-up file may replace the login
/// shell by one that takes our input for commands. To such a shell the whole line is a comment,
/// while for the bootstrap the comment ends at once.
std::string to_bootstrap_line(const std::string& script) {
  std::string line = R"(#\n)";
  for (const char character : script) {
    if (character == '\\' || character == '\n') line += '\\';
    line += character == '\n' ? 'n' : character;
  }
  return line + '\n';
}

/// Returns the ssh command line. Its options leave the checking of host keys as the user has it,
/// and in batch mode an unknown key is refused rather than asked about. At a lower log level, ssh
/// may fail without a message. ssh may use a shared connection that is open, but must not become
/// the master of one: we kill ssh and its proxy, and a master does not exit while others' sessions
/// last.
std::vector<std::string> ssh_command(const SshAddress& address) {
  std::vector<std::string> words{"ssh", "-T", "-x", "-e", "none"};
  for (const char* option :
       {"BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=15", "LogLevel=INFO",
        "ClearAllForwardings=yes", "RemoteCommand=none", "ControlMaster=no"})
    words.insert(words.end(), {"-o", option});
  if (!address.user.empty()) words.insert(words.end(), {"-l", address.user});
  if (address.port) words.insert(words.end(), {"-p", std::to_string(*address.port)});
  words.insert(words.end(), {"--", address.host, kBootstrap});
  return words;
}

/// Calls `start`, which can fail only if ssh is not installed, and adds that remedy to the error.
template <typename Start>
auto needing_ssh(const Start& start) {
  try {
    return start();
  } catch (const UserError& error) {
    throw UserError("{}; install OpenSSH's client, which Debian calls openssh-client",
                    error.what());
  }
}

struct SshRemedy {
  std::vector<std::string_view> signs;
  /// In the remedy, {login} stands for ssh's arguments, and {known} for the host's name in
  /// known_hosts.
  std::string_view text;
};

/// The first remedy that matches wins, since a server's banner may hold the words of a later one.
const std::vector<SshRemedy>& ssh_remedies() {
  static const std::vector<SshRemedy> remedies{
      {{"IDENTIFICATION HAS CHANGED"},
       "its host key has changed. If you reinstalled the board, run `ssh-keygen -R {known}` and "
       "then `ssh {login}` once; if not, another machine may be posing as it"},
      {{"Host key verification failed"},
       "its host key is not known yet; run `ssh {login}` once, and check and accept the key"},
      {{"UNPROTECTED PRIVATE KEY"}, "others may read your private key; run `chmod 600` on it"},
      {{"Permission denied (", "Too many authentication failures"},
       "onnxc cannot type a password; run `ssh-copy-id {login}` once. A key with a passphrase "
       "needs `ssh-add`, and one with another name an IdentityFile in ~/.ssh/config"},
      {{"Could not resolve hostname"}, "check the host's name, or give its IP address"},
      {{"Connection refused"},
       "no ssh server listens there; check the port, and start the board's server"},
      {{"timed out", "No route to host", "Network is unreachable", "not responding"},
       "check that the board is on, and on this network"},
      {{"no matching"},
       "the board's server is older than your ssh accepts; allow one of the algorithms that it "
       "offers in ~/.ssh/config"},
      {{"ad configuration option", "Bad owner or permissions", "Can't open user config"},
       "mend your ssh configuration"},
      {{"kex_exchange_identification", "banner exchange"},
       "what answers there is no ssh server, or it turns this machine away; check the port, and "
       "try `ssh -v {login}`"},
      {{"closed by", "reset by", "Broken pipe"},
       "the connection was lost; check the board's power and network"},
      {{"Invalid argument"},
       "if the host is a link-local IPv6 address, add its interface, as in [fe80::1%eth0]"},
  };
  return remedies;
}

std::string_view find_ssh_remedy(std::string_view errors) {
  for (const SshRemedy& remedy : ssh_remedies())
    for (const std::string_view sign : remedy.signs)
      if (errors.find(sign) != std::string_view::npos) return remedy.text;
  return "see whether `ssh {login} true` works without asking anything";
}

/// Returns the name to give to `ssh-keygen -R`. Only ssh knows the name behind an alias, and it
/// prints that name when it refuses a changed key.
std::string name_in_known_hosts(const SshAddress& address, std::string_view errors) {
  const size_t end = errors.find(" has changed and you have requested strict checking");
  if (end != std::string_view::npos) {
    const std::string_view before = errors.substr(0, end);
    return std::string(before.substr(before.rfind(' ') + 1));
  }
  return address.port.value_or(22) == 22 ? address.host
                                         : fmt::format("[{}]:{}", address.host, *address.port);
}

}  // namespace

std::unique_ptr<ChildProcess> start_remote_script(const SshAddress& address,
                                                  const std::string& script) {
  return needing_ssh([&] {
    return std::make_unique<ChildProcess>(ssh_command(address), to_bootstrap_line(script));
  });
}

ProgramResult run_remote_script(const SshAddress& address, const std::string& script,
                                std::string_view input) {
  // ssh itself notices a dead link. Our timeout allows for a slow one, and for a slow SD card.
  constexpr double kSlowestBytesPerSecond = 5e4;
  const double timeout = 90 + static_cast<double>(input.size()) / kSlowestBytesPerSecond;
  ProgramResult result = needing_ssh([&] {
    return run_program(ssh_command(address), to_bootstrap_line(script).append(input), timeout);
  });
  if (!result.ending)
    throw UserError(
        "its shell gave no answer in {:.0f} s; see whether a start-up file such as ~/.bashrc waits "
        "for input",
        timeout);
  if (result.ending->status == kSshFailedStatus || result.ending->signal != 0)
    throw UserError("{}", explain_ssh_failure(address, result.errors));
  return result;
}

std::string explain_ssh_failure(const SshAddress& address, std::string_view errors) {
  const std::string login =
      fmt::format("{}{}{}", address.port ? fmt::format("-p {} ", *address.port) : "",
                  address.user.empty() ? "" : address.user + "@", address.host);
  const std::string known = name_in_known_hosts(address, errors);
  const std::string words = last_line(errors);
  return fmt::format("ssh failed{}: {}", words.empty() ? "" : " with " + quote(words),
                     fmt::format(fmt::runtime(find_ssh_remedy(errors)), fmt::arg("login", login),
                                 fmt::arg("known", to_shell_word(known))));
}

}  // namespace onnxc
