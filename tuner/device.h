#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ir/error.h"
#include "runtime/protocol/messages.h"
#include "tuner/child_process.h"
#include "tuner/interruption.h"

namespace onnxc {

/// How to reach a device: the command that starts its runner.
struct DeviceAddress {
  std::string name;  ///< As the user wrote it.
  std::vector<std::string> command;

  bool is_local() const { return name == "local"; }
};

/// Reads `local` or `exec:COMMAND`. Throws UserError.
DeviceAddress parse_device_address(const std::string& text,
                                   const std::filesystem::path& local_runner);

enum class FailureCause { WrongOutput, Crash, TimeOut, Refusal, BuildError };

/// "wrong output", "crash" and so on.
std::string_view to_string(FailureCause cause);

/// A request that failed. It costs a tuner one trial, and ends any other command.
class DeviceFailure : public UserError {
 public:
  DeviceFailure(FailureCause cause, const std::string& message)
      : UserError("{}", message), cause_(cause) {}
  FailureCause cause() const { return cause_; }

 private:
  FailureCause cause_;
};

/// A runner in another process, which is started again whenever a request has killed it. All
/// functions throw DeviceFailure, or Interrupted.
class Device {
 public:
  explicit Device(DeviceAddress address) : address_(std::move(address)) {}

  const DeviceAddress& address() const { return address_; }
  const runtime::DeviceDescription& description();
  /// Its NVIDIA GPU. If there is none, the failure's cause is Refusal, and it says why.
  const runtime::CudaDescription& gpu();

  /// The processor that runs the target's code, by its own name, and whether it is only simulated.
  struct Processor {
    std::string name;
    bool is_simulated = false;
  };
  Processor processor(bool is_gpu);

  /// Counts the runner's lives. Handles from an earlier one are void.
  int generation() const { return generation_; }

  template <typename Request>
  typename Request::Answer call(const Request& request, double timeout_seconds) {
    start_if_stopped();
    return exchange(request, timeout_seconds);
  }

  /// Sends the bytes unless the runner has them already.
  runtime::BlobId store(runtime::ByteView bytes);
  void drop(runtime::BlobId blob);

 private:
  template <typename Request>
  typename Request::Answer exchange(const Request& request, double timeout_seconds) {
    try {
      return runtime::call(*channel_, request, runtime::deadline_after(timeout_seconds));
    } catch (const runtime::RequestError& error) {
      if (error.fatal()) forget_runner();
      throw DeviceFailure(error.fatal() ? FailureCause::Crash : FailureCause::Refusal,
                          error.what());
    } catch (const runtime::ChannelError& error) {
      fail(error, timeout_seconds);
    }
  }

  void start_if_stopped();
  void forget_runner();
  [[noreturn]] void fail(const runtime::ChannelError& error, double timeout_seconds);

  DeviceAddress address_;
  /// Ctrl-C must not end this process before it has stopped the runner.
  InterruptionScope interruptions_;
  std::unique_ptr<ChildProcess> runner_;
  std::optional<runtime::Channel> channel_;
  std::optional<runtime::DeviceDescription> description_;
  std::optional<runtime::CudaDescription> gpu_;
  std::set<runtime::BlobId> blobs_;
  int generation_ = 0;
};

/// Time enough to move `bytes` over a slow link, or to load them on a slow board.
double transfer_timeout(size_t bytes);

}  // namespace onnxc
