#include "runtime/protocol/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <system_error>

#include "runtime/support/checksum.h"

namespace onnxc::runtime {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire has this machine's byte order");

using Clock = std::chrono::steady_clock;

/// Every frame starts with this magic. No text starts with its first byte, and a terminal on the
/// way would mangle its line ending.
constexpr std::string_view kMagic = "\x89ONNXC\r\n";

/// The header follows the magic. It has a checksum of its own so that a damaged size is never
/// trusted.
struct Header {
  uint32_t version;
  uint32_t kind;
  uint64_t payload_bytes;
  uint64_t payload_checksum;
  uint64_t header_checksum;

  uint64_t expected_checksum() const { return checksum({this, offsetof(Header, header_checksum)}); }
};
static_assert(sizeof(Header) == 32);

constexpr size_t kMaxNoiseBytes = size_t{256} << 10;
constexpr size_t kKeptNoiseBytes = 4096;
constexpr int64_t kInterruptCheckMilliseconds = 100;

/// Holds SIGPIPE back from this thread, and discards any that the thread raised meanwhile. Ignoring
/// the signal instead would change the whole process, and the programs that it starts.
class SigpipeGuard {
 public:
  SigpipeGuard() {
    sigemptyset(&sigpipe_);
    sigaddset(&sigpipe_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe_, &previous_);
  }
  SigpipeGuard(const SigpipeGuard&) = delete;
  SigpipeGuard& operator=(const SigpipeGuard&) = delete;
  ~SigpipeGuard() {
    const timespec now = {};
    sigtimedwait(&sigpipe_, nullptr, &now);
    pthread_sigmask(SIG_SETMASK, &previous_, nullptr);
  }

 private:
  sigset_t sigpipe_;
  sigset_t previous_;
};

/// Throws unless errno only asks to try again.
void check_errno() {
  const int code = errno;
  if (code == EINTR || code == EAGAIN) return;
  throw ChannelError(ChannelFault::Closed,
                     "the connection was lost: " + std::generic_category().message(code));
}

[[noreturn]] void reject(const std::string& reason) {
  throw ChannelError(ChannelFault::Corrupt, "the connection carries damaged data: " + reason);
}

[[noreturn]] void reject_version(const Header& header) {
  const bool is_from_runner = header.kind >= kFirstReplyKind;
  const uint32_t of_runner = is_from_runner ? header.version : kProtocolVersion;
  const uint32_t of_compiler = is_from_runner ? kProtocolVersion : header.version;
  throw ChannelError(ChannelFault::VersionMismatch,
                     "onnxc speaks protocol version " + std::to_string(of_compiler) +
                         " and its runner version " + std::to_string(of_runner) + "; update " +
                         (of_runner < of_compiler ? "onnxc-runner on the device" : "onnxc"));
}

}  // namespace

Deadline deadline_after(double seconds) {
  constexpr double kForeverSeconds = 1e9;
  if (seconds >= kForeverSeconds) return kNoDeadline;
  const std::chrono::duration<double> wait(seconds > 0 ? seconds : 0);
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(wait);
}

Channel::Channel(int input, int output, std::function<bool()> interrupted)
    : input_(input), output_(output), interrupted_(std::move(interrupted)) {}

void Channel::send(const Frame& frame, Deadline deadline) {
  if (deadline != kNoDeadline || interrupted_) {
    fcntl(output_, F_SETFL, fcntl(output_, F_GETFL) | O_NONBLOCK);
  }
  Header header = {kProtocolVersion, frame.kind, frame.payload.size(), checksum(frame.payload), 0};
  header.header_checksum = header.expected_checksum();
  std::string start(kMagic);
  start += ByteView(&header, sizeof header).text();
  const SigpipeGuard guard;
  write_all(start, deadline);
  write_all(frame.payload, deadline);
}

Frame Channel::receive(Deadline deadline) {
  skip_past_magic(deadline);
  Header header = {};
  read_all(&header, sizeof header, deadline);
  if (header.header_checksum != header.expected_checksum()) reject("a header's checksum is wrong");
  if (header.version != kProtocolVersion) reject_version(header);
  if (header.payload_bytes > PTRDIFF_MAX) reject("a frame is too large for this machine");
  Frame frame{header.kind, Bytes(header.payload_bytes)};
  read_all(frame.payload.data(), frame.payload.size(), deadline);
  if (checksum(frame.payload) != header.payload_checksum) reject("a frame's checksum is wrong");
  return frame;
}

void Channel::wait_for(int descriptor, short events, Deadline deadline) const {
  for (;;) {
    if (interrupted_ && interrupted_()) {
      throw ChannelError(ChannelFault::Interrupted, "interrupted");
    }
    // A signal that lands just before poll(), or on another thread, does not end it. So the
    // predicate is also asked at intervals.
    const int64_t longest = interrupted_ ? kInterruptCheckMilliseconds : INT32_MAX;
    const Deadline now = Clock::now();
    const int64_t left =
        deadline > now ? std::chrono::ceil<std::chrono::milliseconds>(deadline - now).count() : 0;
    pollfd request = {descriptor, events, 0};
    const int ready = poll(&request, 1, static_cast<int>(std::min(left, longest)));
    if (ready > 0) return;
    if (ready < 0) check_errno();
    if (left == 0) throw ChannelError(ChannelFault::TimedOut, "timed out");
  }
}

void Channel::write_all(ByteView bytes, Deadline deadline) const {
  for (size_t done = 0; done < bytes.size();) {
    wait_for(output_, POLLOUT, deadline);
    const ssize_t count = write(output_, bytes.data() + done, bytes.size() - done);
    if (count < 0) check_errno();
    if (count > 0) done += count;
  }
}

void Channel::read_all(void* data, size_t size, Deadline deadline) const {
  for (size_t done = 0; done < size;) {
    wait_for(input_, POLLIN, deadline);
    const ssize_t count = read(input_, static_cast<uint8_t*>(data) + done, size - done);
    if (count == 0) throw ChannelError(ChannelFault::Closed, "the connection was closed");
    if (count < 0) check_errno();
    if (count > 0) done += count;
  }
}

void Channel::skip_past_magic(Deadline deadline) {
  if (synchronized_) {
    std::string magic(kMagic.size(), '\0');
    read_all(magic.data(), magic.size(), deadline);
    if (magic != kMagic) reject("there are stray bytes between frames");
    return;
  }
  // Reading byte by byte needs no buffer, and happens only before the first frame.
  for (size_t skipped = 0; skipped < kMaxNoiseBytes; ++skipped) {
    char byte = 0;
    read_all(&byte, 1, deadline);
    if (noise_.size() == 2 * kKeptNoiseBytes) noise_.erase(0, kKeptNoiseBytes);
    noise_ += byte;
    const size_t start = noise_.size() - std::min(noise_.size(), kMagic.size());
    if (std::string_view(noise_).substr(start) == kMagic) {
      noise_.resize(start);
      synchronized_ = true;
      return;
    }
  }
  reject("the other side writes much, but not onnxc's protocol");
}

}  // namespace onnxc::runtime
