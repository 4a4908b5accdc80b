#include "runtime/cpu/thread_pool.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <csignal>
#include <string>
#include <system_error>

#include "runtime/support/error.h"

namespace onnxc::runtime {
namespace {

/// A worker spins this long before it sleeps. That bridges the gaps inside a run and between runs
/// in a loop, and an idle executor still costs nothing.
constexpr std::chrono::microseconds kSpinTime{1000};

/// A thread claims a third of the blocks that are left in a share, so a thread up to three times
/// slower than the rest delays nobody, and a share of n blocks takes about 2.5 ln(n) calls of the
/// kernel.
constexpr uint32_t kClaimDivisor = 3;

/// Tells when `kSpinTime` has passed. Short waits never read the clock, which old boards do by a
/// system call.
class SpinTimer {
 public:
  bool expired() {
    constexpr uint32_t kSpinsPerReading = 128;
    if (expired_ || ++spins_ % kSpinsPerReading != 0) return expired_;
    const auto now = std::chrono::steady_clock::now();
    if (spins_ == kSpinsPerReading) start_ = now;
    expired_ = now - start_ >= kSpinTime;
    return expired_;
  }

 private:
  uint32_t spins_ = 0;
  bool expired_ = false;
  std::chrono::steady_clock::time_point start_;
};

// We use a futex, because a condition variable would make the caller take a lock that a descheduled
// worker might hold.
void futex(std::atomic<uint32_t>& word, int operation, int value) {
  syscall(SYS_futex, &word, operation, value, nullptr, nullptr, 0);
}

/// Blocks signals while it lives. New threads inherit the mask, so the application's signal
/// handlers never run on a worker. Faults stay deliverable, for the application's crash reporter.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_;
};

}  // namespace

void ThreadPool::Share::assign(Range range) {
  blocks_.store(uint64_t{range.end} << 32 | range.first, std::memory_order_release);
}

// A thread that stalls before its compare-and-swap may succeed in a later launch with the same
// range. That is a proper claim there, because the thread reads the kernel only afterwards.
ThreadPool::Range ThreadPool::Share::claim(Side side) {
  uint64_t seen = blocks_.load(std::memory_order_relaxed);
  for (;;) {
    const Range left = {static_cast<uint32_t>(seen), static_cast<uint32_t>(seen >> 32)};
    if (left.first == left.end) return {};
    const uint32_t count = (left.end - left.first - 1) / kClaimDivisor + 1;
    const uint64_t rest = side == Side::Front ? seen + count : seen - (uint64_t{count} << 32);
    if (blocks_.compare_exchange_weak(seen, rest, std::memory_order_acquire,
                                      std::memory_order_relaxed)) {
      return side == Side::Front ? Range{left.first, left.first + count}
                                 : Range{left.end - count, left.end};
    }
  }
}

