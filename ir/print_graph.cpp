#include <fmt/format.h>

#include "ir/match.h"
#include "ir/printer.h"
#include "ir/sizes.h"

namespace onnxc {
namespace {

std::string name_of(ValueId value) { return fmt::format("%{}", static_cast<int>(value)); }

std::vector<std::string> names_of(const std::vector<ValueId>& values) {
  std::vector<std::string> names;
  names.reserve(values.size());
  for (ValueId value : values) names.push_back(name_of(value));
  return names;
}

std::string_view name_of(Combiner combiner) {
  switch (combiner) {
    case Combiner::Sum: return "sum";
    case Combiner::Product: return "product";
    case Combiner::Min: return "min";
    case Combiner::Max: return "max";
  }
  throw InternalError("unknown combiner");
}

std::string print_window(const Window& window) {
  const auto field = [&](int64_t WindowAxis::* member) {
    FixedShape values;
    for (const WindowAxis& axis : window) values.push_back(axis.*member);
    return to_string(values);
  };
  return fmt::format("taps={} stride={} dilation={} padding={}", field(&WindowAxis::taps),
                     field(&WindowAxis::stride), field(&WindowAxis::dilation),
                     field(&WindowAxis::padding));
}

std::string print_phases(const Recurrence& recurrence, const std::vector<std::string>& names) {
  std::string text;
  for (const Recurrence::Phase& phase : recurrence.phases) {
    text += fmt::format(" stage(source={} products={})", phase.source, phase.products);
    for (const Expr& result : phase.results) text += " {" + print(result, names) + "}";
  }
  return text;
}

std::string print_blocks(const auto& primitive) {
  if (primitive.block == 1) return "";
  return fmt::format(" axis={} block={}", primitive.axis, primitive.block);
}

std::string indented_block(std::string_view lines) {
  std::string text = "{\n";
  for (bool starts_line = true; const char letter : lines) {
    if (std::exchange(starts_line, letter == '\n')) text += "  ";
    text += letter;
  }
  return text + "}";
}

std::string print_arithmetic(const Node& product) {
  if (const ShortSums sums = short_sums_of(product); sums.products > 0)
    return fmt::format(" short_sums={} excess_steps={}", sums.products, sums.excess_steps);
  const FactorRounding rounding = rounding_of(product);
  if (rounding == FactorRounding::None) return may_skip_zeros(product) ? " sparse" : "";
  return rounding == FactorRounding::Tf32 ? " rounding=tf32" : " rounding=float16";
}

std::string print_primitive(const Node& node) {
  const std::vector<std::string> names = names_of(node.inputs);
  const std::string inputs = fmt::format("({})", fmt::join(names, ", "));
  return match(
      node.primitive, [&](const Map& map) { return "map " + print(map.body, names); },
      [&](const Reduce& reduce) {
        return fmt::format("{} over {} of {}", name_of(reduce.combiner), to_string(reduce.extents),
                           print(reduce.body, names));
      },
      [&](const Pool& pool) {
        return fmt::format("{}_pool{} {}", name_of(pool.combiner), inputs,
                           print_window(pool.window));
      },
      [&](const Conv& conv) {
        return fmt::format("conv{} {} groups={}{}{}", inputs, print_window(conv.window),
                           conv.groups, conv.must_be_direct ? " direct" : "",
                           print_arithmetic(node));
      },
      [&](const MatMul&) { return "matmul" + inputs + print_arithmetic(node); },
      [&](const Reshape&) { return "reshape" + inputs; },
      [&](const Concat& concat) { return fmt::format("concat{} axis={}", inputs, concat.axis); },
      [&](const SliceView& slice) {
        return fmt::format("slice{} axis={} start={}", inputs, slice.axis, slice.start);
      },
      [&](const Scan& scan) { return fmt::format("{}_scan{}", name_of(scan.combiner), inputs); },
      [&](const Sort& sort) { return (sort.descending ? "sort_descending" : "sort") + inputs; },
      [&](const Scatter& scatter) {
        return fmt::format("{}_scatter{}{}{}",
                           scatter.combiner ? name_of(*scatter.combiner) : "replacing", inputs,
                           scatter.has_distinct_indices ? " distinct" : "",
                           scatter.is_in_place ? " in place" : "");
      },
      [&](const Compact&) { return "compact" + inputs; },
      [&](const Suppress&) { return "suppress" + inputs; },
      [&](const Recurrence& recurrence) {
        return "recurrence" + inputs + print_phases(recurrence, names);
      },
      [&](const Quantize& quantize) { return "quantize" + inputs + print_blocks(quantize); },
      [&](const Dequantize& dequantize) {
        return "dequantize" + inputs + print_blocks(dequantize);
      },
      [&](const ReadSize& read) { return fmt::format("read_size{} as {}", inputs, read.size); },
      [&](const If& branch) {
        return fmt::format("if{} {} {} else {}", inputs, branch.condition,
                           indented_block(print(*branch.branches[0])),
                           indented_block(print(*branch.branches[1])));
      },
      [&](const While& loop) {
        return fmt::format("while{} {} < {} carrying {} {}", inputs, loop.trip, loop.most_trips,
                           loop.carried, indented_block(print(*loop.body)));
      });
}

std::string print_origin(const Origin& origin) {
  std::string text = origin.label.empty() ? "" : " " + origin.label;
  for (const std::string& name : origin.onnx_nodes) text += " " + quote(name);
  return text.empty() ? "" : "  #" + text;
}

}  // namespace

std::string print_declaration(const Graph& graph, ValueId value) {
  const Value& declared = graph.values[value];
  return fmt::format("{}: {}{}{}", name_of(value), declared.constant ? "const " : "",
                     to_string(declared.type),
                     declared.layout.is_blocked()
                         ? fmt::format("/{}c{}", declared.layout.channel_block,
                                       declared.layout.has_batch_inside ? " batch-inside" : "")
                         : "");
}

std::string print_node(const Graph& graph, const Node& node) {
  std::vector<std::string> outputs;
  outputs.reserve(node.outputs.size());
  for (ValueId output : node.outputs) outputs.push_back(print_declaration(graph, output));
  return fmt::format("{} = {}", fmt::join(outputs, ", "), print_primitive(node));
}

std::string print(const SizeSymbol& symbol) {
  return fmt::format("size {} in {}..{}, typically {}", symbol.name, symbol.bounds.min,
                     symbol.bounds.max, symbol.typical);
}

std::string print(const Graph& graph) {
  std::string text;
  for (const Requirement& requirement : graph.requirements)
    text += fmt::format("require {}  # {}\n", requirement.condition, message_of(requirement, {}));
  for (const Port& input : graph.inputs)
    text += fmt::format("input {} {}\n", quote(input.name), print_declaration(graph, input.value));

  PerValue<bool> declared(graph.values.size());
  const auto declare_if_constant = [&](ValueId value) {
    if (graph.values[value].constant && !std::exchange(declared[value], true))
      text += print_declaration(graph, value) + "\n";
  };
  for (const Node& node : graph.nodes) {
    for (ValueId input : node.inputs) declare_if_constant(input);
    text += print_node(graph, node) + print_origin(node.origin) + "\n";
  }
  for (const Port& output : graph.outputs) {
    declare_if_constant(output.value);
    text += fmt::format("output {} {}\n", quote(output.name), name_of(output.value));
  }
  for (const IndexCheck& index_check : graph.checks) {
    declare_if_constant(index_check.findings);
    text += fmt::format("check {}  # {}\n", name_of(index_check.findings), index_check.rule);
  }
  return text;
}

std::string print(const TaskGraph& program) {
  std::string text;
  for (const Task& task : program.tasks) {
    text += fmt::format("{} = task {}({}) {{\n", fmt::join(names_of(task.outputs), ", "), task.name,
                        fmt::join(names_of(task.inputs), ", "));
    for (const auto& [id, size] : task.sizes) text += fmt::format("  n{} = {}\n", id, size);
    for (const TaskGraph& subprogram : task.subprograms)
      text += indented_block(print(subprogram)) + "\n";
    for (const Port& input : task.body.inputs)
      text += fmt::format("  {}\n", print_declaration(task.body, input.value));
    for (const Node& node : task.body.nodes)
      if (task.subprograms.empty())
        text += fmt::format("  {}{}\n", print_node(task.body, node), print_origin(node.origin));
    text += "}\n";
  }
  for (const Node& node : program.graph.nodes)
    if (node.is_view()) text += fmt::format("view {}\n", print_node(program.graph, node));
  return text;
}

}  // namespace onnxc
