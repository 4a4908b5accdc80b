// This file converts protobuf's classes to the plain structs of model.h.

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/unknown_field_set.h>
#include <onnx/onnx_pb.h>

#include <fstream>
#include <unordered_set>

#include "frontend/declarations.h"
#include "frontend/file_census.h"
#include "frontend/file_kind.h"
#include "frontend/limits.h"
#include "frontend/messages.h"
#include "frontend/model.h"
#include "frontend/tensor_file.h"

namespace onnxc {
namespace {

namespace fs = std::filesystem;

std::string normal_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

// These fields are read by number, because the oldest ONNX library that we support lacks them.
constexpr int kNodeOverload = 8;
constexpr int kFunctionDefaults = 11;
constexpr int kFunctionOverload = 13;

/// Returns the strings or messages in field `number`, even if the library's schema lacks that
/// field.
std::vector<std::string> numbered_field(const google::protobuf::MessageLite& message, int number) {
  google::protobuf::UnknownFieldSet fields;
  check(fields.ParseFromString(message.SerializeAsString()), "a message that was read parses");
  std::vector<std::string> entries;
  for (int i = 0; i < fields.field_count(); ++i)
    if (const auto& field = fields.field(i);
        field.number() == number && field.type() == field.TYPE_LENGTH_DELIMITED)
      entries.emplace_back(field.length_delimited());
  return entries;
}

std::string numbered_string(const google::protobuf::MessageLite& message, int number) {
  const std::vector<std::string> entries = numbered_field(message, number);
  return entries.empty() ? "" : entries.back();
}

/// Takes the low `width` bytes of each element, since ONNX widens narrow types in its typed fields.
template <typename T>
Bytes low_bytes(const google::protobuf::RepeatedField<T>& field, size_t width) {
  Bytes bytes(field.size() * width);
  for (int i = 0; i < field.size(); ++i) std::memcpy(&bytes[i * width], &field[i], width);
  return bytes;
}

Bytes inline_bytes(const onnx::TensorProto& tensor, ElementType type) {
  if (!tensor.raw_data().empty()) {
    const auto raw = std::as_bytes(std::span(tensor.raw_data()));
    return {raw.begin(), raw.end()};
  }
  const size_t width = byte_size(type);
  switch (type) {
    case ElementType::Float32: return low_bytes(tensor.float_data(), width);
    case ElementType::Float64: return low_bytes(tensor.double_data(), width);
    case ElementType::Int64: return low_bytes(tensor.int64_data(), width);
    case ElementType::UInt32:
    case ElementType::UInt64: return low_bytes(tensor.uint64_data(), width);
    default: return low_bytes(tensor.int32_data(), width);
  }
}

ExternalTensor external_tensor(const onnx::TensorProto& tensor, TensorType type,
                               const fs::path& model) {
  ExternalTensor external{std::move(type), model, {}};
  for (const auto& entry : tensor.external_data()) external.entries[entry.key()] = entry.value();
  return external;
}

NarrowTensor narrow_tensor(const onnx::TensorProto& tensor, const NarrowType& type, Shape shape,
                           const fs::path& model) {
  // A typed field has whole bytes for the elements whose width does not divide a byte's.
  const int bits = tensor.int32_data_size() > 0 && 8 % type.bits != 0
                       ? static_cast<int>(round_up(type.bits, 8))
                       : type.bits;
  const TensorType list{ElementType::UInt8, {ceil_div(element_count(shape) * bits, 8)}};
  if (tensor.data_location() == onnx::TensorProto::EXTERNAL)
    return {&type, std::move(shape), type.bits, external_tensor(tensor, list, model)};
  return {&type, std::move(shape), bits,
          tensor_from_bytes(list, inline_bytes(tensor, code_type(type)))};
}

/// Converts a tensor and empties `source`, so that only one tensor at a time is held twice.
StoredTensor take_tensor(onnx::TensorProto& source, const fs::path& model) {
  onnx::TensorProto tensor;
  tensor.Swap(&source);
  try {
    const Shape shape(tensor.dims().begin(), tensor.dims().end());
    element_count(shape);  // This throws if the shape is impossible.
    if (const NarrowType* narrow = narrow_type_of(tensor.data_type()))
      return narrow_tensor(tensor, *narrow, shape, model);
    const TensorType type{element_type_of(tensor.data_type()), shape};
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL)
      return external_tensor(tensor, type, model);
    return tensor_from_bytes(type, inline_bytes(tensor, type.element));
  } catch (const Unsupported& error) {
    return UnreadableTensor{
        fmt::format("{}; export the model in float32 or float16", error.what())};
  } catch (const UserError& error) {
    return UnreadableTensor{fmt::format("{}; export the model again", error.what())};
  }
}

OnnxGraph take_graph(onnx::GraphProto& source, const fs::path& model);

Subgraph take_subgraph(onnx::GraphProto& source, const fs::path& model) {
  OnnxGraph graph = take_graph(source, model);
  std::unordered_set<std::string_view> defined;
  for (const OnnxInput& input : graph.inputs) defined.insert(input.name);
  for (const auto& [name, tensor] : graph.initializers) defined.insert(name);
  for (const OnnxNode& node : graph.nodes) defined.insert(node.outputs.begin(), node.outputs.end());
  const auto capture = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names)
      if (!defined.contains(name)) graph.captures.insert(name);
  };
  for (const OnnxNode& node : graph.nodes) capture(node.reads);
  capture(graph.outputs);
  return std::make_shared<const OnnxGraph>(std::move(graph));
}

