#pragma once

// These structs hold what graph.json says. docs/artifact.md describes the text.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/format/plan.h"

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

// graph.json spells the enumerators with these names, in order. Types are spelled as numpy does.
inline constexpr std::array kElementTypeNames = {"bool",   "int8",    "int16",   "int32",
                                                 "int64",  "uint8",   "uint16",  "uint32",
                                                 "uint64", "float16", "float32", "float64"};
inline constexpr std::array kConfigOriginNames = {"measured", "simulated", "estimated", "fallback",
                                                  "fixed"};

inline const char* name_of(ElementType type) { return kElementTypeNames[size_t(type)]; }
inline const char* name_of(ConfigOrigin origin) { return kConfigOriginNames[size_t(origin)]; }

size_t element_bytes(ElementType type);

/// This stands in a shape for an extent that an `OpenAxis` describes.
inline constexpr int64_t kOpenExtent = -1;
/// This is the `max` of an axis that has no declared bound.
inline constexpr int64_t kUnbounded = INT64_MAX;

/// An OpenAxis is an axis whose extent differs from run to run.
struct OpenAxis {
  uint32_t axis = 0;
  /// For an input or a state, the runtime sets this register, which no other axis of those has. For
  /// an output, the plan sets it.
  Register extent;
  std::string label = {};  ///< This is ONNX's `dim_param`. It may be empty or repeated.
  /// An input outside these bounds is refused. If every axis of a tensor has a `max`, a GPU's
  /// memory for it is reserved at once.
  int64_t min = 0;
  int64_t max = kUnbounded;
  int64_t typical = 1;  ///< The typical extents of all the inputs suit each other.
};

/// A TensorInfo describes an input or output, which is dense and row-major. An empty shape is a
/// scalar.
struct TensorInfo {
  std::string name;
  ElementType type = ElementType::Float32;
  std::vector<int64_t> shape;
  /// There is one for each `kOpenExtent` of the shape, in order.
  std::vector<OpenAxis> open_axes = {};
};

/// Throws if an extent is negative or the size does not fit 63 bits.
uint64_t byte_size(const TensorInfo& tensor);

/// Returns nothing if an extent is negative or the size does not fit 63 bits.
std::optional<uint64_t> byte_size(ElementType type, const std::vector<int64_t>& shape);
/// Returns the bytes at the largest extents, or nothing if an axis has no bound.
std::optional<uint64_t> largest_byte_size(const TensorInfo& tensor);

/// Tells whether the shape has the tensor's fixed extents, and open ones within their bounds.
bool takes_shape(const TensorInfo& tensor, const std::vector<int64_t>& shape);
/// Throws unless the tensor takes the shape. The error calls it a `noun`, such as "input".
void check_shape(const TensorInfo& tensor, const std::vector<int64_t>& shape, const char* noun);

/// Returns a text such as "float32[1, 3]" or "int64[batch, seq=1..512, ?]".
std::string spell_type(const TensorInfo& tensor);
/// Returns a text such as "8 bytes at offset 64 of arena 1".
std::string spell_range(const BufferRef& range);

/// A kernel receives a range as an address, and a size as an int64.
using Argument = std::variant<ByteRange, Size>;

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
/// Its sizes, like a launch's `flops`, are constants or registers of the prologue.
struct LayerInfo {
  std::string key_hash;     ///< This hashes the task's key, which covers its types and layouts.
  Size bytes;               ///< The task's inputs, weights and result have this size together.
  std::vector<Size> shape;  ///< The task's result has this shape.
  ByteRange result;
  std::string precision = {};  ///< Reports show this precision, such as "fp16" or "int8".
};

/// A launch with a Repetition is started `count` times, each after the one before has ended.
struct Repetition {
  Size count;
  uint32_t argument = 0;  ///< The argument at this position is 0, and rises by one each time.
};

