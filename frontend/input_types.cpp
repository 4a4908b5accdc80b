#include "frontend/input_types.h"

#include <fmt/format.h>

#include <algorithm>

#include "frontend/messages.h"
#include "support/shell_words.h"

namespace onnxc {
namespace {

using Names = std::set<std::string>;

void require_known(std::string_view flag, const std::string& name, std::string_view kinds,
                   const Names& known) {
  if (known.contains(name)) return;
  throw UserError("{} names {}, which is not among the model's {}: {}", flag, quote(name), kinds,
                  quote_likeliest({known.begin(), known.end()}, name));
}

std::span<const Dimension> dimensions_of(const OnnxInput& input) {
  return input.shape ? std::span(*input.shape) : std::span<const Dimension>();
}

/// Returns the input's shape in the form that --shape takes, such as "1x3xNxN".
std::string shape_pattern(const OnnxInput& input) {
  if (!input.shape) return "NxNx...";
  std::vector<std::string> extents;
  for (const Dimension& dimension : *input.shape)
    extents.push_back(dimension.extent ? std::to_string(*dimension.extent) : "N");
  return fmt::to_string(fmt::join(extents, "x"));
}

void check_given_shape(const OnnxInput& input, const FixedShape& shape,
                       const ImportOptions& options) {
  if (!input.shape) return;
  const auto fits = [](const Dimension& dimension, int64_t extent) {
    return dimension.extent.value_or(extent) == extent;
  };
  require(std::ranges::equal(*input.shape, shape, fits),
          "--shape gives the input {} the shape {}, but the model takes {}; change the flag, or "
          "export the model again with dynamic axes",
          quote(input.name), to_string(shape), shape_pattern(input));
  for (size_t axis = 0; const Dimension& dimension : *input.shape) {
    const int64_t extent = shape[axis++];
    const auto bound = options.dimensions.find(dimension.name);
    if (bound != options.dimensions.end() && bound->second != extent)
      throw UserError("--dim sets {} to {}, but --shape for {} sets it to {}; drop one of the two",
                      quote(dimension.name), bound->second, quote(input.name), extent);
  }
}

/// Bindings holds the extents that the flags give each named dimension. If the --shape flags of two
/// inputs disagree on a name, it stays unbound for any other input.
using Bindings = std::map<std::string, std::set<int64_t>>;

Bindings bind_dimensions(const std::vector<OnnxInput>& inputs, const ImportOptions& options) {
  Bindings bindings;
  for (const auto& [name, extent] : options.dimensions) bindings[name].insert(extent);
  for (const OnnxInput& input : inputs) {
    const auto given = options.shapes.find(input.name);
    if (given == options.shapes.end()) continue;
    check_given_shape(input, given->second, options);
    for (size_t axis = 0; const Dimension& dimension : dimensions_of(input))
      bindings[dimension.name].insert(given->second[axis++]);
  }
  return bindings;
}

/// Returns the input's shape, and adds the flags that it still needs to `missing_flags`.
FixedShape bound_shape(const OnnxInput& input, Bindings& bindings, Names& missing_flags) {
  const auto is_anonymous = [](const Dimension& dimension) {
    return !dimension.extent && dimension.name.empty();
  };
  if (!input.shape || std::ranges::any_of(*input.shape, is_anonymous)) {
    missing_flags.insert("--shape " + to_pasteable_word(input.name + "=" + shape_pattern(input)));
    return {};
  }
  FixedShape shape;
  for (const Dimension& dimension : *input.shape) {
    if (dimension.extent) {
      shape.push_back(*dimension.extent);
    } else if (const std::set<int64_t>& extents = bindings[dimension.name]; extents.size() == 1) {
      shape.push_back(*extents.begin());
    } else {
      missing_flags.insert("--dim " + to_pasteable_word(dimension.name + "=N"));
    }
  }
  return shape;
}

TensorType checked_type(const OnnxInput& input, FixedShape shape) {
  try {
    if (!input.data_type) throw Unsupported("sequences, maps and optionals are not supported");
    element_count(shape);  // This throws if the shape is impossible.
    return {element_type_of(*input.data_type), to_shape(shape)};
  } catch (const Unsupported& error) {
    throw UserError(
        "input {}: {}; export the model with float32, float16 or integer tensors as inputs",
        quote(input.name), error.what());
  } catch (const UserError& error) {
    throw UserError("input {}: {}; check --dim and --shape", quote(input.name), error.what());
  }
}

}  // namespace

void check_option_names(const OnnxGraph& graph, const ImportOptions& options) {
  Names inputs;
  Names dimensions;
  for (const OnnxInput& input : graph.inputs) {
    inputs.insert(input.name);
    for (const Dimension& dimension : dimensions_of(input))
      if (!dimension.name.empty()) dimensions.insert(dimension.name);
  }
  for (const auto& [name, extent] : options.dimensions)
    require_known("--dim", name, "named input dimensions", dimensions);
  for (const auto& [name, shape] : options.shapes) require_known("--shape", name, "inputs", inputs);
  if (options.outputs.empty()) return;

  Names values = inputs;
  for (const auto& [name, tensor] : graph.initializers) values.insert(name);
  for (const OnnxNode& node : graph.nodes) values.insert(node.outputs.begin(), node.outputs.end());
  values.erase("");
  for (const std::string& name : options.outputs)
    require_known("--outputs", name, "values", values);
}

std::vector<TensorType> input_types(const std::vector<OnnxInput>& inputs,
                                    const ImportOptions& options) {
  Bindings bindings = bind_dimensions(inputs, options);
  Names missing_flags;
  std::vector<TensorType> types;
  for (const OnnxInput& input : inputs) {
    const auto given = options.shapes.find(input.name);
    types.push_back(checked_type(input, given != options.shapes.end()
                                            ? given->second
                                            : bound_shape(input, bindings, missing_flags)));
  }
  require(missing_flags.empty(),
          "the model leaves input dimensions open, and onnxc compiles for fixed shapes; add these "
          "flags, with a number for each N: {}",
          fmt::join(missing_flags, " "));
  return types;
}

}  // namespace onnxc
