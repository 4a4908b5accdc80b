#include "text_model.h"

#include <onnx/defs/parser.h>

#include <cstdlib>
#include <fstream>

#include "ir/evaluator.h"
#include "ir/verifier.h"

namespace onnxc::testing {
namespace {

namespace fs = std::filesystem;

onnx::ModelProto parse(int opset, const std::string& graph) {
  const std::string text =
      fmt::format(R"(<ir_version: 8, opset_import: ["" : {}]> model {})", opset, graph);
  onnx::ModelProto model;
  const auto status = onnx::OnnxParser::Parse(model, text.c_str());
  if (!status.IsOK()) throw std::invalid_argument(status.ErrorMessage());
  return model;
}

}  // namespace

ScratchFolder::ScratchFolder() {
  std::string pattern = fs::temp_directory_path() / "onnxc-frontend-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path ScratchFolder::write(const std::string& name, std::string_view contents) const {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << contents;
  return file;
}

std::string model_file(int opset, const std::string& graph) {
  return parse(opset, graph).SerializeAsString();
}

std::string external_data_model_file(const std::map<std::string, std::string>& entries) {
  onnx::ModelProto model = parse(17, "() => (float[] y) <float[2] w = {0, 0}> { y = Identity(w) }");
  onnx::TensorProto& weights = *model.mutable_graph()->mutable_initializer(0);
  weights.clear_float_data();
  weights.set_data_location(onnx::TensorProto::EXTERNAL);
  for (const auto& [key, value] : entries) {
    onnx::StringStringEntryProto& entry = *weights.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
  return model.SerializeAsString();
}

Graph import_text(int opset, const std::string& graph, const ImportOptions& options) {
  const ScratchFolder folder;
  Graph imported = import_onnx(folder.write("model.onnx", model_file(opset, graph)), options);
  verify(imported);
  return imported;
}

Numbers numbers_of(const Tensor& tensor) {
  Numbers numbers(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) numbers[i] = tensor.real_at(i);
  return numbers;
}

std::vector<Tensor> run(const Graph& graph, const std::vector<Numbers>& inputs) {
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const TensorType& type = graph.type(graph.inputs[i].value);
    tensors.push_back(Tensor::generate(type, [&](int64_t offset) {
      const double number = i < inputs.size() ? inputs[i].at(offset) : offset + 1.0;
      return is_float(type.element) ? Scalar::from_real(number)
                                    : Scalar::from_integer(static_cast<int64_t>(number));
    }));
  }
  return evaluate(graph, tensors);
}

}  // namespace onnxc::testing
