#pragma once

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>
#include <vector>

namespace onnxc {

/// The compiler uses at most this many threads. More would gain little, and each takes address
/// space for its stack and heap. A program lowers this at its start to the CPU quota of its
/// container, which only the runtime can read.
inline uint64_t most_compiler_threads = 8;

/// Calls `work(i)` for each `i` below `count`, on as many threads as this process has cores. If
/// calls throw, rethrows the exception of the lowest `i`.
template <typename Work>
void parallel_for(size_t count, const Work& work) {
  cpu_set_t allowed;
  const size_t cores =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  std::atomic<size_t> next = 0;
  std::vector<std::exception_ptr> errors(count);
  const auto drain = [&] {
    for (size_t i = next++; i < count; i = next++) {
      try {
        work(i);
      } catch (...) {
        errors[i] = std::current_exception();
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < std::min<uint64_t>({cores, count, most_compiler_threads}))
      helpers.emplace_back(drain);
    drain();
  }
  for (const std::exception_ptr& error : errors)
    if (error) std::rethrow_exception(error);
}

}  // namespace onnxc
