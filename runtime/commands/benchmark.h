#pragma once

// `onnxc bench` and `onnxc-runner bench` share these functions, so they time and print alike.

#include <string>
#include <vector>

#include "runtime/protocol/messages.h"

namespace onnxc::runtime {

/// Returns the seconds in a flag's value such as "30s", "5m" or "1.5". Throws `Error`.
double parse_duration(const std::string& flag, const std::string& text);

/// Returns an input for timing. Floats lie from -1 to 1, and integers are 0, which is a valid index
/// into anything.
Bytes made_up_input(const TensorInfo& tensor);

/// Returns a request that times whole runs for about `seconds`, from host memory to host memory.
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

// The text and the JSON both end in a newline.
std::string benchmark_text(const Benchmark& benchmark);
std::string benchmark_json(const Benchmark& benchmark);

}  // namespace onnxc::runtime
