#pragma once

// The CPU, CUDA and OpenCL drivers each implement these interfaces. Every function reports failure
// by throwing `Error`.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "runtime/format/artifact.h"
#include "runtime/support/memory.h"
#include "runtime/support/memory_limits.h"

namespace onnxc::runtime {

/// A caller's buffer lies in the host's memory or in the GPU's.
enum class Location { Host, Device };

/// GPU kernels access memory 128 bits at a time.
inline constexpr size_t kDeviceBufferAlignment = 16;

template <typename Pointer>
struct Binding {
  Pointer data = nullptr;
  Location location = Location::Host;
  uint64_t bytes = 0;
};

/// Bindings are the caller's buffers for one run. The executor has checked sizes, alignment and
/// overlap.
struct Bindings {
  std::vector<Binding<const void*>> inputs;
  std::vector<Binding<void*>> outputs;
  /// If this is set, kernels read this aligned copy of the weights instead. The runner rotates
  /// copies to keep them out of the CPU's caches; a driver that holds the weights on its device
  /// ignores this, and has `KernelTimer::rotate_weights`.
  const void* weights_copy = nullptr;
};

struct Queueing {
  /// If this is set, the run is in order with the other work in this queue of the caller's. Only an
  /// `Accelerator` takes one.
  std::optional<void*> queue;
  bool waits = true;  ///< If this is false, the run is left in the queue.
};

/// An operand is an argument with its registers resolved. A range lies inside its buffer. Drivers
/// know an arena only by the index of its buffer, which may differ from the variant's.
using Operand = std::variant<BufferRef, int64_t>;

/// A Call is a launch at known sizes. Its grid is not empty.
struct Call {
  uint32_t launch = 0;
  std::array<uint32_t, 3> grid = {};
  size_t first_operand = 0;  ///< The call has as many operands as its launch has arguments.
};

/// A Batch holds calls that run one after another with no help from the host.
struct Batch {
  std::vector<Call> calls;
  std::vector<Operand> operands;
  /// The batch is all that a run does, so repeating it gives the same results.
  bool is_whole_run = false;
};

/// Returns how many arguments the variant's launches have together. No batch has more operands,
/// unless it repeats a launch.
inline size_t operand_count(const Variant& variant) {
  size_t count = 0;
  for (const Launch& launch : variant.launches) count += launch.arguments.size();
  return count;
}

/// A Need asks that an arena, or the device's copy of an input or output, hold `bytes`.
struct Need {
  Space space = Space::Arena;
  uint32_t index = 0;
  uint64_t bytes = 0;
  uint64_t keep = 0;                   ///< This many bytes at the start must survive.
  const TensorInfo* tensor = nullptr;  ///< Errors name this tensor. It is null for an arena.
};

struct ModuleOptions {
  size_t gpu = 0;              ///< GPUs are counted from 0. A CPU ignores this.
  bool cache_programs = true;  ///< OpenCL may read and write its cache of built programs.
  /// For CUDA, these are the bytes of a file that `cuda::precompile` made. Only loading reads them.
  ByteView precompiled = {};
};

struct ExecutorOptions {
  size_t threads = 0;  ///< The count includes the calling thread. 0 means the device's default.
};

struct LaunchTimes {
  std::vector<uint64_t> nanoseconds;  ///< Each launch has the sum of its calls' times here.
  bool device_clock = true;           ///< If this is false, some times are the host's wall times.
};

/// Times a batch without the copies to and from the device, on the inputs of its stream's latest
/// `begin`.
class KernelTimer {
 public:
  virtual ~KernelTimer() = default;

  /// From now on, timed runs find their weights as they would in a network that has this many bytes
  /// of them: out of the GPU's cache, unless that holds them all. With 0 the weights are not
  /// copied. This must be called again once another stream of the workspace has been timed.
  virtual void rotate_weights(uint64_t working_set_bytes) = 0;
  /// Does the batch `runs` times over, back to back, and returns the mean time of one run.
  virtual double mean_nanoseconds(uint32_t runs) = 0;
  /// Returns how long a batch of runs must be for its fixed costs not to matter. The default is
  /// long beside the microsecond that a GPU's clock resolves, and far below any watchdog.
  virtual uint64_t batch_nanoseconds() const { return 200'000; }
  /// Tells whether the GPU is simulated. Its times then take long to get, and more samples say
  /// nothing new.
  virtual bool simulated() const = 0;
};

/// An Accelerator is a device that shares its memory and its queues with the caller, as CUDA does.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  /// Tells whether the device can address the range.
  virtual bool can_address(const void* data, size_t bytes) const = 0;
};

/// A Stream runs one variant's batches on the memory of a `Workspace`. A run is `begin`, some work,
/// and `finish` or `abandon`. All work takes effect in order, and need not have ended on return.
/// Ranges are never empty, and only `grow` and `time` allocate.
class Stream {
 public:
  virtual ~Stream() = default;

