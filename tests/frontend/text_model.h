#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/import.h"
#include "support/temporary_folder.h"

namespace onnxc::test {

/// A new folder that goes, with its contents, when this does.
class ScratchFolder {
 public:
  std::filesystem::path path() const { return folder_.path(); }
  /// Makes the folders in `name` too, and returns the file's path.
  std::filesystem::path write(const std::string& name, std::string_view contents) const;

 private:
  TemporaryFolder folder_;
};

/// The file of a model whose graph is given in ONNX's text syntax, from its inputs on.
std::string model_file(int opset, const std::string& graph);

/// What ONNX's text syntax cannot yet say of a function.
struct Overload {
  std::string name;
  std::string attribute;
  float default_value;
};

/// Like model_file, with the overload that each node calls and that each function is.
std::string overloaded_model_file(const std::string& graph, const std::vector<std::string>& calls,
                                  const std::vector<Overload>& functions);

/// The file of a model whose output is the float[2] initializer "w", stored as `entries` say.
std::string external_data_model_file(const std::map<std::string, std::string>& entries);

/// The file of a model that casts an initializer of `count` elements of a narrow type to float.
/// Unless they are raw data, each of the bytes is an entry of `int32_data`.
std::string narrow_weights_model_file(int data_type, int64_t count, const std::string& bytes,
                                      bool is_raw);

/// Imports and verifies.
Graph import_text(int opset, const std::string& graph, const ImportOptions& options = {});

using Numbers = std::vector<double>;

Numbers numbers_of(const Tensor& tensor);

/// The graph's outputs. Inputs past those given hold 1, 2, 3, ...
std::vector<Tensor> run(const Graph& graph, const std::vector<Numbers>& inputs = {});

struct Given {
  FixedShape shape;
  Numbers numbers;  ///< By default 1, 2, 3, ...
};

/// The last output of a graph whose inputs may have open axes.
Tensor run_on(const Graph& graph, const std::vector<Given>& given);

}  // namespace onnxc::test
