#pragma once

// A Channel carries checksummed frames over a pair of file descriptors. docs/runner.md gives the
// bytes.

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "runtime/support/bytes.h"
#include "runtime/support/error.h"

namespace onnxc::runtime {

/// Raise the version with any change to a message. Both sides must have the same one. The frame's
/// header never changes, so that they can always say which side to update.
inline constexpr uint32_t kProtocolVersion = 4;

/// Replies have kinds of their own, so that a peer that only echoes is not taken for a runner.
inline constexpr uint32_t kFirstRequestKind = 0;
inline constexpr uint32_t kFirstReplyKind = 0x100;

using Deadline = std::chrono::steady_clock::time_point;
inline constexpr Deadline kNoDeadline = Deadline::max();

/// Returns the time `seconds` from now, or `kNoDeadline` for a very long wait.
Deadline deadline_after(double seconds);

enum class ChannelFault {
  Closed,  ///< The peer is gone.
  TimedOut,
  Interrupted,  ///< The caller's predicate asked to stop.
  Corrupt,
  VersionMismatch,
};

/// After a ChannelError the channel may be in the middle of a frame, so it must be discarded.
class ChannelError : public Error {
 public:
  ChannelError(ChannelFault fault, const std::string& message)
      : Error(ErrorKind::Io, message), fault_(fault) {}

  ChannelFault fault() const { return fault_; }

 private:
  ChannelFault fault_;
};

struct Frame {
  uint32_t kind = 0;
  Bytes payload;
};

/// A Channel is one end of a connection. It does not own the descriptors, and never raises SIGPIPE.
class Channel {
 public:
  /// `interrupted` is asked after every signal, and at least ten times a second while waiting.
  Channel(int input, int output, std::function<bool()> interrupted = {});

  /// Sends a frame. This makes the output descriptor non-blocking if there is a deadline or a
  /// predicate to honour.
  void send(const Frame& frame, Deadline deadline);

  /// Receives a frame. Whatever precedes the first frame, such as a shell's banner, is skipped.
  Frame receive(Deadline deadline);

  /// Returns the last few thousand bytes before the first frame. If no frame came, they often say
  /// why.
  const std::string& noise() const { return noise_; }

 private:
  void wait_for(int descriptor, short events, Deadline deadline) const;
  void write_all(ByteView bytes, Deadline deadline) const;
  void read_all(void* data, size_t size, Deadline deadline) const;
  void skip_past_magic(Deadline deadline);

  int input_;
  int output_;
  std::function<bool()> interrupted_;
  bool synchronized_ = false;
  std::string noise_;
};

}  // namespace onnxc::runtime
