#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace onnxc {

enum class Precision {
  AsModel,  ///< Float16 is used only where the model has it.
  Fp32,     ///< Float16 is used only for the model's inputs, outputs and Casts.
  Fp16,
  Tf32,  ///< As Fp32, but tensor cores may round the factors of products to TF32.
  // The quantiser rewrites the graph for these two. To the passes they mean the same as Fp32.
  Int8,
  Int4,
};

/// Returns the value of `--precision` that stands for `precision`, or "" for AsModel.
std::string_view name_of(Precision precision);
/// This is the inverse of `name_of`.
std::optional<Precision> precision_named(std::string_view name);

/// These options say what the user allows to be rounded.
struct PrecisionOptions {
  Precision precision = Precision::AsModel;
  /// A task stays in Float32 if it holds an ONNX node whose name matches one of these patterns.
  std::vector<std::string> keep_fp32;

  bool allows_half(const Value& value) const;
  bool keeps(const Node& node) const;
};

/// Returns whether `pattern` equals `name` or matches it as a shell glob, where `*` also matches
/// `/`.
bool matches_node_name(const std::string& pattern, const std::string& name);

/// Returns Float16 if most of the graph's convolutions will have such factors, and else Float32.
ElementType image_storage_type(const Graph& graph, const PrecisionOptions& options);

}  // namespace onnxc
