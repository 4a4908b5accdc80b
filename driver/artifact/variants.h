#pragma once

// One artifact holds a model at several sets of input shapes, its variants.

#include <map>
#include <span>
#include <string>
#include <vector>

#include "ir/task.h"
#include "runtime/format/manifest.h"

namespace onnxc {

/// An extent for each of some symbolic dimensions.
using Dimensions = std::map<std::string, int64_t>;

/// The model at one set of shapes, after the passes.
struct ModelVariant {
  TaskGraph program;
  Dimensions dimensions;
  std::string model_hash;
};

/// Tells one model from another: a hash of the graph's text and of its constants.
std::string hash_of_model(const Graph& imported);

/// Makes the last variant's constants share their memory with equal ones of the first.
void share_constants(std::vector<ModelVariant>& variants);

/// The tasks of all variants in order, with the first one's graph. Workloads are found in this, so
/// that a task that several variants have is tuned and built once.
TaskGraph all_tasks(std::span<const ModelVariant> variants);

/// "batch=4, length=128"; empty if no dimension was bound.
std::string describe_dimensions(const runtime::Variant& variant);

/// The variants that have all of the `wanted` extents. Throws UserError if there is none.
std::vector<uint32_t> variants_with(const runtime::Manifest& manifest, const Dimensions& wanted);

}  // namespace onnxc
