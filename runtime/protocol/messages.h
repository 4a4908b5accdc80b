#pragma once

// A client and onnxc-runner exchange these messages. Each request gets one reply: the one that it
// names as `Answer`, or an `ErrorReply`.

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "runtime/device_description.h"
#include "runtime/format/registers.h"
#include "runtime/protocol/channel.h"
#include "runtime/support/bytes.h"
#include "runtime/support/checksum.h"

namespace onnxc::runtime {

/// A blob is bytes that the runner keeps for its client. Their `checksum` names it.
using BlobId = uint64_t;

/// A handle names a loaded artifact. A runner never reuses one.
using Handle = uint64_t;

struct ErrorReply {
  std::string message;
  /// The failure has ruined the process, as a GPU kernel's fault does. The runner exits after this
  /// reply, and its handles and blobs are lost.
  bool fatal = false;
  /// The driver or the system withheld something, such as a queue or memory. That says nothing
  /// about the artifact, which may well work at another time.
  bool blames_device = false;
};

struct DoneReply {};

struct HelloReply {
  DeviceDescription device;
};

struct StoreBlobReply {
  BlobId blob = 0;
};

struct LoadReply {
  Handle handle = 0;
  /// This covers checking and loading the artifact, and making its executor.
  uint64_t load_nanoseconds = 0;
  uint32_t threads = 0;
};

struct RunReply {
  /// If the request gave the states, their next values follow the outputs.
  std::vector<Bytes> outputs;
  std::vector<Dimensions> shapes = {};  ///< Each of `outputs` has its shape here.
};

struct TimeReply {
  std::vector<uint64_t> run_nanoseconds;
  /// This is the runner's peak since its latest load, or 0 if unknown.
  uint64_t peak_rss_bytes = 0;
};

struct DescribeCudaReply {
  CudaDescription device;
};

struct DescribeOpenClReply {
  OpenClDescription device;
  /// These name all devices, in the order of their numbers.
  std::vector<std::string> device_names;
};

struct ProfileReply {
  /// Each run has a time for each launch, summed over its calls. One that is skipped takes 0.
  std::vector<std::vector<uint64_t>> launch_nanoseconds;
  bool device_clock = false;  ///< If this is false, the times are the host's wall times.
};

struct StepReply {
  std::vector<Bytes> ranges;
};

struct PrecompileReply {
  LoadReply load;
  /// The client stores this beside the artifact, with `kPrecompiledSuffix` added to the name.
  Bytes file;
};

/// Describes the CPU. It touches no GPU driver, so it is quick and works wherever the runner
/// starts.
struct HelloRequest {
  using Answer = HelloReply;
};

/// Describes the CUDA device on which artifacts are loaded: the one of the runner's `--gpu`. The
/// error reply says why there is none, and what to do about it.
struct DescribeCudaRequest {
  using Answer = DescribeCudaReply;
};

/// Describes the OpenCL device on which artifacts are loaded, or says why there is none.
struct DescribeOpenClRequest {
  using Answer = DescribeOpenClReply;
};

/// Keeps bytes in the runner until they are dropped, so that they travel once.
struct StoreBlobRequest {
  using Answer = StoreBlobReply;
  ByteView bytes;  ///< After decoding, these bytes lie in the frame.
};

/// Frees a blob. Artifacts that were loaded from the blob keep working.
struct DropBlobRequest {
  using Answer = DoneReply;
  BlobId blob = 0;
};

/// Loads a tuning trial from its members, leaving OpenCL's program cache alone. In each load, 0
/// threads means the device's default. A load succeeds if any variant can run; the others are
/// refused when they are used.
struct LoadRequest {
  using Answer = LoadReply;
  std::string graph_json;
  Bytes module;
  BlobId weights = 0;
  uint32_t threads = 0;
};

struct LoadTarRequest {
  using Answer = LoadReply;
  BlobId tar = 0;
  uint32_t threads = 0;
};

/// Loads a tar file or a folder that is on the device.
struct LoadPathRequest {
  using Answer = LoadReply;
  std::string path;
  uint32_t threads = 0;
};

/// Compiles a CUDA artifact that is on the device to machine code, loads that, and also returns it.
struct PrecompileRequest {
  using Answer = PrecompileReply;
  std::string path;
  /// This artifact is to replace the one at `older_path`. If that one's machine code fits, nothing
  /// is compiled.
  std::string older_path;
};

// The four requests below run a variant. Their `inputs` are the variant's, and may go on with a
// value for each state; otherwise the states are fresh. `shapes` has a shape for each of `inputs`.
// It may be empty if there are no states, and the sizes tell the shapes.

/// Runs once, after filling outputs, arenas and scratch with 0xFF, which reads as NaN.
struct RunRequest {
  using Answer = RunReply;
  Handle handle = 0;
  std::vector<BlobId> inputs;
  /// A variant gets its memory at its first use, and keeps it until the release.
  uint32_t variant = 0;
  std::vector<Dimensions> shapes = {};
};

/// After the warm-up, runs `min_runs` times, then on until `seconds` or `max_runs` is reached.
struct TimeRequest {
  using Answer = TimeReply;
  Handle handle = 0;
  std::vector<BlobId> inputs;
  uint32_t warmup_runs = 1;
  uint32_t min_runs = 1;
  uint32_t max_runs = 1;
  double seconds = 0;
  /// If this is not 0, runs take turns over enough copies of the weights to fill this many bytes,
  /// or as many as defeat the device's cache. A lone task then finds its weights in memory, as in a
  /// network. A GPU heeds it only with `kernels_only`.
  uint64_t weight_working_set_bytes = 0;
  /// If this is false, a sample is the wall time of one run from host memory to host memory. If it
  /// is true, a GPU gets its inputs once, and a sample is its own time for a batch of back-to-back
  /// runs, divided by their number; a simulated GPU gives one sample of one run. A CPU ignores it.
  bool kernels_only = false;
  uint32_t variant = 0;
  std::vector<Dimensions> shapes = {};
};

/// After the warm-up, does `runs` whole runs and times each launch in them.
struct ProfileRequest {
  using Answer = ProfileReply;
  Handle handle = 0;
  std::vector<BlobId> inputs;
  uint32_t warmup_runs = 1;
  uint32_t runs = 1;
  uint32_t variant = 0;
  std::vector<Dimensions> shapes = {};
};

/// Runs the launches from `first_launch` up to `end_launch`, then reads ranges of arenas and
/// outputs. From launch 0, it first fills them as a `RunRequest` does. From a later one, it goes
/// on with what the variant's previous request left there. The launches must depend on shapes
/// alone.
struct StepRequest {
  using Answer = StepReply;
  Handle handle = 0;
  std::vector<BlobId> inputs;
  uint32_t first_launch = 0;
  uint32_t end_launch = 0;
  std::vector<BufferRef> ranges;
  uint32_t variant = 0;
  std::vector<Dimensions> shapes = {};
};

struct ReleaseRequest {
  using Answer = DoneReply;
  Handle handle = 0;
};

// A message's position in its list is its kind on the wire.
using Request =
    std::variant<HelloRequest, StoreBlobRequest, DropBlobRequest, LoadRequest, LoadTarRequest,
                 LoadPathRequest, RunRequest, TimeRequest, ReleaseRequest, DescribeCudaRequest,
                 DescribeOpenClRequest, ProfileRequest, StepRequest, PrecompileRequest>;
using Reply =
    std::variant<ErrorReply, DoneReply, HelloReply, StoreBlobReply, LoadReply, RunReply, TimeReply,
                 DescribeCudaReply, DescribeOpenClReply, ProfileReply, StepReply, PrecompileReply>;

Frame encode_request(const Request& request);
Frame encode_reply(const Reply& reply);

// The decoders throw `ChannelError` with the fault `Corrupt`.
Request decode_request(const Frame& frame);
Request decode_request(Frame&& frame) = delete;
Reply decode_reply(const Frame& frame);

/// The runner refused a request. Unlike after a `ChannelError`, the runner can take the next one,
/// unless the failure is `fatal`: then the runner has exited, and must be started again.
class RequestError : public Error {
 public:
  explicit RequestError(const ErrorReply& reply)
      : Error(ErrorKind::Device, reply.message),
        fatal_(reply.fatal),
        blames_device_(reply.blames_device) {}

  bool fatal() const { return fatal_; }
  bool blames_device() const { return blames_device_; }

 private:
  bool fatal_;
  bool blames_device_;
};

/// Sends a request and waits for its answer. Throws `RequestError` or `ChannelError`.
template <typename Question>
typename Question::Answer call(Channel& channel, const Question& request, Deadline deadline) {
  channel.send(encode_request(request), deadline);
  Reply reply = decode_reply(channel.receive(deadline));
  if (auto* answer = std::get_if<typename Question::Answer>(&reply)) return std::move(*answer);
  if (const auto* error = std::get_if<ErrorReply>(&reply)) throw RequestError(*error);
  throw ChannelError(ChannelFault::Corrupt, "the runner's reply does not fit the request");
}

}  // namespace onnxc::runtime
