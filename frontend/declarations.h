#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "frontend/model.h"

namespace onnxc {

/// Declarations are what a model's file says of itself. Nothing has checked them against its nodes.
struct Declarations {
  int64_t ir_version = 0;
  std::string producer_name;
  std::string domain;
  std::optional<int64_t> model_version;
  std::string doc_string;
  std::string graph_name;
  std::string graph_doc_string;
  std::map<std::string, std::string> metadata;

  std::vector<OnnxInput> inputs;
  std::vector<OnnxInput> overridable_inputs;  ///< Each of these has an initializer as its default.
  std::vector<OnnxInput> outputs;
  /// The tensors of all graphs and functions name these files as their external data.
  std::set<std::string> data_files;
};

/// Reads a model's declarations, and throws UserError if `file` holds no model.
Declarations read_declarations(const std::filesystem::path& file);

}  // namespace onnxc
