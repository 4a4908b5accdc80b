#pragma once

// A GPU's machine code can be kept in a file beside the artifact, so that loading needs no
// compiler. The file serves only the same PTX on the same kind of GPU and version of the driver.

#include <string>

#include "runtime/cuda/device.h"
#include "runtime/format/artifact.h"

namespace onnxc::runtime::cuda {

/// Returns the path of the precompiled file that belongs to the artifact at this path.
std::string precompiled_path(const std::string& artifact_path);

/// Returns the bytes of the artifact's precompiled file. Returns none if the file is missing, or
/// belongs to neither the artifact's owner, this user nor root.
SharedBytes read_precompiled(const std::string& artifact_path);

/// Returns the bytes of a precompiled file that the GPU has loaded: `older` if it fits, or else a
/// new one. Throws `Error`.
Bytes precompile(const LoadedArtifact& artifact, size_t ordinal, ByteView older);

/// Loads the artifact's kernels from the `precompiled` file if it fits and the driver takes it, or
/// else compiles their PTX. The context must be current. Throws `Error`.
OwnedModule load_kernels(const Context& context, const CudaDescription& gpu,
                         const LoadedArtifact& artifact, ByteView precompiled);

/// Tells whether any variant checks indices. The module then includes the kernel of
/// `FindingsRelay`.
bool has_checks(const Manifest& manifest);

}  // namespace onnxc::runtime::cuda
