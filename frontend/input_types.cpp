#include "frontend/input_types.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "frontend/constant_inputs.h"
#include "frontend/messages.h"
#include "frontend/typical_sizes.h"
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

/// Some converters write an unknown shape as a scalar's, so --shape may overrule that too.
bool takes_any_rank(const OnnxInput& input) { return dimensions_of(input).empty(); }

/// Returns the input's shape in the form that --shape takes, such as "1x3xNxN".
std::string shape_pattern(const OnnxInput& input) {
  if (!input.shape) return "NxNx...";
  std::vector<std::string> extents;
  for (const Dimension& dimension : *input.shape)
    extents.push_back(dimension.extent ? std::to_string(*dimension.extent) : "N");
  return fmt::to_string(fmt::join(extents, "x"));
}

/// Exporters fill in such labels for axes that have nothing to do with each other.
bool says_nothing(const std::string& label) {
  return label == "None" ||
         std::ranges::none_of(label, [](unsigned char c) { return std::isalpha(c) != 0; });
}

std::string spell_range(const ExtentRange& range) {
  if (range == ExtentRange()) return "?";
  return range.min == range.max ? fmt::to_string(range.min)
                                : fmt::format("{}..{}", range.min, range.max);
}

ExtentRange overlap(const ExtentRange& a, const ExtentRange& b) {
  return {std::max(a.min, b.min), std::min(a.max, b.max)};
}

bool overlaps(const ExtentRange& a, const ExtentRange& b) {
  return a.min <= b.max && b.min <= a.max;
}

template <typename T>
const T* find_flag(const std::map<std::string, T>& flags, const std::string& name) {
  const auto entry = flags.find(name);
  return entry == flags.end() ? nullptr : &entry->second;
}

void require_fit(std::string_view flag, const OnnxInput& input, const ShapeRange& shape) {
  const auto fits = [](const Dimension& dimension, const ExtentRange& range) {
    return !dimension.extent || overlaps(*dimension.extent, range);
  };
  if (!input.shape || std::ranges::equal(*input.shape, shape, fits)) return;
  std::vector<std::string> extents(shape.size());
  std::ranges::transform(shape, extents.begin(), spell_range);
  throw UserError(
      "{} gives the input {} the shape [{}], but the model takes {}; change the flag, or "
      "export the model again with dynamic axes",
      flag, quote(input.name), fmt::join(extents, ", "), shape_pattern(input));
}

class InputResolver {
 public:
  InputResolver(const std::vector<OnnxInput>& inputs, const ImportOptions& options)
      : options_(options) {
    for (const OnnxInput& input : inputs) {
      const ShapeRange* given = find_flag(options.shapes, input.name);
      if (given == nullptr || takes_any_rank(input)) continue;
      require_fit("--shape", input, *given);
      for (size_t axis = 0; const Dimension& dimension : dimensions_of(input))
        if (const ExtentRange& range = (*given)[axis++];
            range.min == range.max && !says_nothing(dimension.name))
          shown_by_shapes_[dimension.name].insert(range.min);
    }
  }

  void add(const OnnxInput& input) {
    const ShapeRange ranges = ranges_of(input);
    const bool is_constant = options_.constants.contains(input.name);
    ModelInput& added = result_.by_name[input.name];
    for (const Dimension& dimension : dimensions_of(input)) added.labels.push_back(dimension.name);
    added.labels.resize(ranges.size());
    Shape shape;
    for (size_t axis = 0; axis < ranges.size(); ++axis) {
      if (ranges[axis].min == ranges[axis].max) {
        shape.emplace_back(ranges[axis].min);
        continue;
      }
      const OpenAxis open = open_axis(input, added.labels, axis, ranges[axis]);
      if (!is_constant) result_.open_axes.push_back(open);
      shape.emplace_back(open.symbol);
    }
    added.type = checked_type(input, std::move(shape));
    if (const ImageFormat* image = find_flag(options_.images, input.name)) added.image = *image;
    if (!is_constant) return;
    try {
      added.constant = constant_from_flag(added.type, options_.constants.at(input.name));
    } catch (const UserError& error) {
      throw UserError("--const does not fit the input {}: {}", quote(input.name), error.what());
    }
  }

  ModelInputs finish() { return std::move(result_); }

 private:
  static TensorType checked_type(const OnnxInput& input, Shape shape) {
    try {
      if (!input.data_type) throw Unsupported("sequences, maps and optionals are not supported");
      element_count(shape);  // This throws if the shape is impossible.
      return {element_type_of(*input.data_type), std::move(shape)};
    } catch (const Unsupported& error) {
      throw UserError(
          "input {}: {}; export the model with float32, float16 or integer tensors as inputs",
          quote(input.name), error.what());
    } catch (const UserError& error) {
      throw UserError("input {}: {}; check --dim and --shape", quote(input.name), error.what());
    }
  }

  ExtentRange range_from_dim_flag(const std::string& label) const {
    if (const int64_t* extent = find_flag(options_.dimensions, label)) return *extent;
    const ExtentRange* range = find_flag(options_.ranges, label);
    return range != nullptr ? *range : ExtentRange();
  }

