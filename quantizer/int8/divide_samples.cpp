#include "quantizer/int8/divide_samples.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace onnxc {
namespace {

/// A wild sample's peak is this many times the peak that nine in ten samples stay within.
constexpr double kWildness = 8;
constexpr size_t kMostHeldOut = 32;

double peak_of(const Tensor& tensor) {
  double peak = 0;
  if (is_float(tensor.type().element))
    for (int64_t i = 0, size = tensor.size(); i < size; ++i)
      peak = std::max(peak, std::abs(tensor.float_at(i)));
  return peak;
}

std::vector<bool> find_wild(const Samples& samples) {
  std::vector<std::vector<double>> peaks_by_input;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    const std::vector<Tensor> inputs = samples.read(sample);
    peaks_by_input.resize(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) peaks_by_input[i].push_back(peak_of(inputs[i]));
  }
  std::vector<bool> is_wild(samples.size());
  for (const std::vector<double>& peaks : peaks_by_input) {
    std::vector<double> sorted = peaks;
    std::ranges::sort(sorted);
    const double usual = sorted[(sorted.size() - 1) * 9 / 10];
    for (size_t sample = 0; sample < peaks.size(); ++sample)
      if (usual > 0 && peaks[sample] > kWildness * usual) is_wild[sample] = true;
  }
  return is_wild;
}

}  // namespace

SampleRoles divide_samples(const Samples& samples) {
  SampleRoles roles;
  const std::vector<bool> is_wild = find_wild(samples);
  for (size_t sample = 0; sample < samples.size(); ++sample)
    (is_wild[sample] ? roles.wild : roles.fitted).push_back(sample);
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
