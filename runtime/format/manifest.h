#pragma once

// These structs hold what graph.json says. docs/artifact.md describes the text.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace onnxc::runtime {

/// The types are in the order of the C API's `onnxc_type`.
enum class ElementType {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  Float32,
  Float64,
};

/// This tells where a launch's config came from. `Fixed` means that the task has nothing to tune.
enum class ConfigOrigin { Measured, Simulated, Estimated, Fallback, Fixed };

enum class Space { Input, Output, Arena, Weights };

// graph.json spells the enumerators with these names, in order. Types are spelled as numpy does.
inline constexpr std::array kElementTypeNames = {"bool",   "int8",    "int16",   "int32",
                                                 "int64",  "uint8",   "uint16",  "uint32",
                                                 "uint64", "float16", "float32", "float64"};
inline constexpr std::array kConfigOriginNames = {"measured", "simulated", "estimated", "fallback",
                                                  "fixed"};
inline constexpr std::array kSpaceNames = {"input", "output", "arena", "weights"};

inline const char* name_of(ElementType type) { return kElementTypeNames[size_t(type)]; }
inline const char* name_of(ConfigOrigin origin) { return kConfigOriginNames[size_t(origin)]; }
inline const char* name_of(Space space) { return kSpaceNames[size_t(space)]; }

size_t element_bytes(ElementType type);

/// A TensorInfo describes an input or output, which is dense and row-major. An empty shape is a
/// scalar.
struct TensorInfo {
  std::string name;
  ElementType type = ElementType::Float32;
  std::vector<int64_t> shape;
};

/// Throws if an extent is negative or the size does not fit 63 bits.
uint64_t byte_size(const TensorInfo& tensor);

/// Returns a text such as "float32[1, 3]".
std::string spell_type(const TensorInfo& tensor);

/// A BufferRef is a range of bytes that a kernel receives as an address.
struct BufferRef {
  Space space = Space::Arena;
  uint32_t index = 0;  ///< This numbers the input, output or arena, and is 0 for the weights.
  uint64_t offset = 0;
  uint64_t size = 0;
};

using Argument = std::variant<BufferRef, int64_t>;

struct Knob {
  std::string name;
  int64_t value = 0;
};

/// A LaunchConfig tells how a kernel was built. The runtime only reports it.
struct LaunchConfig {
  std::string template_name;
  std::vector<Knob> knobs;  ///< The knobs keep their order, and have distinct names.
  ConfigOrigin origin = ConfigOrigin::Fixed;
};

/// LayerInfo holds what reports need to know of a task as a whole. The runtime does not use it.
struct LayerInfo {
  std::string key_hash;        ///< This hashes the task's key, which covers its types and layouts.
  uint64_t bytes = 0;          ///< The task's inputs, weights and result have this size together.
  std::vector<int64_t> shape;  ///< The task's result has this shape.
  BufferRef result;
  std::string precision = {};  ///< Reports show this precision, such as "fp16" or "int8".
};

struct Launch {
  std::string kernel;  ///< The module exports the kernel under this name.
  std::string task;
  std::vector<std::string> nodes;  ///< The task computes these ONNX nodes.
  LaunchConfig config;
  uint64_t flops = 0;
  /// The grid counts blocks. An extent of 0 launches nothing.
  std::array<uint32_t, 3> grid = {1, 1, 1};
  std::array<uint32_t, 3> block = {1, 1, 1};  ///< A block has this many threads. A CPU ignores it.
  /// Each block gets this much dynamic shared memory. A CPU ignores it.
  uint64_t shared_bytes = 0;
  std::vector<Argument> arguments;
  /// Only the last launch of each task describes the layer.
  std::optional<LayerInfo> layer = std::nullopt;
};

/// Throws if the grid has 2^32 blocks or more.
uint32_t block_count(const Launch& launch);

/// `--dim` bound this symbolic dimension to this extent.
struct BoundDimension {
  std::string name;
  int64_t extent = 0;
};

/// An IndexCheck is a rule that run-time indices must keep. Launches look for indices that break
/// it, and the runtime then fails the run.
struct IndexCheck {
  std::string rule;       ///< The error message of a run that breaks the rule quotes this text.
  uint32_t findings = 0;  ///< This many of the variant's findings belong to this check.
};

/// A finding is an index that breaks its rule, or this value if there is none.
inline constexpr int64_t kNoFinding = INT64_MIN;

/// A variant is the model at one set of input shapes. Arenas and scratch hold garbage when a run
/// starts.
struct Variant {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<uint64_t> arena_bytes;
  uint64_t thread_scratch_bytes = 0;
  std::vector<Launch> launches;
  std::vector<BoundDimension> dimensions = {};
  /// This hashes the graph and weights as imported, and is empty for a single task.
  std::string model_hash = {};
  std::vector<IndexCheck> checks = {};
  /// The launches leave the checks' findings in this range of an arena, as int64 in the order of
  /// the checks.
  BufferRef findings = {};
};

inline size_t finding_count(const Variant& variant) {
  return variant.findings.size / sizeof kNoFinding;
}

/// A device must offer all of this to run the artifact.
struct DeviceRequirements {
  std::string backend = "cpu";  ///< The back end is "cpu", "cuda" or "opencl".
  /// For a CPU this is "x86-64", "aarch64" or "armv7". For CUDA it is the least compute capability,
  /// such as "sm_62", and for OpenCL "opencl-1.1".
  std::string architecture;
  std::vector<std::string>
      /// These are CPU features as LLVM spells them, without the "+", or OpenCL extensions.
      features;
};

struct Manifest {
  std::string producer;
  std::string target;  ///< The runtime only reports this name, such as "x86-64:x86-64-v3".
  DeviceRequirements device;
  std::string module_name = "module.so";
  /// There is at least one variant. All share the module and the weights.
  std::vector<Variant> variants;
  /// Reports read this text of a target file, which may be empty.
  std::string target_description = {};
  // Reports read the compiler's --precision and --keep-fp32 here. They are empty if they were not
  // given.
  std::string precision = {};
  std::vector<std::string> keep_fp32 = {};
};

inline constexpr const char* kManifestName = "graph.json";
inline constexpr const char* kWeightsName = "weights.bin";

/// Throws `Error` unless every size is representable and every argument lies inside its space.
void validate_manifest(const Manifest& manifest, uint64_t weights_bytes);

}  // namespace onnxc::runtime