Attribute take_attribute(onnx::AttributeProto& attribute, const fs::path& model) {
  if (!attribute.ref_attr_name().empty()) return AttributeReference{attribute.ref_attr_name()};
  switch (attribute.type()) {
    case onnx::AttributeProto::INT: return attribute.i();
    case onnx::AttributeProto::FLOAT: return attribute.f();
    case onnx::AttributeProto::STRING: return attribute.s();
    case onnx::AttributeProto::TENSOR: return take_tensor(*attribute.mutable_t(), model);
    case onnx::AttributeProto::INTS:
      return std::vector<int64_t>(attribute.ints().begin(), attribute.ints().end());
    case onnx::AttributeProto::FLOATS:
      return std::vector<float>(attribute.floats().begin(), attribute.floats().end());
    case onnx::AttributeProto::STRINGS:
      return std::vector<std::string>(attribute.strings().begin(), attribute.strings().end());
    case onnx::AttributeProto::GRAPH: return take_subgraph(*attribute.mutable_g(), model);
    default: return OpaqueAttribute{};
  }
}

OnnxNode take_node(onnx::NodeProto& source, const fs::path& model) {
  OnnxNode node{.name = source.name(),
                .domain = normal_domain(source.domain()),
                .op_type = source.op_type(),
                .inputs = {source.input().begin(), source.input().end()},
                .outputs = {source.output().begin(), source.output().end()}};
  for (const std::string& output : node.outputs)
    if (node.name.empty()) node.name = output;
  for (onnx::AttributeProto& attribute : *source.mutable_attribute())
    node.attributes.insert_or_assign(attribute.name(), take_attribute(attribute, model));
  source.clear_attribute();
  node.overload = numbered_string(source, kNodeOverload);

  node.reads = node.inputs;
  std::erase(node.reads, "");
  for (const auto& [name, attribute] : node.attributes)
    if (const auto* graph = std::get_if<Subgraph>(&attribute))
      node.reads.insert(node.reads.end(), (*graph)->captures.begin(), (*graph)->captures.end());
  return node;
}

OnnxInput read_input(const onnx::ValueInfoProto& source) {
  OnnxInput input{.name = source.name()};
  if (!source.type().has_tensor_type()) return input;
  const auto& type = source.type().tensor_type();
  input.data_type = type.elem_type();
  if (!type.has_shape()) return input;
  input.shape.emplace();
  for (const auto& dimension : type.shape().dim()) {
    // Some converters write an unknown extent as -1.
    const bool is_fixed = dimension.has_dim_value() && dimension.dim_value() >= 0;
    input.shape->push_back(is_fixed ? Dimension{.extent = dimension.dim_value()}
                                    : Dimension{.name = dimension.dim_param()});
  }
  return input;
}

OnnxGraph take_graph(onnx::GraphProto& source, const fs::path& model) {
  OnnxGraph graph;
  const auto add_initializer = [&](const std::string& name, StoredTensor tensor) {
    const auto [entry, is_new] = graph.initializers.emplace(name, std::move(tensor));
    if (!is_new) entry->second = UnreadableTensor{"it is stored twice; export the model again"};
  };
  for (onnx::TensorProto& tensor : *source.mutable_initializer()) {
    const std::string name = tensor.name();
    add_initializer(name, take_tensor(tensor, model));
  }
  for (const onnx::SparseTensorProto& tensor : source.sparse_initializer())
    add_initializer(tensor.values().name(),
                    UnreadableTensor{"sparse tensors are not supported; export dense weights"});
  for (const onnx::ValueInfoProto& input : source.input())
    (graph.initializers.contains(input.name()) ? graph.overridable_inputs : graph.inputs)
        .push_back(read_input(input));
  for (const onnx::ValueInfoProto& output : source.output()) graph.outputs.push_back(output.name());
  for (onnx::NodeProto& node : *source.mutable_node())
    graph.nodes.push_back(take_node(node, model));
  return graph;
}

/// Returns `opsets`, updated with those that a model or a function imports.
template <typename Importer>
Opsets with_imports(Opsets opsets, const Importer& source) {
  for (const onnx::OperatorSetIdProto& opset : source.opset_import())
    opsets[normal_domain(opset.domain())] = opset.version();
  return opsets;
}

OnnxFunction take_function(onnx::FunctionProto& source, const Opsets& outer,
                           const fs::path& model) {
  OnnxFunction function{.opsets = with_imports(outer, source),
                        .attribute_names = {source.attribute().begin(), source.attribute().end()}};
  for (const std::string& name : source.input()) function.body.inputs.push_back({.name = name});
  function.body.outputs = {source.output().begin(), source.output().end()};
  for (onnx::NodeProto& node : *source.mutable_node())
    function.body.nodes.push_back(take_node(node, model));
  for (const std::string& bytes : numbered_field(source, kFunctionDefaults)) {
    onnx::AttributeProto attribute;
    require(attribute.ParseFromString(bytes),
            "an attribute of the function {} is damaged; export the model again",
            quote(source.name()));
    function.attribute_names.insert(attribute.name());
    function.defaults.emplace(attribute.name(), take_attribute(attribute, model));
  }
  return function;
}