  /// Returns how many bytes an arena, input or output has room for.
  virtual uint64_t capacity(Space space, uint32_t index) = 0;
  /// Enlarges a buffer, after the work that uses it. A failure may leave it empty, unless bytes
  /// were to be kept.
  virtual void grow(const Need& need) = 0;
  /// Says that runs will submit this batch, so that the first need not be slower than the others.
  virtual void expect(const Batch& /*batch*/) {}

  /// Makes the inputs visible to the device. The bindings last until the run ends.
  virtual void begin(const Bindings& bindings, const Queueing& queueing) = 0;
  virtual void submit(const Batch& batch) = 0;
  /// Does `submit`, waits, and adds each call's time to `times`.
  virtual void time(const Batch& batch, LaunchTimes& times) = 0;
  virtual void copy(const BufferRef& from, const BufferRef& to) = 0;
  virtual void fill(const BufferRef& range, uint8_t value) = 0;
  /// Makes the outputs and `findings`, which may be empty, visible to the host.
  virtual void finish(const Bindings& bindings, const BufferRef& findings) = 0;
  /// Ends a run that has failed. Work that did start may still be using the buffers, so it waits.
  virtual void abandon() noexcept {}

  // These two wait. They also work between runs, on an arena.
  virtual void read(const BufferRef& range, void* destination) = 0;
  virtual void write(const BufferRef& range, const void* source) = 0;

  /// Returns the variant's findings, the indices that were out of range, in host memory once a run
  /// has ended. The interpreter resets those that it has seen to `kNoFinding`. A queued run never
  /// erases what an earlier one has found.
  virtual volatile int64_t* findings() = 0;

  /// Returns a timer for `batch`, which must outlast its use. Returns null on a CPU, whose runs are
  /// timed by the wall clock.
  virtual KernelTimer* timer(const Batch& /*batch*/) { return nullptr; }
  /// Returns null unless the back end is CUDA.
  virtual Accelerator* accelerator() { return nullptr; }
};

/// A Workspace holds the working memory and the worker threads of one executor. All its variants
/// take turns on them, so the memory is as large as the largest run. One
/// thread uses it at a time.
class Workspace {
 public:
  virtual ~Workspace() = default;

  /// The workspace and `variant`, which was prepared, must outlive the stream.
  virtual std::unique_ptr<Stream> create_stream(const Variant& variant) = 0;
  /// Returns how many host threads a run uses.
  virtual uint32_t threads() const { return 1; }
  virtual uint64_t weights_bytes() const = 0;
  virtual MemoryLimits memory_limits() const = 0;
  /// Returns the most blocks that a call of this launch can have.
  virtual uint64_t most_blocks(const Launch& /*launch*/) const { return UINT32_MAX; }
  /// Returns an arena's buffer if it lies in host memory. The pointer lasts until the next call.
  virtual Pages* host_buffer(uint32_t /*index*/) { return nullptr; }
  /// Gives each thread of a CPU at least this much scratch.
  virtual void reserve_scratch(uint64_t /*bytes*/) {}
  virtual void fill_scratch(uint8_t /*value*/) {}
  /// Says that no run follows soon, so workers can stop spinning.
  virtual void rest() {}
  /// Waits for the runs that were left in the caller's queues.
  virtual void wait_for_queued_runs() {}
};

/// A Program is an artifact's code and weights, loaded on a device. It keeps what it needs of their
/// bytes. Threads can share it once its variants are prepared.
class Program {
 public:
  virtual ~Program() = default;

  /// Readies the kernels of one of the artifact's variants. A failure leaves the others usable.
  virtual void prepare(const Variant& variant) = 0;
  /// The module calls this once, after the last `prepare`.
  virtual void finish_preparing() {}
  /// Returns the weights in host memory, or no bytes if they are in a GPU's memory.
  virtual ByteView host_weights() const { return {}; }
  /// The program must outlive the workspace.
  virtual std::unique_ptr<Workspace> create_workspace(const ExecutorOptions& options) const = 0;
};

}  // namespace onnxc::runtime
