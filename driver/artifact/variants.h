#pragma once

// One artifact holds a model at several sets of input shapes, its variants.

#include <map>
#include <span>
#include <string>
#include <vector>

#include "ir/task.h"
#include "runtime/format/manifest.h"

namespace onnxc {

/// This maps the names of symbolic dimensions to their extents.
using Dimensions = std::map<std::string, int64_t>;

/// A variant is the model at one set of input shapes, after the passes.
struct ModelVariant {
  TaskGraph program;
  Dimensions dimensions;
  std::string model_hash;
  std::string import_options;
};

/// Hashes the graph's text and its constants, so that `verify` can tell one model from another.
std::string hash_of_model(const Graph& imported);

/// Makes the last variant's constants share their memory with equal ones of the first.
void share_constants(std::vector<ModelVariant>& variants);

/// Returns the tasks of all variants in order, with the first variant's graph. Workloads are found
/// in the result, so that a task that several variants have is tuned and built once.
TaskGraph all_tasks(std::span<const ModelVariant> variants);

/// Returns a text such as "batch=4, length=128", which is empty if no dimension was bound.
std::string describe_dimensions(const runtime::Variant& variant);

/// Returns the variants that have all of the `wanted` extents. Throws UserError if there is none.
std::vector<uint32_t> variants_with(const runtime::Manifest& manifest, const Dimensions& wanted);

}  // namespace onnxc
