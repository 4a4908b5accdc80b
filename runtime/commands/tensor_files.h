#pragma once

// The files of `run` and `verify`, for onnxc and for the runner alike. Failures throw `Error`.

#include <functional>
#include <string>
#include <vector>

#include "runtime/commands/npy.h"
#include "runtime/format/manifest.h"
#include "runtime/support/bytes.h"

namespace onnxc::runtime {

/// One tensor of the user's, not yet parsed.
struct SavedTensor {
  std::string name;    ///< Of its input or output; empty if it binds by position.
  std::string source;  ///< Its file, or "FILE:ARRAY".
  std::function<HostTensor()> read;
};

/// The places that a flag's tensors go to: a model's inputs or its outputs.
class TensorPlaces {
 public:
  static TensorPlaces inputs(const Variant& variant) {
    return {variant.inputs, "input", "takes", "--input"};
  }
  static TensorPlaces outputs(const Variant& variant) {
    return {variant.outputs, "output", "gives", "--expect"};
  }

  bool has(const std::string& name) const;
  /// Such as `the model takes "x" float32[1, 3]`.
  std::string describe() const;

  /// Splits `[NAME=]FILE`. The result cannot `read` yet.
  SavedTensor parse_flag(const std::string& flag) const;
  /// One for each place. Those without a name go, in order, to the places that no name claims.
  std::vector<SavedTensor> put_in_order(std::vector<SavedTensor> saved) const;

 private:
  TensorPlaces(const std::vector<TensorInfo>& tensors, const char* noun, const char* verb,
               const char* flag)
      : tensors_(tensors), noun_(noun), verb_(verb), flag_(flag) {}

  const std::vector<TensorInfo>& tensors_;
  std::string noun_;
  std::string verb_;
  std::string flag_;
};

struct InputFiles {
  uint32_t variant = 0;  ///< The one that has the files' shapes.
  std::vector<Bytes> inputs;
  std::vector<std::string> notes;  ///< For the user: what was converted.
};

/// Finds the variant that the tensors are for. float64 is converted where the model takes float32.
InputFiles bind_inputs(const std::vector<Variant>& variants, std::vector<SavedTensor> saved);

/// The same for the values of `--input [NAME=]FILE.npy` flags.
InputFiles read_input_files(const std::vector<Variant>& variants,
                            const std::vector<std::string>& flags);

/// Writes output_0.npy and so on into `folder`, which it makes if need be. Older files are replaced
/// only once all new ones are whole. Returns a line about each file.
std::string write_output_files(const std::vector<TensorInfo>& tensors,
                               const std::vector<Bytes>& outputs, const std::string& folder);

}  // namespace onnxc::runtime
