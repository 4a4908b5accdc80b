#pragma once

// The CPU, CUDA and OpenCL drivers each implement these interfaces. Every function reports failure
// by throwing `Error`.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/format/artifact.h"

namespace onnxc::runtime {

/// A caller's buffer lies in the host's memory or in the GPU's.
enum class Location { Host, Device };

/// GPU kernels access memory 128 bits at a time.
inline constexpr size_t kDeviceBufferAlignment = 16;

template <typename Pointer>
struct Binding {
  Pointer data = nullptr;
  Location location = Location::Host;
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
  std::vector<uint64_t> nanoseconds;  ///< Each launch has its time here.
  bool device_clock = false;          ///< If this is false, the times are the host's wall times.
};

/// Times a stream's launches without the copies to and from the device, on the inputs of its latest
/// `begin`.
class KernelTimer {
 public:
  virtual ~KernelTimer() = default;

  /// From now on, timed runs find their weights as they would in a network that has this many bytes
  /// of them: out of the GPU's cache, unless that holds them all. With 0 the weights are not
  /// copied. This must be called again once another stream of the workspace has been timed.
  virtual void rotate_weights(uint64_t working_set_bytes) = 0;
  /// Does all the launches `runs` times over, back to back, and returns the mean time of one run.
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
  /// Runs in order with the other work in `queue`, which is the caller's. Waits for the outputs
  /// only if a buffer is in host memory.
  virtual void run_in_queue(const Bindings& bindings, void* queue) = 0;
};

/// A Stream runs one variant's launches on the memory of a `Workspace`. A run is `begin`, each
/// `launch` in order, and `finish`; none of them allocates.
class Stream {
 public:
  virtual ~Stream() = default;

  /// Grows the workspace to what this variant needs, and finds its memory there. Call it before the
  /// other functions, and again whenever another stream of the workspace has been activated.
  virtual void activate() = 0;

  /// Makes the inputs visible to the device.
  virtual void begin(const Bindings& bindings) = 0;
  /// Starts one launch after those before it. It need not have ended on return.
  virtual void launch(size_t index) = 0;
  /// Waits for the launches, and makes the outputs visible to the host.
  virtual void finish(const Bindings& bindings) = 0;
  /// Does `begin`, all launches and `finish`, in whatever way is fastest.
  virtual void run(const Bindings& bindings) = 0;

  /// Returns the variant's findings, the indices that were out of range, in host memory once a
  /// `run` has ended. The executor resets those that it has seen to `kNoFinding`. A queued run
  /// never erases what an earlier one has found.
  virtual volatile int64_t* findings() = 0;

  /// Does a run that also times each launch. Unlike `run`, it may allocate.
  virtual LaunchTimes time_launches(const Bindings& bindings) = 0;
  /// Copies a range that lies inside an arena, after `finish`.
  virtual void read_arena(const BufferRef& range, void* destination) = 0;
  /// Sets every byte that launches may write, to expose the ones that they skip.
  virtual void fill_writable(const Bindings& bindings, uint8_t value) = 0;
  /// Returns null on a CPU, whose runs are timed by the wall clock.
  virtual KernelTimer* timer() { return nullptr; }
  /// Returns null unless the back end is CUDA.
  virtual Accelerator* accelerator() { return nullptr; }
};

/// A Workspace holds the working memory and the worker threads of one executor. All its variants
/// take turns on them, so the memory is as large as the largest variant that was activated. One
/// thread uses it at a time.
class Workspace {
 public:
  virtual ~Workspace() = default;

  /// The workspace and `variant`, which was prepared, must outlive the stream.
  virtual std::unique_ptr<Stream> create_stream(const Variant& variant) = 0;
  /// Returns how many host threads a run uses.
  virtual uint32_t threads() const { return 1; }
  /// Says that no run follows soon, so workers can stop spinning.
  virtual void rest() {}
  /// Waits for the runs that `Accelerator::run_in_queue` has left in queues.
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
