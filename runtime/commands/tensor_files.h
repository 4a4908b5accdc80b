#pragma once

// onnxc and the runner share this code for the files of `run` and `verify`. Failures throw `Error`.

#include <functional>
#include <string>
#include <vector>

#include "runtime/commands/npy.h"
#include "runtime/format/manifest.h"
#include "runtime/support/bytes.h"

namespace onnxc::runtime {

/// A SavedTensor is a tensor in one of the user's files, which `read` parses on demand.
struct SavedTensor {
  /// This names an input or output, and is empty if the tensor binds by position.
  std::string name;
  std::string source;  ///< Messages call the tensor by this: its file, or "FILE:ARRAY".
  std::function<HostTensor()> read;
};

/// TensorPorts stands for a model's inputs or its outputs, to which a flag's tensors bind.
class TensorPorts {
 public:
  static TensorPorts inputs(const Variant& variant) {
    return {callers_inputs(variant), "input", "takes", "--input"};
  }
  static TensorPorts outputs(const Variant& variant) {
    return {variant.outputs, "output", "gives", "--expect"};
  }

  bool has(const std::string& name) const;
  /// Returns a text such as `the model takes "x" float32[1, 3]`.
  std::string describe() const;

  /// Splits `[NAME=]FILE`. The caller must still set the result's `read`.
  SavedTensor parse_flag(const std::string& flag) const;
  /// Returns one tensor for each port. Unnamed tensors bind, in order, to the ports that no name
  /// claims.
  std::vector<SavedTensor> put_in_order(std::vector<SavedTensor> saved) const;

 private:
  TensorPorts(std::vector<TensorInfo> tensors, const char* noun, const char* verb, const char* flag)
      : tensors_(std::move(tensors)), noun_(noun), verb_(verb), flag_(flag) {}

  std::vector<TensorInfo> tensors_;
  std::string noun_;
  std::string verb_;
  std::string flag_;
};

struct InputFiles {
  uint32_t variant = 0;  ///< This variant has the files' shapes.
  std::vector<HostTensor> inputs;
  std::vector<std::string> notes;  ///< These notes tell the user what was converted.
};

/// Finds the variant that the tensors are for. float64 is converted where the model takes float32.
/// A model that draws random numbers also gets `seed`, or without that a fresh one.
InputFiles bind_inputs(const std::vector<Variant>& variants, std::vector<SavedTensor> saved,
                       std::optional<uint64_t> seed = std::nullopt);

/// Reads the files of `--input [NAME=]FILE.npy` flags, and binds them as `bind_inputs` does.
InputFiles read_input_files(const std::vector<Variant>& variants,
                            const std::vector<std::string>& flags,
                            std::optional<uint64_t> seed = std::nullopt);

/// Writes output_0.npy and so on into `folder`, which it makes if need be. Older files are replaced
/// only once all new ones are whole. Returns a line about each file.
std::string write_output_files(const std::vector<HostTensor>& outputs, const std::string& folder);

}  // namespace onnxc::runtime