struct Launch {
  std::string kernel;  ///< The module exports the kernel under this name.
  std::string task;
  std::vector<std::string> nodes;  ///< The task computes these ONNX nodes.
  LaunchConfig config;
  Size flops = 0;
  /// The grid counts blocks. An extent of 0 launches nothing.
  std::array<Size, 3> grid = {1, 1, 1};
  std::array<uint32_t, 3> block = {1, 1, 1};  ///< A block has this many threads. A CPU ignores it.
  /// Each block gets this much dynamic shared memory. A CPU ignores it.
  uint64_t shared_bytes = 0;
  std::vector<Argument> arguments;
  /// Only the last launch of each task describes the layer.
  std::optional<LayerInfo> layer = std::nullopt;
  /// These are the positions of the arguments that the kernel may write, in rising order. If there
  /// are none, it may write them all.
  std::vector<uint32_t> writes = {};
  std::optional<Repetition> repeat = std::nullopt;
};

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

/// A State is an input that the executor keeps, and that each successful run replaces with an
/// output. Shapes are in the model's own order of axes, whatever `outer_axis` is.
struct State {
  /// This has the input's name. The runtime sets the registers of its open axes before the
  /// prologue, to 0 if the state is fresh. The prologue of a fresh state then gives them their
  /// first extents, and the runtime reserves the state and fills it with zeros.
  TensorInfo tensor;
  std::string output_name;
  uint32_t arena = 0;  ///< The state lies at the start of this arena, which holds nothing else.
  Register fresh;      ///< The runtime sets this to 1 after creation or a reset, and else to 0.
  /// When the steps end, the next value lies at the start of this arena. If that is not `arena`,
  /// the two exchange their memory. No two states have the same one.
  uint32_t next_arena = 0;
  std::vector<Size> next_shape = {};
  /// The state is stored with this axis moved to the front, so that appending along it is
  /// contiguous.
  uint32_t outer_axis = 0;
};

/// A variant is the model at one set of input shapes, which may have open axes. Scratch, and arenas
/// other than those of states, hold garbage when a run starts.
struct Variant {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// The arenas and the scratch start with these sizes, and a plan may make them grow.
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
  /// Without a plan the launches run in order, and the variant has no open axis and no state.
  std::optional<Plan> plan = std::nullopt;
  /// All variants have the same states in the same order, though their shapes may differ.
  std::vector<State> states = {};
  /// Only `verify` reads this text. It is empty if the inputs and outputs imply the options.
  std::string import_options = {};
  /// On CUDA, blocks count in this memory to find which of them ends last. It is zero before each
  /// launch, because each launch leaves it so.
  uint32_t counter_bytes = 0;
};

/// Tells whether the variant's last input is a `RandomSeed`.
bool draws_random_numbers(const Variant& variant);
/// Returns the inputs that a caller gives, which are all but the seed.
std::vector<TensorInfo> callers_inputs(const Variant& variant);

inline size_t finding_count(const Variant& variant) {
  return variant.findings.size / sizeof kNoFinding;
}

/// Tells whether the variant is *straight*: its launches depend on shapes alone, and the host has
/// nothing to do between them. A variant without a plan is.
bool is_straight(const Variant& variant);
/// Tells whether the host must wait for a run, even if all its buffers are on the device.
bool needs_host(const Variant& variant);

/// Returns where an output lies if only the run knows its size, and else null.
const LateOutput* late_output(const Variant& variant, size_t output);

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

/// This is one of the model's `metadata_props`. Either text may hold null characters.
struct MetadataEntry {
  std::string key;
  std::string value;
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
  std::vector<MetadataEntry> metadata = {};
  /// Reports read here what the compiler's quantiser found each layer to cost. It may be empty.
  std::string layer_costs = {};
};

inline constexpr const char* kManifestName = "graph.json";
inline constexpr const char* kWeightsName = "weights.bin";

[[noreturn]] void reject_as_invalid(const std::string& reason);

/// Throws `Error` unless every size is representable, every register and index exists, and every
/// range that is known before a run lies inside its buffer.
void validate_manifest(const Manifest& manifest, uint64_t weights_bytes);

}  // namespace onnxc::runtime