bool parse_model(const fs::path& file, onnx::ModelProto& model) {
  if (std::cmp_greater(fs::file_size(file), kMaxFileBytes)) return false;
  require_within_limits(file);
  std::ifstream stream(file, std::ios::binary);
  google::protobuf::io::IstreamInputStream buffered(&stream);
  google::protobuf::io::CodedInputStream input(&buffered);
  input.SetRecursionLimit(kMaxMessageDepth);
  return model.ParseFromCodedStream(&input) && input.ConsumedEntireMessage();
}

onnx::ModelProto parsed_model(const fs::path& file) {
  require_readable_file(file);
  onnx::ModelProto source;
  // The opsets come after the graph in the file, so a file that is cut off there still parses.
  if (!parse_model(file, source) || !source.has_graph() || source.opset_import().empty())
    throw UserError("{}", explain_non_model(file));
  return source;
}

std::map<std::string, std::string> metadata_of(const onnx::ModelProto& model) {
  std::map<std::string, std::string> metadata;
  for (const auto& entry : model.metadata_props()) metadata[entry.key()] = entry.value();
  return metadata;
}

/// A DataFiles gathers the locations of all the external data that `read_model` could load.
struct DataFiles {
  std::set<std::string> locations;

  void visit(const onnx::TensorProto& tensor) {
    if (tensor.data_location() != onnx::TensorProto::EXTERNAL) return;
    for (const auto& entry : tensor.external_data())
      if (entry.key() == "location") locations.insert(entry.value());
  }
  void visit(const onnx::AttributeProto& attribute) {
    if (attribute.has_t()) visit(attribute.t());
    if (attribute.has_g()) visit(attribute.g());
  }
  void visit(const onnx::NodeProto& node) {
    for (const onnx::AttributeProto& attribute : node.attribute()) visit(attribute);
  }
  void visit(const onnx::GraphProto& graph) {
    for (const onnx::TensorProto& tensor : graph.initializer()) visit(tensor);
    for (const onnx::NodeProto& node : graph.node()) visit(node);
  }
  void visit(const onnx::FunctionProto& function) {
    for (const onnx::NodeProto& node : function.node()) visit(node);
    for (const std::string& bytes : numbered_field(function, kFunctionDefaults))
      if (onnx::AttributeProto attribute; attribute.ParseFromString(bytes)) visit(attribute);
  }
};

}  // namespace

Declarations read_declarations(const fs::path& file) {
  const onnx::ModelProto model = parsed_model(file);
  const onnx::GraphProto& graph = model.graph();
  DataFiles files;
  files.visit(graph);
  for (const onnx::FunctionProto& function : model.functions()) files.visit(function);
  Declarations declared{.ir_version = model.ir_version(),
                        .producer_name = model.producer_name(),
                        .domain = model.domain(),
                        .doc_string = model.doc_string(),
                        .graph_name = graph.name(),
                        .graph_doc_string = graph.doc_string(),
                        .metadata = metadata_of(model),
                        .data_files = std::move(files.locations)};
  if (model.has_model_version()) declared.model_version = model.model_version();
  std::unordered_set<std::string_view> initialized;
  for (const onnx::TensorProto& tensor : graph.initializer()) initialized.insert(tensor.name());
  for (const onnx::ValueInfoProto& input : graph.input())
    (initialized.contains(input.name()) ? declared.overridable_inputs : declared.inputs)
        .push_back(read_input(input));
  for (const onnx::ValueInfoProto& output : graph.output())
    declared.outputs.push_back(read_input(output));
  return declared;
}

OnnxModel read_model(const fs::path& file) {
  onnx::ModelProto source = parsed_model(file);
  OnnxModel model{.graph = take_graph(*source.mutable_graph(), file),
                  .opsets = with_imports({}, source),
                  .metadata = metadata_of(source)};
  for (onnx::FunctionProto& function : *source.mutable_functions()) {
    OnnxFunction taken = take_function(function, model.opsets, file);
    const std::tuple key(normal_domain(function.domain()), function.name(),
                         numbered_string(function, kFunctionOverload));
    require(model.functions.emplace(key, std::move(taken)).second,
            "the model defines the function {} twice; export it again", quote(function.name()));
  }
  return model;
}

NamedTensor read_onnx_tensor(const fs::path& file) {
  require_readable_file(file);
  onnx::TensorProto source;
  std::ifstream stream(file, std::ios::binary);
  require(source.ParseFromIstream(&stream) && source.data_type() != 0,
          "it is no ONNX tensor; write it with onnx.save_tensor");
  element_type_of(source.data_type());  // This throws for a narrow type, which no input has.
  std::string name = source.name();
  return {std::move(name), load(take_tensor(source, file))};
}

}  // namespace onnxc
