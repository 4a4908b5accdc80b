#include "text_model.h"

#include <onnx/defs/parser.h>

#include "ir/evaluator.h"
#include "ir/verifier.h"

namespace onnxc::test {
namespace {

namespace fs = std::filesystem;

onnx::ModelProto parse(int opset, const std::string& graph) {
  const bool needs_microsoft = graph.find("com.microsoft") != std::string::npos;
  const std::string_view microsoft = needs_microsoft ? R"(, "com.microsoft" : 1)" : "";
  const std::string text = fmt::format(R"(<ir_version: 8, opset_import: ["" : {}{}]> model {})",
                                       opset, microsoft, graph);
  onnx::ModelProto model;
  const auto status = onnx::OnnxParser::Parse(model, text.c_str());
  if (!status.IsOK()) throw std::invalid_argument(status.ErrorMessage());
  return model;
}

}  // namespace

fs::path ScratchFolder::write(const std::string& name, std::string_view contents) const {
  fs::create_directories((path() / name).parent_path());
  return folder_.write(name, contents);
}

std::string model_file(int opset, const std::string& graph) {
  return parse(opset, graph).SerializeAsString();
}

std::string overloaded_model_file(const std::string& graph, const std::vector<std::string>& calls,
                                  const std::vector<Overload>& functions) {
  onnx::ModelProto model = parse(17, graph);
  for (int i = 0; const std::string& overload : calls)
    model.mutable_graph()->mutable_node(i++)->mutable_unknown_fields()->AddLengthDelimited(
        8, overload);
  for (int i = 0; const Overload& overload : functions) {
    onnx::AttributeProto attribute;
    attribute.set_name(overload.attribute);
    attribute.set_type(onnx::AttributeProto::FLOAT);
    attribute.set_f(overload.default_value);
    auto& fields = *model.mutable_functions(i++)->mutable_unknown_fields();
    fields.AddLengthDelimited(11, attribute.SerializeAsString());
    fields.AddLengthDelimited(13, overload.name);
  }
  return model.SerializeAsString();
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

std::string narrow_weights_model_file(int data_type, int64_t count, const std::string& bytes,
                                      bool is_raw) {
  onnx::ModelProto model =
      parse(21, "() => (float[] y) <int32[1] w = {0}> { y = Cast<to = 1>(w) }");
  onnx::TensorProto& weights = *model.mutable_graph()->mutable_initializer(0);
  weights.set_data_type(data_type);
  weights.set_dims(0, count);
  weights.clear_int32_data();
  if (is_raw) {
    weights.set_raw_data(bytes);
  } else {
    for (const unsigned char byte : bytes) weights.add_int32_data(byte);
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
  for (int64_t i = 0; i < tensor.size(); ++i) numbers[i] = tensor.float_at(i);
  return numbers;
}

std::vector<Tensor> run(const Graph& graph, const std::vector<Numbers>& inputs) {
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const TensorType& type = graph.type(graph.inputs[i].value);
    tensors.push_back(Tensor::generate(type, [&](int64_t offset) {
      const double number = i < inputs.size() ? inputs[i].at(offset) : offset + 1.0;
      return is_float(type.element) ? Scalar::from_float(number)
                                    : Scalar::from_integer(static_cast<int64_t>(number));
    }));
  }
  return evaluate(graph, tensors);
}

Tensor run_on(const Graph& graph, const std::vector<Given>& given) {
  std::vector<Tensor> inputs;
  for (const Given& input : given) {
    const ElementType type = graph.type(graph.inputs[inputs.size()].value).element;
    inputs.push_back(Tensor::generate({type, to_shape(input.shape)}, [&](int64_t i) {
      const double number = input.numbers.empty() ? i + 1.0 : input.numbers.at(i);
      return is_float(type) ? Scalar::from_float(number)
                            : Scalar::from_integer(static_cast<int64_t>(number));
    }));
  }
  return evaluate(graph, inputs).back();
}

}  // namespace onnxc::test