ThreadPool::ThreadPool(size_t threads) {
  if (threads > kMaxThreads) {
    throw Error(ErrorKind::InvalidArgument, std::to_string(threads) + " threads are too many; " +
                                                "the limit is " + std::to_string(kMaxThreads));
  }
  const CpuList allowed = allowed_cpus();
  if (threads == 0) threads = std::min<size_t>(default_thread_count(), kMaxThreads);
  const CpuList cpus = cpus_for(threads, allowed);
  oversubscribed_ = threads > allowed.size();
  shares_ = std::vector<Share>(threads);
  try {
    start_workers(cpus.size() < allowed.size() ? cpus : CpuList{});
  } catch (const std::system_error& error) {
    stop_workers();
    throw Error(ErrorKind::Device, "cannot start " + std::to_string(threads) +
                                       " threads: " + error.what() + "; ask for fewer");
  } catch (...) {
    stop_workers();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop_workers(); }

void ThreadPool::reserve_scratch(uint64_t bytes_per_thread) {
  // Each thread's scratch starts on its own page, because prefetchers run ahead to the end of a
  // page and would pull in a neighbour's cache lines.
  const uint64_t stride = round_up(bytes_per_thread, 4096);
  if (stride <= scratch_stride_) return;
  scratch_.extend_to(stride * threads());
  scratch_stride_ = stride;
}

void ThreadPool::run(Kernel kernel, const uint64_t* arguments, uint32_t blocks) {
  if (blocks == 0) return;
  if (blocks == 1 || workers_.empty()) {
    kernel(arguments, 0, blocks, scratch_.data());
    return;
  }
  announcement_.kernel = kernel;
  announcement_.arguments = arguments;
  progress_.unfinished_blocks.store(blocks, std::memory_order_relaxed);
  uint32_t first = 0;
  for (uint32_t thread = 0; thread < threads(); ++thread) {
    const uint32_t end = first + blocks / threads() + (thread < blocks % threads() ? 1 : 0);
    shares_[thread].assign({first, end});
    first = end;
  }
  announce();
  work(0);
  await_claimed_blocks();
}

void ThreadPool::start_workers(const CpuList& cpus) {
  const SignalsBlocked blocked;
  workers_.reserve(threads() - 1);
  for (uint32_t thread = 1; thread < threads(); ++thread) {
    workers_.emplace_back([this, thread, cpus] {
      if (!cpus.empty()) confine_thread_to(cpus);
      serve(thread);
    });
  }
}

void ThreadPool::stop_workers() {
  announcement_.stopping.store(true);
  announce();
  for (std::thread& worker : workers_) worker.join();
}

// This pairs with sleep_until_announced: each side writes its word and then reads the other's,
// sequentially consistent, so at least one of them sees the other.
void ThreadPool::announce() {
  announcement_.resting.store(false, std::memory_order_relaxed);
  announcement_.launch_number.fetch_add(1);
  if (sleep_.wake_wanted.load() == 0) return;
  sleep_.waker_cpu.store(sched_getcpu(), std::memory_order_relaxed);
  sleep_.wake_wanted.store(0);
  futex(sleep_.wake_wanted, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void ThreadPool::work(uint32_t thread) {
  uint32_t finished = 0;
  for (uint32_t step = 0, owner = thread; step < threads(); ++step, ++owner) {
    if (owner == threads()) owner = 0;
    const Share::Side side = owner == thread ? Share::Side::Front : Share::Side::Back;
    for (Range range = shares_[owner].claim(side); range.first != range.end;
         range = shares_[owner].claim(side)) {
      // Scratch may move between launches, so a thread may read its address only while it holds
      // claimed blocks.
      void* scratch = scratch_.data() + thread * scratch_stride_;
      announcement_.kernel(announcement_.arguments, range.first, range.end, scratch);
      finished += range.end - range.first;
    }
  }
  if (finished != 0) progress_.unfinished_blocks.fetch_sub(finished, std::memory_order_release);
}

void ThreadPool::serve(uint32_t thread) {
  for (uint32_t last_seen = 0;;) {
    if (!spin_until_announced(last_seen)) sleep_until_announced(last_seen);
    last_seen = announcement_.launch_number.load(std::memory_order_acquire);
    if (announcement_.stopping.load(std::memory_order_relaxed)) return;
    work(thread);
  }
}

bool ThreadPool::spin_until_announced(uint32_t last_seen) const {
  for (SpinTimer timer; announcement_.launch_number.load(std::memory_order_relaxed) == last_seen;) {
    if (announcement_.resting.load(std::memory_order_relaxed) || timer.expired()) return false;
    pause();
  }
  return true;
}

void ThreadPool::sleep_until_announced(uint32_t last_seen) {
  for (;;) {
    sleep_.wake_wanted.store(1);
    if (announcement_.launch_number.load() != last_seen) return;
    futex(sleep_.wake_wanted, FUTEX_WAIT_PRIVATE, 1);
    if (announcement_.launch_number.load() != last_seen) break;
  }
  // Linux may wake a thread on its waker's CPU although another is idle, above all in a virtual
  // machine. The two would then take turns until the next load balancing.
  if (!oversubscribed_) leave_cpu(sleep_.waker_cpu.load(std::memory_order_relaxed));
}

void ThreadPool::await_claimed_blocks() const {
  for (SpinTimer timer; progress_.unfinished_blocks.load(std::memory_order_acquire) != 0;) {
    // After a whole spin time, the worker that holds the blocks may be waiting for this very CPU.
    if (timer.expired()) {
      sched_yield();
    } else {
      pause();
    }
  }
}

void ThreadPool::pause() const {
  if (oversubscribed_) {
    sched_yield();
    return;
  }
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  __asm__ volatile("yield");
#endif
}

}  // namespace onnxc::runtime
