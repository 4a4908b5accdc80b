#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "devices/device_address.h"
#include "devices/failure.h"
#include "ir/target.h"
#include "runtime/protocol/messages.h"
#include "support/child_process.h"
#include "support/interruption.h"

namespace onnxc {

/// A runner in another process, which is started again whenever a request has killed it. All
/// functions throw DeviceFailure, or Interrupted.
class Device {
 public:
  explicit Device(DeviceAddress address) : address_(std::move(address)) {}

  const DeviceAddress& address() const { return address_; }
  const runtime::DeviceDescription& description();
  /// Its NVIDIA GPU. If there is none, the failure's cause is Refusal, and it says why.
  const runtime::CudaDescription& cuda();
  /// Likewise, its OpenCL device.
  const runtime::OpenClDescription& opencl() { return describe_opencl().device; }
  /// Of all its OpenCL devices, as --gpu numbers them.
  const std::vector<std::string>& opencl_names() { return describe_opencl().device_names; }

  /// What runs a back end's code, by its own name, and whether it is only simulated.
  struct Processor {
    std::string name;
    bool is_simulated = false;

    bool operator==(const Processor&) const = default;
  };
  Processor processor(Backend backend);

  /// Counts the runner's lives. Handles from an earlier one are void.
  int generation() const { return generation_; }

  template <typename Request>
  typename Request::Answer call(const Request& request, double timeout_seconds) {
    start_if_stopped();
    return exchange(request, timeout_seconds);
  }

  /// Sends the bytes unless the runner has them already.
  runtime::BlobId store(runtime::ByteView bytes);
  /// Frees a stored blob, unless a loaded artifact is using it; then it goes with that.
  void drop(runtime::BlobId blob);
  /// Drops the blobs that were longest unused, until the rest take a modest part of its memory.
  void trim_blobs();

 private:
  struct StoredBlob {
    size_t bytes = 0;
    uint64_t last_use = 0;
  };

  template <typename Request>
  typename Request::Answer exchange(const Request& request, double timeout_seconds) {
    try {
      return runtime::call(*channel_, request, runtime::deadline_after(timeout_seconds));
    } catch (const runtime::RequestError& error) {
      if (error.fatal()) forget_runner();
      throw DeviceFailure(error.fatal() ? FailureCause::Crash : FailureCause::Refusal, error.what(),
                          error.blames_device());
    } catch (const runtime::ChannelError& error) {
      fail(error, timeout_seconds);
    }
  }

  const runtime::DescribeOpenClReply& describe_opencl();
  std::unique_ptr<ChildProcess> start_runner();
  void start_if_stopped();
  void forget_runner();
  [[noreturn]] void fail(const runtime::ChannelError& error, double timeout_seconds);
  DeviceFailure explain_ending(Ending ending, const std::string& words) const;

  DeviceAddress address_;
  /// Ctrl-C must not end this process before it has stopped the runner.
  InterruptionScope interruptions_;
  /// Where onnxc has put the runner on a board.
  std::optional<std::string> installed_runner_;
  std::unique_ptr<ChildProcess> runner_;
  std::optional<runtime::Channel> channel_;
  /// The size of the error output when this life of the runner first answered. Banners and a
  /// shell's complaints lie before that, and explain no later failure.
  std::optional<size_t> errors_at_greeting_;
  std::optional<runtime::DeviceDescription> description_;
  std::optional<runtime::CudaDescription> cuda_;
  std::optional<runtime::DescribeOpenClReply> opencl_;
  std::map<runtime::BlobId, StoredBlob> blobs_;
  uint64_t blob_uses_ = 0;
  int generation_ = 0;
};

/// Time enough to move `bytes` over a slow link, or to load them on a slow board.
double transfer_timeout(size_t bytes);

/// Time enough for a slow board's driver to compile one task's kernels. OpenCL's may do that at the
/// load, or at the first launch as PoCL does.
double compile_timeout(Backend backend);

}  // namespace onnxc
