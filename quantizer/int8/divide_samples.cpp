#include "quantizer/int8/divide_samples.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>
#include <string_view>

namespace onnxc {
namespace {

/// A wild sample's peak is this many times the peak that nine in ten samples stay within.
constexpr double kWildness = 4;
constexpr size_t kMostHeldOut = 32;

double peak_of(const Tensor& tensor) {
  double peak = 0;
  if (is_float(tensor.type().element))
    for (int64_t i = 0, size = tensor.size(); i < size; ++i)
      peak = std::max(peak, std::abs(tensor.float_at(i)));
  return peak;
}

std::vector<size_t> hashes_of(const std::vector<Tensor>& inputs) {
  std::vector<size_t> hashes;
  for (const Tensor& input : inputs) {
    const std::span<const std::byte> bytes = input.bytes();
    hashes.push_back(
        std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
    hashes.insert(hashes.end(), input.shape().begin(), input.shape().end());
  }
  return hashes;
}

/// Returns whether each sample is wild, from the peaks of its inputs.
std::vector<bool> find_wild(const std::vector<std::vector<double>>& peaks) {
  std::vector<bool> is_wild(peaks.size());
  for (size_t input = 0; input < peaks.at(0).size(); ++input) {
    std::vector<double> sorted(peaks.size());
    std::ranges::transform(peaks, sorted.begin(), [&](const auto& own) { return own[input]; });
    std::ranges::sort(sorted);
    const double usual = sorted[sorted.size() - 1 - sorted.size() / 10];
    for (size_t i = 0; i < peaks.size(); ++i)
      if (usual > 0 && peaks[i][input] > kWildness * usual) is_wild[i] = true;
  }
  return is_wild;
}

}  // namespace

SampleRoles divide_samples(const Samples& samples) {
  SampleRoles roles;
  std::set<std::vector<size_t>> seen;
  std::vector<size_t> distinct;
  std::vector<std::vector<double>> peaks;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    const std::vector<Tensor> inputs = samples.read(sample);
    const bool is_new = seen.insert(hashes_of(inputs)).second;
    (is_new ? distinct : roles.repeated).push_back(sample);
    if (is_new) std::ranges::transform(inputs, std::back_inserter(peaks.emplace_back()), peak_of);
  }
  const std::vector<bool> is_wild = find_wild(peaks);
  for (size_t i = 0; i < distinct.size(); ++i)
    (is_wild[i] ? roles.wild : roles.fitted).push_back(distinct[i]);
  // std::shuffle differs from one standard library to the next.
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed)
  for (size_t i = 1; i < roles.fitted.size(); ++i)
    std::swap(roles.fitted[i], roles.fitted[random() % (i + 1)]);
  const size_t held_out = std::min((roles.fitted.size() + 4) / 8, kMostHeldOut);
  roles.held_out.assign(roles.fitted.end() - held_out, roles.fitted.end());
  roles.fitted.resize(roles.fitted.size() - held_out);
  return roles;
}

}  // namespace onnxc
