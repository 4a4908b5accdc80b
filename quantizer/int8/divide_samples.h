#pragma once

#include <vector>

#include "quantizer/samples.h"

namespace onnxc {

/// Each list holds numbers of samples. The first two are in a shuffled order that is always the
/// same, so that any first few stand for all.
struct SampleRoles {
  std::vector<size_t> fitted;
  /// The quantiser never sees these, so they tell its error. Fewer than four samples leave none.
  std::vector<size_t> held_out;
  /// These reach far beyond nearly all others, as a picture does that was not normalised.
  std::vector<size_t> wild;
  /// These equal an earlier sample. They would teach nothing, and make the error look small.
  std::vector<size_t> repeated;
};

/// Reads every sample once, so a faulty one is found before any long work.
SampleRoles divide_samples(const Samples& samples);

}  // namespace onnxc
