#include "tuner/device.h"

#include "ir/printer.h"
#include "tuner/interruption.h"

namespace onnxc {
namespace {

constexpr double kSecondsToStart = 10;

std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return "";
  return text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

}  // namespace

DeviceAddress parse_device_address(const std::string& text,
                                   const std::filesystem::path& local_runner) {
  constexpr std::string_view kExec = "exec:";
  if (text == "local") return {text, {local_runner.string()}};
  if (text.starts_with(kExec) && !trimmed(text.substr(kExec.size())).empty())
    return {text, {"/bin/sh", "-c", text.substr(kExec.size())}};
  throw UserError(
      "cannot use the device {}: a device is `local`, or `exec:COMMAND` where COMMAND starts "
      "onnxc-runner, such as \"exec:ssh pi@board ./onnxc-runner\"",
      quote(text));
}

std::string_view to_string(FailureCause cause) {
  switch (cause) {
    case FailureCause::WrongOutput: return "wrong output";
    case FailureCause::Crash: return "crash";
    case FailureCause::TimeOut: return "time-out";
    case FailureCause::Refusal: return "refused by the device";
    case FailureCause::BuildError: return "build error";
  }
  throw InternalError("unknown cause");
}

double transfer_timeout(size_t bytes) {
  constexpr double kBytesPerSecond = 1e6;
  return 10 + static_cast<double>(bytes) / kBytesPerSecond;
}

const runtime::DeviceDescription& Device::description() {
  if (!description_) start_if_stopped();
  return *description_;
}

const runtime::CudaDescription& Device::gpu() {
  // A driver that has to wake its GPU takes some seconds.
  if (!gpu_) gpu_ = call(runtime::DescribeCudaRequest{}, 3 * kSecondsToStart).device;
  return *gpu_;
}

Device::Processor Device::processor(bool is_gpu) {
  if (!is_gpu) return {description().cpu_name, description().emulated};
  return {gpu().name, gpu().simulated || description().emulated};
}

runtime::BlobId Device::store(runtime::ByteView bytes) {
  const runtime::BlobId blob = runtime::checksum(bytes);
  if (!blobs_.contains(blob))
    blobs_.insert(call(runtime::StoreBlobRequest{bytes}, transfer_timeout(bytes.size())).blob);
  return blob;
}

void Device::drop(runtime::BlobId blob) {
  if (blobs_.erase(blob) > 0) call(runtime::DropBlobRequest{blob}, transfer_timeout(0));
}

void Device::start_if_stopped() {
  if (runner_) return;
  try {
    runner_ = std::make_unique<ChildProcess>(address_.command);
    channel_.emplace(runner_->from_child(), runner_->to_child(),
                     [] { return interrupting_signal() != 0; });
    description_ = exchange(runtime::HelloRequest{}, kSecondsToStart).device;
  } catch (const UserError& error) {
    const char* remedy = address_.is_local() ? "onnxc-runner belongs in the same folder as onnxc"
                                             : "its command must start onnxc-runner without asking "
                                               "anything; for ssh, run ssh-copy-id first";
    throw DeviceFailure(FailureCause::Crash,
                        fmt::format("the device {} does not answer: {}; {}", quote(address_.name),
                                    error.what(), remedy));
  }
}

void Device::forget_runner() {
  runner_.reset();
  blobs_.clear();
  ++generation_;
}

void Device::fail(const runtime::ChannelError& error, double timeout_seconds) {
  const runtime::ChannelFault fault = error.fault();
  const std::string ending = runner_->stop(fault == runtime::ChannelFault::Closed ? 1 : 0);
  std::string output(trimmed(runner_->error_output(600)));
  if (output.empty() && !description_) output = trimmed(channel_->noise()).substr(0, 300);
  forget_runner();
  throw_if_interrupted();

  const std::string said = output.empty() ? "" : ", after writing " + quote(output);
  if (fault == runtime::ChannelFault::TimedOut)
    throw DeviceFailure(
        FailureCause::TimeOut,
        fmt::format("the runner gave no answer in {:.0f} s{}", timeout_seconds, said));
  const bool has_ended = fault == runtime::ChannelFault::Closed && !ending.empty();
  throw DeviceFailure(FailureCause::Crash,
                      (has_ended ? "the runner " + ending : error.what()) + said);
}

}  // namespace onnxc
