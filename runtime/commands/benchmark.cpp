#include "runtime/commands/benchmark.h"

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>

#include "runtime/support/text.h"

namespace onnxc::runtime {
namespace {

double milliseconds(uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e6; }

/// Converts a float whose magnitude is at most 1. It rounds towards zero, and gives 0 for what
/// would be subnormal.
uint16_t float16_bits(float value) {
  constexpr uint32_t kExponentShift = (127 - 15) << 10;
  uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  if (std::abs(value) < 0x1p-14F) return 0;
  return (bits >> 16 & 0x8000) | (((bits & 0x7FFFFFFF) >> 13) - kExponentShift);
}

template <typename Convert>
void fill_with_floats(Bytes& bytes, Convert convert) {
  std::minstd_rand random;
  for (size_t at = 0; at < bytes.size(); at += sizeof convert(0)) {
    const auto value = convert(static_cast<float>(random()) * 0x1p-30F - 1);
    std::memcpy(&bytes[at], &value, sizeof value);
  }
}

}  // namespace

double parse_duration(const std::string& flag, const std::string& text) {
  constexpr std::pair<std::string_view, double> kUnits[] = {{"", 1},   {"ms", 1e-3}, {"s", 1},
                                                            {"m", 60}, {"min", 60},  {"h", 3600}};
  char* rest = nullptr;
  const double number = std::strtod(text.c_str(), &rest);
  for (const auto& [unit, seconds] : kUnits) {
    if (unit == rest && number > 0 && std::isfinite(number)) return number * seconds;
  }
  throw Error(ErrorKind::InvalidArgument, "cannot read " + flag + " " + quote(text) +
                                              "; give a time above zero, such as 30s, 5m or 1h");
}

Bytes made_up_input(const TensorInfo& tensor) {
  Bytes bytes(byte_size(tensor));
  if (tensor.type == ElementType::Float16) fill_with_floats(bytes, float16_bits);
  if (tensor.type == ElementType::Float32)
    fill_with_floats(bytes, [](float value) { return value; });
  if (tensor.type == ElementType::Float64)
    fill_with_floats(bytes, [](float value) { return double{value}; });
  return bytes;
}

TimeRequest benchmark_request(Handle handle, std::vector<BlobId> inputs, double seconds,
                              bool simulated) {
  TimeRequest request = {handle, std::move(inputs)};
  request.warmup_runs = simulated ? 0 : 2;
  request.min_runs = simulated ? 1 : 3;
  request.max_runs = 200'000;
  request.seconds = seconds;
  return request;
}

Benchmark summarize_benchmark(const LoadReply& load, TimeReply times, bool simulated) {
  std::vector<uint64_t>& runs = times.run_nanoseconds;
  std::sort(runs.begin(), runs.end());
  const auto percentile = [&](size_t percent) {
    const size_t rank = (percent * runs.size() + 99) / 100;
    return milliseconds(runs.at(std::max<size_t>(rank, 1) - 1));
  };
  return {percentile(50),
          percentile(0),
          percentile(99),
          runs.size(),
          milliseconds(load.load_nanoseconds),
          times.peak_rss_bytes,
          load.threads,
          simulated};
}

std::string benchmark_text(const Benchmark& benchmark) {
  char text[256];
  std::snprintf(text, sizeof text,
                "median %.4g ms%s, fastest %.4g ms, p99 %.4g ms over %zu run%s on %u thread%s\n"
                "loaded in %.4g ms; peak memory %.1f MB\n",
                benchmark.median_ms, benchmark.simulated ? " (simulated)" : "", benchmark.min_ms,
                benchmark.p99_ms, benchmark.runs, benchmark.runs == 1 ? "" : "s", benchmark.threads,
                benchmark.threads == 1 ? "" : "s", benchmark.load_ms,
                static_cast<double>(benchmark.peak_rss_bytes) / 1e6);
  return text;
}

std::string benchmark_json(const Benchmark& benchmark) {
  char text[512];
  std::snprintf(
      text, sizeof text,
      R"({"median_ms": %.6f, "min_ms": %.6f, "p99_ms": %.6f, "runs": %zu, "load_ms": %.6f, )"
      R"("peak_rss_bytes": %)" PRIu64 R"(, "threads": %u, "timing": "%s"})"
      "\n",
      benchmark.median_ms, benchmark.min_ms, benchmark.p99_ms, benchmark.runs, benchmark.load_ms,
      benchmark.peak_rss_bytes, benchmark.threads, benchmark.simulated ? "simulated" : "measured");
  return text;
}

}  // namespace onnxc::runtime
