#pragma once

#include <array>
#include <string>
#include <string_view>

#include "support/error.h"

namespace onnxc {

enum class FailureCause {
  WrongOutput,
  Crash,
  TimeOut,
  Refusal,
  BuildError,
  /// The connection broke, something else ended the runner, or the driver failed. The config that
  /// was being tried may well be correct.
  DeviceLost,
};

/// Messages and the tuning log spell the causes this way. The enumerator is the index.
inline constexpr std::array<std::string_view, 6> kFailureCauseNames{
    "wrong output", "crash", "time-out", "refusal", "build error", "device lost"};

inline std::string_view to_string(FailureCause cause) {
  return kFailureCauseNames.at(static_cast<size_t>(cause));
}

/// A DeviceFailure is a request that failed. It costs the tuner one trial, and ends any other
/// command.
class DeviceFailure : public UserError {
 public:
  DeviceFailure(FailureCause cause, const std::string& message, bool blames_device = false)
      : UserError("{}", message), cause_(cause), blames_device_(blames_device) {}
  FailureCause cause() const { return cause_; }
  /// Tells whether the runner attributes the failure to the driver or the system, and not to the
  /// code.
  bool blames_device() const { return blames_device_; }

 private:
  FailureCause cause_;
  bool blames_device_;
};

}  // namespace onnxc
