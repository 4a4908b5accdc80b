#include "devices/device.h"

#include <algorithm>
#include <csignal>

#include "devices/ssh/board.h"
#include "devices/ssh/remote_shell.h"
#include "support/quote.h"
#include "support/shell_words.h"

namespace onnxc {
namespace {

constexpr double kSecondsToStart = 10;
/// We wait longer for a login than ssh does, so that ssh gets to say why it failed.
constexpr double kSecondsToLogIn = 60;
/// The timeout is long, because a GPU driver that has to wake its GPU takes some seconds.
constexpr double kSecondsToDescribeGpu = 60;

// A POSIX shell exits with these statuses when it cannot run a program, or a signal ends one.
constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;
constexpr int kFirstSignalStatus = 128;

/// The runner started but speaks another protocol version, so advice on starting it does not apply.
struct OtherProtocol : DeviceFailure {
  using DeviceFailure::DeviceFailure;
};

/// Tells whether a signal comes from outside: from a person, a shutdown or the out-of-memory
/// killer.
bool is_sent_by_others(int signal) {
  return signal == SIGKILL || signal == SIGTERM || signal == SIGHUP || signal == SIGINT;
}

std::string after_writing(const std::string& words) {
  return words.empty() ? "" : ", after writing " + quote(words);
}

}  // namespace

double transfer_timeout(size_t bytes) {
  constexpr double kBytesPerSecond = 2.5e5;
  return 10 + static_cast<double>(bytes) / kBytesPerSecond;
}

double compile_timeout(Backend backend) { return traits_of(backend).compile_timeout_seconds; }

const runtime::DeviceDescription& Device::description() {
  if (!description_) start_if_stopped();
  return *description_;
}

const runtime::CudaDescription& Device::cuda() {
  if (!cuda_) cuda_ = call(runtime::DescribeCudaRequest{}, kSecondsToDescribeGpu).device;
  return *cuda_;
}

const runtime::DescribeOpenClReply& Device::describe_opencl() {
  if (!opencl_) opencl_ = call(runtime::DescribeOpenClRequest{}, kSecondsToDescribeGpu);
  return *opencl_;
}

Device::Processor Device::processor(Backend backend) {
  const bool is_emulated = description().emulated;
  switch (backend) {
    case Backend::Cpu: return {description().cpu_name, is_emulated};
    case Backend::Cuda: return {cuda().name, cuda().simulated || is_emulated};
    case Backend::OpenCl: return {opencl().name, opencl().simulated || is_emulated};
  }
  throw InternalError("unknown back end");
}

runtime::BlobId Device::store(runtime::ByteView bytes) {
  const runtime::BlobId blob = runtime::checksum(bytes);
  if (!blobs_.contains(blob))
    call(runtime::StoreBlobRequest{bytes}, transfer_timeout(bytes.size()));
  blobs_[blob] = {bytes.size(), ++blob_uses_};
  return blob;
}

void Device::drop(runtime::BlobId blob) {
  if (blobs_.erase(blob) != 0) call(runtime::DropBlobRequest{blob}, transfer_timeout(0));
}

void Device::trim_blobs() {
  constexpr uint64_t kLeastBudget = 32 << 20;
  constexpr uint64_t kMostBudget = 512 << 20;
  const uint64_t budget =
      std::clamp(description().free_memory_bytes / 4, kLeastBudget, kMostBudget);
  uint64_t total = 0;
  for (const auto& [id, blob] : blobs_) total += blob.bytes;
  // The newest blobs are one trial's inputs and weights. They stay whatever their size, because the
  // next trial needs them too.
  constexpr size_t kAlwaysKept = 4;
  while (total > budget && blobs_.size() > kAlwaysKept) {
    const auto [id, oldest] = *std::ranges::min_element(
        blobs_, {}, [](const auto& entry) { return entry.second.last_use; });
    drop(id);
    total -= oldest.bytes;
  }
}

std::unique_ptr<ChildProcess> Device::start_runner() {
  std::vector<std::string> words;
  if (address_.gpu) words = {"--gpu", std::to_string(*address_.gpu)};
  if (!address_.command.empty()) {
    const std::string flags = words.empty() ? "" : " " + to_shell_line(words);
    return std::make_unique<ChildProcess>(
        std::vector<std::string>{"/bin/sh", "-c", address_.command + flags});
  }
  if (!address_.ssh) {
    words.insert(words.begin(), address_.local_runner);
    return std::make_unique<ChildProcess>(words);
  }
  if (!installed_runner_)
    installed_runner_ = address_.board_runner.empty()
                            ? install_runner(*address_.ssh, address_.local_runner.parent_path())
                            : address_.board_runner;
  words.insert(words.begin(), *installed_runner_);
  // The script does not `exec` the runner, because only a shell that outlives it can tell a signal
  // that ends the runner from a failure of ssh.
  return start_remote_script(*address_.ssh, to_shell_line(words) + "\nexit $?");
}

void Device::start_if_stopped() {
  if (runner_) return;
  try {
    runner_ = start_runner();
    channel_.emplace(runner_->from_child(), runner_->to_child(),
                     [] { return interrupting_signal() != 0; });
    description_ =
        exchange(runtime::HelloRequest{}, address_.ssh ? kSecondsToLogIn : kSecondsToStart).device;
    errors_at_greeting_ = runner_->error_output().size();
  } catch (const UserError& error) {
    runner_.reset();
    installed_runner_.reset();  // A reboot may have emptied the runner's folder.
    std::string remedy;
    if (address_.is_local()) remedy = "; onnxc-runner belongs in the same folder as onnxc";
    if (!address_.command.empty())
      remedy = "; its command must start onnxc-runner without asking anything";
    if (dynamic_cast<const OtherProtocol*>(&error) != nullptr) remedy.clear();
    throw DeviceFailure(
        FailureCause::DeviceLost,
        fmt::format("cannot use the device {}: {}{}", quote(address_.name), error.what(), remedy));
  }
}

void Device::forget_runner() {
  runner_.reset();
  errors_at_greeting_.reset();
  blobs_.clear();
  ++generation_;
}

void Device::fail(const runtime::ChannelError& error, double timeout_seconds) {
  const runtime::ChannelFault fault = error.fault();
  const bool is_closed = fault == runtime::ChannelFault::Closed;
  const std::optional<Ending> ending = runner_->stop(is_closed ? 5 : 0);
  std::string words = last_words(runner_->error_output().erase(0, errors_at_greeting_.value_or(0)));
  if (words.empty() && !errors_at_greeting_) words = last_words(channel_->noise());

  DeviceFailure failure(is_closed ? FailureCause::DeviceLost : FailureCause::Crash,
                        error.what() + after_writing(words));
  if (is_closed && ending) failure = explain_ending(*ending, words);
  if (fault == runtime::ChannelFault::TimedOut)
    failure = {FailureCause::TimeOut, fmt::format("the runner gave no answer in {:.0f} s{}",
                                                  timeout_seconds, after_writing(words))};
  forget_runner();
  throw_if_interrupted();
  if (fault == runtime::ChannelFault::VersionMismatch)
    throw OtherProtocol(failure.cause(), failure.what());
  throw DeviceFailure(failure);
}

DeviceFailure Device::explain_ending(Ending ending, const std::string& words) const {
  const bool has_ssh_failed = ending.status == kSshFailedStatus;
  if (address_.ssh && (has_ssh_failed || ending.signal != 0))
    return {FailureCause::DeviceLost,
            errors_at_greeting_
                ? "the connection was lost" + (words.empty() ? "" : ": " + quote(words))
                : explain_ssh_failure(*address_.ssh, runner_->error_output())};
  if (!address_.is_local() && ending.status > kFirstSignalStatus &&
      ending.status < kFirstSignalStatus + NSIG)
    ending = {.signal = ending.status - kFirstSignalStatus};

  std::string message = fmt::format("the runner {}{}", to_string(ending), after_writing(words));
  if (address_.ssh && (ending.status == kCannotExecute || ending.status == kNotFound))
    message +=
        "; it was removed from the board, or lacks glibc 2.17 or newer, as on Android and on musl "
        "systems such as Alpine";
  // An `exec:` command may itself be ssh, so ssh's status of failure counts for it too.
  const bool is_lost = has_ssh_failed || is_sent_by_others(ending.signal);
  return {is_lost ? FailureCause::DeviceLost : FailureCause::Crash, message};
}

}  // namespace onnxc
