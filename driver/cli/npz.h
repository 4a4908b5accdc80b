#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace onnxc {

struct NpzArray {
  std::string name;
  std::string npy;  ///< These are the bytes of a .npy file.
};

/// Returns the arrays in what numpy.savez or numpy.savez_compressed wrote, in their order. Throws
/// UserError.
std::vector<NpzArray> unpack_npz(std::string_view archive);

}  // namespace onnxc
