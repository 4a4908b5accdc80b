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

/// A Device talks to an onnxc-runner in another process, and starts it again whenever a request has
/// killed it. All functions throw DeviceFailure, or Interrupted.
class Device {
 public:
  explicit Device(DeviceAddress address) : address_(std::move(address)) {}

  const DeviceAddress& address() const { return address_; }
  const runtime::DeviceDescription& description();
  /// Describes the device's NVIDIA GPU. If there is none, it throws a Refusal that says why.
  const runtime::CudaDescription& cuda();
  /// Describes the chosen OpenCL device. If there is none, it throws a Refusal that says why.
  const runtime::OpenClDescription& opencl() { return describe_opencl().device; }
  /// Returns the names of all OpenCL devices, in the order in which --gpu numbers them.
  const std::vector<std::string>& opencl_names() { return describe_opencl().device_names; }

  /// A processor is the CPU or GPU that runs a back end's code, under the name that it gives
  /// itself.
  struct Processor {
    std::string name;
    bool is_simulated = false;

    bool operator==(const Processor&) const = default;
  };
  Processor processor(Backend backend);

  /// Counts how often the runner has been restarted. Handles from before a restart are invalid.
  int generation() const { return generation_; }

  template <typename Request>
  typename Request::Answer call(const Request& request, double timeout_seconds) {
    start_if_stopped();
    return exchange(request, timeout_seconds);
  }

  /// Sends the bytes to the runner as a blob, unless the runner has them already.
  runtime::BlobId store(runtime::ByteView bytes);
  /// Frees a stored blob. If a loaded artifact uses the blob, it is freed with that artifact.
  void drop(runtime::BlobId blob);
  /// Drops the least recently used blobs, until the rest take a modest part of the device's memory.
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
  /// This is the path on the board at which onnxc has installed the runner.
  std::optional<std::string> installed_runner_;
  std::unique_ptr<ChildProcess> runner_;
  std::optional<runtime::Channel> channel_;
  /// The runner's stderr had this size when the runner first answered. Login banners and a shell's
  /// complaints lie before that, and explain no later failure.
  std::optional<size_t> errors_at_greeting_;
  std::optional<runtime::DeviceDescription> description_;
  std::optional<runtime::CudaDescription> cuda_;
  std::optional<runtime::DescribeOpenClReply> opencl_;
  std::map<runtime::BlobId, StoredBlob> blobs_;
  uint64_t blob_uses_ = 0;
  int generation_ = 0;
};

/// Returns the seconds that a slow link needs to move `bytes`, or a slow board to load them.
double transfer_timeout(size_t bytes);

/// Returns the seconds that a slow board's driver needs to compile one task's kernels. An OpenCL
/// driver may do that at the load, or at the first launch as PoCL does.
double compile_timeout(Backend backend);

}  // namespace onnxc
