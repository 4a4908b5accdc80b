#pragma once

#include <filesystem>

#include "frontend/import.h"
#include "quantizer/samples.h"
#include "support/console.h"

namespace onnxc {

/// This error says that a sample is sound, but has a shape that the graph does not take.
class SampleShapeError : public UserError {
 public:
  using UserError::UserError;
};

/// Opens DATA, as `--calibrate` and `verify --data` take it, for a graph that was imported with
/// `options`. If it has states, the samples leave them out. There is at least one sample. Each is
/// read once here, so that a bad one is named before any long work. Throws SampleShapeError or
/// another UserError.
///
/// The result refers to none of the arguments, and serves one thread at a time. It reads a
/// compressed archive fastest in ascending order.
Samples read_data_set(const std::filesystem::path& data, const Graph& graph,
                      const ImportOptions& options, Console& console);

/// Returns the program's outputs for a sample. If the run fails, the UserError names the sample.
std::vector<Tensor> run_on_sample(const Program& program, const Samples& samples, size_t sample);

}  // namespace onnxc
