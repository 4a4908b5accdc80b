#include "support/interruption.h"

#include <array>
#include <atomic>
#include <csignal>
#include <mutex>

namespace onnxc {
namespace {

constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP};

std::atomic<int> received_signal = 0;
std::mutex scopes_mutex;
std::array<struct sigaction, kSignals.size()> earlier_actions;
int open_scopes = 0;

}  // namespace

InterruptionScope::InterruptionScope() {
  const std::scoped_lock lock(scopes_mutex);
  if (open_scopes++ > 0) return;
  struct sigaction action{};
  action.sa_handler = [](int signal) { received_signal = signal; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &earlier_actions[i]);
    const bool is_under_nohup = kSignals[i] == SIGHUP && earlier_actions[i].sa_handler == SIG_IGN;
    if (!is_under_nohup) sigaction(kSignals[i], &action, nullptr);
  }
}

InterruptionScope::~InterruptionScope() {
  const std::scoped_lock lock(scopes_mutex);
  if (--open_scopes > 0) return;
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &earlier_actions[i], nullptr);
}

int interrupting_signal() { return received_signal; }

void throw_if_interrupted() {
  if (const int signal = received_signal; signal != 0) throw Interrupted(signal);
}

void forget_interruption() { received_signal = 0; }

}  // namespace onnxc
