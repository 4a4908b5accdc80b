#pragma once

#include <stdexcept>
#include <string>

namespace onnxc::runtime {

/// Each kind is one status of the C API.
enum class ErrorKind {
  InvalidArgument,  ///< The call was wrong.
  Io,               ///< A file or a connection could not be used.
  InvalidArtifact,  ///< The artifact is damaged, or is no artifact.
  Unsupported,      ///< The artifact is sound, but needs another device or a newer runtime.
  OutOfMemory,
  Device,        ///< The device or the operating system refused.
  DeviceLost,    ///< A fault has made the device unusable until the process restarts.
  InvalidInput,  ///< A run's sizes contradict, or its data led to an index out of range.
};

/// The runtime throws every failure as an Error. The message gives the cause and, where there is
/// one, the remedy.
class Error : public std::runtime_error {
 public:
  /// Messages hold names from artifacts and drivers, and end up on terminals. So control characters
  /// in `message` are escaped.
  Error(ErrorKind kind, const std::string& message);

  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

/// Throws "`action`: <the text of errno>".
[[noreturn]] void throw_errno(ErrorKind kind, const std::string& action);

}  // namespace onnxc::runtime
