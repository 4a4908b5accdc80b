#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "runtime/cpu/kernel.h"
#include "runtime/cpu/topology.h"
#include "runtime/support/memory.h"

namespace onnxc::runtime {

/// Spreads the blocks of one launch at a time over the calling thread and its workers.
///
///     blocks:  | share of thread 0    | share of thread 1    |
///                owner ->   <- thieves  owner ->   <- thieves
///
/// Equal shares keep a thread on the same part of a tensor from layer to layer, and so in its own
/// cache. Stealing absorbs a slow, late or descheduled thread: a launch waits for blocks, never
/// for a worker.
class ThreadPool {
 public:
  static constexpr uint32_t kMaxThreads = 1024;

  /// `threads` counts the caller; 0 means `default_thread_count`. Workers stay inside the caller's
  /// affinity mask. Throws `Error` if they cannot be started.
  explicit ThreadPool(size_t threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  uint32_t threads() const { return shares_.size(); }

  /// Runs every block of a launch once, and returns when all are done. It takes no lock, and makes
  /// no system call unless a worker sleeps. One thread calls it at a time.
  void run(Kernel kernel, const uint64_t* arguments, uint32_t blocks);

  /// Sends the workers to sleep now, rather than when their spin ends. `run` wakes them.
  void rest() { announcement_.resting.store(true, std::memory_order_relaxed); }

  /// Gives each thread at least this much scratch memory for the runs that follow.
  void reserve_scratch(uint64_t bytes_per_thread);
  void fill_scratch(uint8_t value) { scratch_.fill(value); }

 private:
  /// Data of different threads lies two cache lines apart, since x86 cores fetch lines in pairs.
  static constexpr size_t kApart = 128;

  struct Range {
    uint32_t first = 0;
    uint32_t end = 0;
  };

  /// A Share holds one thread's unclaimed blocks, in one atomic so that a claim is one
  /// compare-and-swap.
  class alignas(kApart) Share {
   public:
    enum class Side { Front, Back };
    void assign(Range range);
    /// Takes some blocks from one end of the share. The range is empty if none is left.
    Range claim(Side side);

   private:
    std::atomic<uint64_t> blocks_{0};
  };

  /// The calling thread announces each launch here, and spinning workers watch it.
  struct alignas(kApart) Announcement {
    std::atomic<uint32_t> launch_number{0};
    std::atomic<bool> resting{true};
    std::atomic<bool> stopping{false};
    // A thread reads the kernel and its arguments only while it holds claimed blocks, which keep
    // the launch open.
    Kernel kernel = nullptr;
    const uint64_t* arguments = nullptr;
  };

  struct alignas(kApart) Progress {
    std::atomic<uint32_t> unfinished_blocks{0};
  };

  struct alignas(kApart) Sleep {
    std::atomic<uint32_t> wake_wanted{0};  ///< This futex is 1 while a worker may be waiting on it.
    std::atomic<int> waker_cpu{-1};
  };

  /// With no `cpus`, workers keep the affinity mask that they inherit.
  void start_workers(const CpuList& cpus);
  void stop_workers();
  void announce();
  void work(uint32_t thread);
  void serve(uint32_t thread);
  bool spin_until_announced(uint32_t last_seen) const;
  void sleep_until_announced(uint32_t last_seen);
  void await_claimed_blocks() const;
  void pause() const;

  Announcement announcement_;
  Progress progress_;
  Sleep sleep_;
  std::vector<Share> shares_;
  bool oversubscribed_ = false;
  size_t scratch_stride_ = 0;
  Pages scratch_;
  std::vector<std::thread> workers_;
};

}  // namespace onnxc::runtime