  ShapeRange ranges_of(const OnnxInput& input) const {
    const ShapeRange* given = find_flag(options_.shapes, input.name);
    if (given != nullptr && takes_any_rank(input)) return *given;
    if (!input.shape && input.data_type) {
      throw OpenExtentError(
          "the model does not tell how many axes the input {} has; add --shape {}, with a "
          "number, a range or ? for each axis",
          quote(input.name), to_pasteable_word(input.name + "=" + shape_pattern(input)));
    }
    ShapeRange ranges;
    for (const auto& [extent, label] : dimensions_of(input)) {
      ExtentRange range = range_from_dim_flag(label);
      if (given != nullptr) {
        const ExtentRange& shown = (*given)[ranges.size()];
        require(overlaps(range, shown),
                "--dim sets {} to {}, but --shape for {} sets it to {}; drop one of the two",
                quote(label), spell_range(range), quote(input.name), spell_range(shown));
        range = overlap(range, shown);
      } else if (const auto* shown = find_flag(shown_by_shapes_, label);
                 shown != nullptr && shown->size() == 1) {
        range = *shown->begin();
      }
      ranges.push_back(extent ? *extent : range);
    }
    return ranges;
  }

  std::optional<int64_t> typical_from_flag(const OnnxInput& input,
                                           const std::vector<std::string>& labels,
                                           size_t axis) const {
    const FixedShape* shape = find_flag(options_.typical, input.name);
    // An input may have the name of a dimension.
    if (shape != nullptr && (shape->size() > 1 || labels.size() == 1)) {
      require(shape->size() == labels.size(),
              "--typical and --shape give the input {} different ranks", quote(input.name));
      return (*shape)[axis];
    }
    const FixedShape* extent = find_flag(options_.typical, labels[axis]);
    return extent != nullptr && extent->size() == 1 ? std::optional(extent->front()) : std::nullopt;
  }

  OpenAxis open_axis(const OnnxInput& input, const std::vector<std::string>& labels, size_t axis,
                     const ExtentRange& range) {
    const std::string label = says_nothing(labels[axis]) ? "" : labels[axis];
    const bool is_declared = range != ExtentRange();
    require(!is_declared || range.max <= kLargestOpenExtent,
            "the range {} for the input {} ends above {}, the longest open axis",
            spell_range(range), quote(input.name), kLargestOpenExtent);
    const std::optional<int64_t> typical = typical_from_flag(input, labels, axis);
    const bool takes_label =
        !label.empty() && label == plain_name(label) && used_labels_.insert(label).second;
    const SizeSymbol symbol{
        .id = static_cast<int>(result_.open_axes.size()),
        .name = takes_label ? label : fmt::format("{}.shape[{}]", plain_name(input.name), axis),
        .bounds = {range.min, std::min(range.max, kLargestOpenExtent)},
        .typical = typical.value_or(usual_extent(label, axis, labels.size())),
        .fixing_flag = label.empty()
                           ? "--shape " + to_pasteable_word(input.name + "=" + shape_pattern(input))
                           : "--dim " + to_pasteable_word(label + "=N"),
        .has_declared_range = is_declared};
    return {input.name, axis, label, symbol, typical.has_value()};
  }

  const ImportOptions& options_;
  /// A --shape flag also fixes its labels in other inputs, unless two such flags disagree.
  std::map<std::string, std::set<int64_t>> shown_by_shapes_;
  Names used_labels_;
  ModelInputs result_;
};

}  // namespace

void override_initializers(OnnxGraph& graph, const std::vector<std::string>& names) {
  Names known;
  for (const OnnxInput& input : graph.overridable_inputs) known.insert(input.name);
  for (const std::string& name : names)
    require_known("--override", name, "inputs that have an initializer", known);
  const Names wanted(names.begin(), names.end());
  for (const OnnxInput& input : graph.overridable_inputs)
    if (wanted.contains(input.name) && graph.initializers.erase(input.name) > 0)
      graph.inputs.push_back(input);
}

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
  for (const auto& [name, range] : options.ranges)
    require_known("--dim", name, "named input dimensions", dimensions);
  for (const auto& [name, numbers] : options.constants)
    require_known("--const", name, "inputs", inputs);
  for (const auto& [name, shape] : options.typical) {
    const auto input = std::ranges::find(graph.inputs, name, &OnnxInput::name);
    if (shape.size() == 1 && dimensions.contains(name)) continue;
    if (input != graph.inputs.end())
      require_fit("--typical", *input, {shape.begin(), shape.end()});
    else if (shape.size() == 1)
      require_known("--typical", name, "named input dimensions", dimensions);
    else
      require_known("--typical", name, "inputs", inputs);
  }
  for (const auto& [name, shape] : options.shapes) require_known("--shape", name, "inputs", inputs);
  for (const auto& [name, format] : options.images)
    require_known("--image", name, "inputs", inputs);
  if (options.outputs.empty()) return;

  Names values = inputs;
  for (const auto& [name, tensor] : graph.initializers) values.insert(name);
  for (const OnnxNode& node : graph.nodes) values.insert(node.outputs.begin(), node.outputs.end());
  values.erase("");
  for (const std::string& name : options.outputs)
    require_known("--outputs", name, "values", values);
}

ModelInputs resolve_inputs(const std::vector<OnnxInput>& inputs, const ImportOptions& options) {
  InputResolver resolver(inputs, options);
  for (const OnnxInput& input : inputs) resolver.add(input);
  return resolver.finish();
}

}  // namespace onnxc
