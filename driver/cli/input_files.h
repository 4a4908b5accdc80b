#pragma once

// These functions read tensors from `[NAME=]FILE` flags. A file is .npy, .npz or ONNX's .pb,
// or for an input of frames a JPEG or PNG picture.
// Tensors without a name bind, in order, to the inputs or outputs that no name claims. The
// functions throw UserError or runtime::Error.

#include <string>
#include <vector>

#include "ir/tensor.h"
#include "runtime/format/manifest.h"
#include "support/console.h"

namespace onnxc {

inline constexpr const char* kInputHelp =
    ".npy, .npz, .pb or a picture; files without a name bind in the model's order";

struct GivenInputs {
  uint32_t variant = 0;  ///< This variant has the tensors' shapes.
  std::vector<Tensor> tensors;
};

/// A model that draws random numbers also gets `seed`, or without that a fresh one.
GivenInputs read_inputs(const std::vector<runtime::Variant>& variants,
                        const std::vector<std::string>& flags, std::optional<int> seed,
                        Console& console);

/// Returns one tensor for each output. A tensor has a shape that the output can have, and may have
/// another element type.
std::vector<Tensor> read_expected_outputs(const runtime::Variant& variant,
                                          const std::vector<std::string>& flags);

}  // namespace onnxc
