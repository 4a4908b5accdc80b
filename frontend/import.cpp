#include "frontend/import.h"

#include "frontend/input_types.h"
#include "frontend/limits.h"
#include "frontend/lower_model.h"
#include "frontend/obstacles.h"

namespace onnxc {
namespace {

Operands add_inputs(GraphBuilder& b, const OnnxGraph& graph, const NodeOrder& order,
                    const ImportOptions& options) {
  const auto is_cut_off = [&](const OnnxInput& input) {
    return !options.outputs.empty() && !order.used_values.contains(input.name);
  };
  std::vector<OnnxInput> kept = graph.inputs;
  std::erase_if(kept, is_cut_off);
  const std::vector<TensorType> types = input_types(kept, options);

  Operands operands;
  std::set<std::string_view> names;
  auto type = types.begin();
  for (const OnnxInput& input : graph.inputs) {
    require(names.insert(input.name).second, "the model defines {} twice; export it again",
            quote(input.name));
    operands.emplace_back();
    if (!is_cut_off(input)) operands.back() = b.input(input.name, *type++);
  }
  return operands;
}

/// Only external weights are counted, since the model's own file is too small to reach the limit.
void require_weights_fit(const OnnxGraph& graph, const NodeOrder& order) {
  int64_t bytes = 0;
  for (const auto& [name, stored] : graph.initializers) {
    const auto* external = std::get_if<ExternalTensor>(&stored);
    if (external != nullptr && order.used_values.contains(name))
      bytes += external->type.bytes().fixed();
    require(bytes <= kMaxWeightBytes,
            "the weights take 8 GiB or more, which no artifact holds; export the model in float16, "
            "quantise it, or export it in several parts");
  }
}

Graph import_model(const OnnxModel& model, const ImportOptions& options) {
  check_option_names(model.graph, options);
  const auto& names = options.outputs.empty() ? model.graph.outputs : options.outputs;
  require(!names.empty(), "the model has no outputs; name some with --outputs NAME,...");
  const NodeOrder order = order_nodes(model.graph, names);
  require_supported_operators(model, order);
  require_weights_fit(model.graph, order);

  Graph graph;
  GraphBuilder b(graph);
  const Operands inputs = add_inputs(b, model.graph, order, options);
  const std::vector<OnnxValue> outputs = lower_model(model, order, inputs, graph);
  for (size_t i = 0; i < names.size(); ++i) {
    require(std::holds_alternative<ValueId>(outputs[i]),
            "the output {} is a sequence or an optional, and only tensors are supported; export "
            "the model with tensors as outputs, or name some with --outputs NAME,...",
            quote(names[i]));
    b.output(names[i], std::get<ValueId>(outputs[i]));
  }
  return graph;
}

}  // namespace

Graph import_onnx(const std::filesystem::path& model, const ImportOptions& options) {
  try {
    return import_model(read_model(model), options);
  } catch (const UserError& error) {
    throw UserError("{}: {}", quote(model.string()), error.what());
  }
}

}  // namespace onnxc
