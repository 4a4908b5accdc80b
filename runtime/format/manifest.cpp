#include "runtime/format/manifest.h"

#include <algorithm>
#include <set>

#include "runtime/support/bytes.h"
#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace onnxc::runtime {
namespace {

/// A plain tar header holds a name of at most this length.
constexpr size_t kMaxMemberName = 100;

[[noreturn]] void reject_as_invalid(const std::string& reason) {
  throw Error(ErrorKind::InvalidArtifact, std::string(kManifestName) + " is invalid: " + reason);
}

/// The module's name becomes a path when an unpacked artifact is loaded, so it must stay in that
/// folder.
void validate_module_name(const std::string& name) {
  const bool plain =
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") == std::string::npos;
  if (!plain || name.empty() || name.size() > kMaxMemberName || name[0] == '.' ||
      name == kManifestName || name == kWeightsName) {
    reject_as_invalid("'" + name + "' cannot be the module's name");
  }
}

std::vector<uint64_t> byte_sizes(const std::vector<TensorInfo>& tensors) {
  std::vector<uint64_t> sizes(tensors.size());
  std::transform(tensors.begin(), tensors.end(), sizes.begin(), byte_size);
  return sizes;
}

/// This holds the size of each buffer, indexed by space and then by index.
using SpaceSizes = std::array<std::vector<uint64_t>, kSpaceNames.size()>;

/// Checks that a range lies inside its buffer. The error names `user` as the one who takes the
/// range.
void validate_buffer(const std::string& user, const BufferRef& buffer, const SpaceSizes& spaces) {
  const std::vector<uint64_t>& sizes = spaces[size_t(buffer.space)];
  const bool exists = buffer.index < sizes.size();
  if (exists && range_fits(buffer.offset, buffer.size, sizes[buffer.index])) return;
  reject_as_invalid(
      user + " takes " + std::to_string(buffer.size) + " bytes at offset " +
      std::to_string(buffer.offset) + " of " + name_of(buffer.space) + " " +
      std::to_string(buffer.index) + ", which " +
      (exists ? "has " + std::to_string(sizes[buffer.index]) + " bytes" : "does not exist"));
}

void validate_checks(const Variant& variant, const SpaceSizes& spaces) {
  uint64_t bytes = 0;
  for (const IndexCheck& check : variant.checks)
    bytes += check.findings * uint64_t{sizeof kNoFinding};
  const BufferRef& findings = variant.findings;
  if (findings.size != bytes || findings.space != Space::Arena ||
      findings.offset % sizeof kNoFinding != 0) {
    reject_as_invalid("the findings are not an aligned range of an arena that suits the checks");
  }
  if (bytes != 0) validate_buffer("the list of findings", findings, spaces);
}

void validate_launch(const Launch& launch, const SpaceSizes& spaces) {
  if (launch.kernel.empty()) reject_as_invalid("task '" + launch.task + "' names no kernel");
  block_count(launch);
  if (std::count(launch.block.begin(), launch.block.end(), 0) != 0) {
    reject_as_invalid("kernel '" + launch.kernel + "' has blocks without threads");
  }
  std::set<std::string_view> knobs;
  for (const Knob& knob : launch.config.knobs) {
    if (!knobs.insert(knob.name).second) {
      reject_as_invalid("kernel '" + launch.kernel + "' has two knobs named '" + knob.name + "'");
    }
  }
  for (const Argument& argument : launch.arguments) {
    if (const auto* buffer = std::get_if<BufferRef>(&argument)) {
      validate_buffer("kernel '" + launch.kernel + "'", *buffer, spaces);
    }
  }
}

}  // namespace

size_t element_bytes(ElementType type) {
  switch (type) {
    case ElementType::Bool:
    case ElementType::Int8:
    case ElementType::UInt8: return 1;
    case ElementType::Int16:
    case ElementType::UInt16:
    case ElementType::Float16: return 2;
    case ElementType::Int32:
    case ElementType::UInt32:
    case ElementType::Float32: return 4;
    case ElementType::Int64:
    case ElementType::UInt64:
    case ElementType::Float64: return 8;
  }
  reject_as_invalid("unknown element type");
}

uint64_t byte_size(const TensorInfo& tensor) {
  if (!tensor.shape.empty()) {
    const int64_t least = *std::min_element(tensor.shape.begin(), tensor.shape.end());
    if (least < 0) reject_as_invalid("tensor '" + tensor.name + "' has a negative extent");
    if (least == 0) return 0;
  }
  int64_t size = element_bytes(tensor.type);
  for (const int64_t extent : tensor.shape) {
    if (extent > INT64_MAX / size) reject_as_invalid("tensor '" + tensor.name + "' is too large");
    size *= extent;
  }
  return size;
}

std::string spell_type(const TensorInfo& tensor) {
  return std::string(name_of(tensor.type)) + "[" + join_numbers(tensor.shape) + "]";
}

uint32_t block_count(const Launch& launch) {
  uint64_t count = 1;
  for (const uint32_t extent : launch.grid) {
    count *= extent;
    if (count > UINT32_MAX) reject_as_invalid("kernel '" + launch.kernel + "' has too many blocks");
  }
  return count;
}

void validate_manifest(const Manifest& manifest, uint64_t weights_bytes) {
  validate_module_name(manifest.module_name);
  if (manifest.variants.empty()) reject_as_invalid("it has no variant");
  for (const Variant& variant : manifest.variants) {
    const SpaceSizes spaces = {byte_sizes(variant.inputs), byte_sizes(variant.outputs),
                               variant.arena_bytes, std::vector<uint64_t>{weights_bytes}};
    if (variant.thread_scratch_bytes > UINT32_MAX)
      reject_as_invalid("a thread's scratch is too large");
    for (const Launch& launch : variant.launches) validate_launch(launch, spaces);
    validate_checks(variant, spaces);
  }
}

}  // namespace onnxc::runtime
