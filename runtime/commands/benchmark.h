#pragma once

// What `bench` asks of a runner and what it prints, for onnxc and for the runner alike.

#include <string>
#include <vector>

#include "runtime/protocol/messages.h"

namespace onnxc::runtime {

/// The seconds in a flag's value such as "30s", "5m" or "1.5". Throws `Error`.
double parse_duration(const std::string& flag, const std::string& text);

/// Reals from -1 to 1; integers are 0, the one value that is a valid index into anything.
Bytes made_up_input(const TensorInfo& tensor);

/// Times whole runs for about `seconds`, from host memory to host memory.
TimeRequest benchmark_request(Handle handle, std::vector<BlobId> inputs, double seconds,
                              bool simulated);

struct Benchmark {
  double median_ms = 0;
  double min_ms = 0;
  double p99_ms = 0;
  size_t runs = 0;
  double load_ms = 0;
  uint64_t peak_rss_bytes = 0;
  uint32_t threads = 0;
  bool simulated = false;
};

Benchmark summarize_benchmark(const LoadReply& load, TimeReply times, bool simulated);

// Both end in a newline.
std::string benchmark_text(const Benchmark& benchmark);
std::string benchmark_json(const Benchmark& benchmark);

}  // namespace onnxc::runtime
