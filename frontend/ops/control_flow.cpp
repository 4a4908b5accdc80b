// A compiled model is a fixed list of kernels, so branches are decided and loops unrolled here.

#include <algorithm>

#include "frontend/limits.h"
#include "frontend/ops/elementwise.h"
#include "frontend/ops/rearranging.h"

namespace onnxc {
namespace {

using OnnxValues = std::vector<OnnxValue>;

constexpr int64_t kMaxTrips = 10'000;

void require_trips(int64_t trips) {
  if (trips > kMaxTrips)
    throw Unsupported("loops are unrolled, and this one makes more than {} trips", kMaxTrips);
}

ValueId tensor_of(const OnnxValue& value, std::string_view role) {
  require(std::holds_alternative<ValueId>(value), "{} must be a tensor", role);
  return std::get<ValueId>(value);
}

/// Checks that a condition is a single Bool, and reshapes it to rank 0.
ValueId condition_of(OpBuilder& b, const OnnxValue& value) {
  const ValueId condition = tensor_of(value, "the condition");
  const TensorType type = b.type(condition);
  require(type.element == ElementType::Bool && type.size() == 1,
          "the condition must be one boolean, but is {}", to_string(type));
  return b.reshape(condition, {});
}

/// Returns the condition's value, or nothing if it is known only at run time.
std::optional<bool> decided(OpContext& op, ValueId condition) {
  const std::optional<Tensor> known = op.if_known(condition);
  if (!known) return std::nullopt;
  return known->at(0).integer() != 0;
}

ValueId chosen_tensor(OpBuilder& b, ValueId condition, ValueId first, ValueId second) {
  if (b.type(first) != b.type(second))
    throw Unsupported("the data in the model's inputs decides whether a result is {} or {}",
                      to_string(b.type(first)), to_string(b.type(second)));
  return first == second ? first : selected(b, condition, first, second);
}

/// Selects `first` where the run-time `condition` holds, and else `second`.
OnnxValue chosen(OpBuilder& b, ValueId condition, const OnnxValue& first, const OnnxValue& second) {
  if (std::holds_alternative<ValueId>(first) && std::holds_alternative<ValueId>(second))
    return chosen_tensor(b, condition, std::get<ValueId>(first), std::get<ValueId>(second));
  const auto* firsts = std::get_if<Sequence>(&first);
  const auto* seconds = std::get_if<Sequence>(&second);
  if (firsts == nullptr || seconds == nullptr || firsts->size() != seconds->size())
    throw Unsupported("the data in the model's inputs decides how many tensors a result holds");
  Sequence items;
  for (size_t i = 0; i < firsts->size(); ++i)
    items.push_back(chosen_tensor(b, condition, (*firsts)[i], (*seconds)[i]));
  return items;
}

Subgraph read_subgraph(OpContext& op, std::string_view name, int64_t outputs) {
  Subgraph graph = op.attribute<Subgraph>(name);
  require(std::ssize(graph->outputs) == outputs, "{} must have {} outputs, but has {}", name,
          outputs, graph->outputs.size());
  return graph;
}

/// If the condition is known only at run time, both branches run and one result is selected.
Results if_then_else(OpContext& op) {
  const Subgraph then_branch = read_subgraph(op, "then_branch", op.output_count());
  const Subgraph else_branch = read_subgraph(op, "else_branch", op.output_count());
  const ValueId condition = condition_of(op.b, op.any_input(0));
  if (const std::optional<bool> holds = decided(op, condition))
    return op.inline_subgraph(*holds ? *then_branch : *else_branch, {});
  OnnxValues results = op.inline_subgraph(*then_branch, {}, Guard{condition, true});
  const OnnxValues others = op.inline_subgraph(*else_branch, {}, Guard{condition, false});
  for (int i = 0; i < op.output_count(); ++i)
    if (op.is_output_used(i)) results[i] = chosen(op.b, condition, results[i], others[i]);
  return results;
}

OnnxValues any_inputs(OpContext& op, int first, int end) {
  OnnxValues values;
  for (int position = first; position < end; ++position) values.push_back(op.any_input(position));
  return values;
}

/// Appends each of one iteration's `rows` to the sequence that collects that output.
void collect_rows(std::vector<Sequence>& collected, std::span<const OnnxValue> rows) {
  for (size_t i = 0; i < rows.size(); ++i)
    collected[i].push_back(tensor_of(rows[i], "a scan output"));
}

ValueId stacked_rows(OpBuilder& b, const Sequence& rows, int64_t axis) {
  if (rows.empty()) throw Unsupported("the loop makes no trip, so its scan outputs have no shape");
  return stacked(b, rows, axis);
}

template <typename T>
ValueId scalar_constant(OpBuilder& b, ElementType type, T value) {
  return b.constant(Tensor::from({type, {}}, std::vector{value}));
}

/// If the condition is known only at run time, all iterations run, and those after it turns false
/// change nothing.
Results loop(OpContext& op) {
  OpBuilder& b = op.b;
  OnnxValues carried = any_inputs(op, 2, op.input_count());
  const int states = std::ssize(carried);
  const Subgraph body = read_subgraph(op, "body", 1 + std::max(op.output_count(), states));
  const int64_t most_trips =
      op.has_input(0) ? op.known_scalar(0, Types::Integer).integer() : INT64_MAX;
  const ValueId always = scalar_constant<uint8_t>(b, ElementType::Bool, 1);
  ValueId goes_on = op.has_input(1) ? condition_of(b, op.any_input(1)) : always;
  std::vector<Sequence> collected(std::max(op.output_count() - states, 0));
  bool may_stop_early = false;

  for (int64_t trip = 0; trip < most_trips; ++trip) {
    const std::optional<bool> holds = decided(op, goes_on);
    if (holds == false) break;
    may_stop_early = !holds;
    if (may_stop_early && most_trips > kMaxTrips)
      throw Unsupported("the data in the model's inputs decides how many trips the loop makes");
    require_trips(trip + 1);

    OnnxValues arguments = {scalar_constant(b, ElementType::Int64, trip), always};
    arguments.insert(arguments.end(), carried.begin(), carried.end());
    const OnnxValues results = op.inline_subgraph(
        *body, arguments, may_stop_early ? std::optional(Guard{goes_on}) : std::nullopt);
    for (int i = 0; i < states; ++i)
      carried[i] = may_stop_early ? chosen(b, goes_on, results[1 + i], carried[i]) : results[1 + i];
    collect_rows(collected, std::span(results).subspan(1 + states));
    const ValueId next = condition_of(b, results[0]);
    goes_on = may_stop_early ? binary(b, goes_on, next, Op::And) : next;
  }

  for (size_t i = 0; i < collected.size(); ++i) {
    const bool is_used = op.is_output_used(states + static_cast<int>(i));
    if (is_used && may_stop_early)
      throw Unsupported("the data in the model's inputs decides how long a scan output is");
    carried.emplace_back(is_used ? stacked_rows(b, collected[i], 0) : always);
  }
  return carried;
}

/// A ScanOrder gives the axis and direction in which Scan reads one input or writes one output.
struct ScanOrder {
  int64_t axis = 0;
  bool is_reversed = false;
};

std::vector<ScanOrder> read_scan_orders(OpContext& op, std::string_view axes_name,
                                        std::string_view directions_name, size_t count) {
  const Integers axes = op.optional_attribute<Integers>(axes_name).value_or(Integers(count));
  const Integers directions =
      op.optional_attribute<Integers>(directions_name).value_or(Integers(count));
  require(axes.size() == count && directions.size() == count, "{} and {} must have {} entries",
          axes_name, directions_name, count);
  std::vector<ScanOrder> orders;
  orders.reserve(count);
  for (size_t i = 0; i < count; ++i) orders.push_back({axes[i], directions[i] != 0});
  return orders;
}

/// Unrolls a Scan. `operands` are the initial states, followed by the tensors to iterate over.
OnnxValues unrolled_scan(OpContext& op, const OnnxValues& operands) {
  OpBuilder& b = op.b;
  const auto walked = op.attribute<int64_t>("num_scan_inputs");
  require(0 < walked && walked <= std::ssize(operands),
          "num_scan_inputs must lie between 1 and {}, but is {}", operands.size(), walked);
  const int64_t states = std::ssize(operands) - walked;
  const Subgraph body = read_subgraph(op, "body", std::max<int64_t>(op.output_count(), states));
  std::vector<Sequence> collected(body->outputs.size() - states);
  const auto inputs = read_scan_orders(
      op, "scan_input_axes", op.opset() < 9 ? "directions" : "scan_input_directions", walked);
  const auto outputs =
      read_scan_orders(op, "scan_output_axes", "scan_output_directions", collected.size());

  std::vector<Sequence> rows(walked);
  for (int64_t i = 0; i < walked; ++i) {
    const ValueId x = tensor_of(operands[states + i], "a scan input");
    const int axis = resolve_axis(inputs[i].axis, b.type(x).rank());
    require_trips(b.shape(x)[axis].fixed());
    require_part_count(walked * b.shape(x)[axis].fixed());
    for (int64_t step = 0; step < b.shape(x)[axis].fixed(); ++step)
      rows[i].push_back(slice_at(b, x, axis, step));
    if (inputs[i].is_reversed) std::ranges::reverse(rows[i]);
    require(rows[i].size() == rows[0].size(), "the scan inputs have {} and {} steps",
            rows[0].size(), rows[i].size());
  }

  OnnxValues carried(operands.begin(), operands.begin() + states);
  for (size_t step = 0; step < rows[0].size(); ++step) {
    for (const Sequence& of_input : rows) carried.emplace_back(of_input[step]);
    carried = op.inline_subgraph(*body, carried);
    collect_rows(collected, std::span(carried).subspan(states));
    carried.resize(states);
  }
  for (size_t i = 0; i < collected.size(); ++i) {
    if (outputs[i].is_reversed) std::ranges::reverse(collected[i]);
    carried.emplace_back(stacked_rows(b, collected[i], outputs[i].axis));
  }
  return carried;
}

/// In opset 8 every operand and result has a batch axis, and the first input holds lengths.
Results batched_scan(OpContext& op) {
  OpBuilder& b = op.b;
  const auto batch_of = [&](ValueId x) {
    return b.shape(x)[resolve_axis(0, b.type(x).rank())].fixed();
  };
  const int64_t batch = batch_of(op.input(1));
  require_trips(batch);
  std::vector<Sequence> collected;
  for (int64_t item = 0; item < batch; ++item) {
    OnnxValues operands;
    for (int position = 1; position < op.input_count(); ++position) {
      require(batch_of(op.input(position)) == batch, "the inputs' batches differ");
      operands.emplace_back(slice_at(b, op.input(position), 0, item));
    }
    const OnnxValues results = unrolled_scan(op, operands);
    collected.resize(results.size());
    collect_rows(collected, results);
  }
  std::vector<ValueId> results;
  results.reserve(collected.size());
  for (const Sequence& items : collected) results.push_back(stacked(b, items, 0));
  return results;
}

Results scan(OpContext& op) {
  if (op.opset() < 9) return batched_scan(op);
  return unrolled_scan(op, any_inputs(op, 0, op.input_count()));
}

/// Each iteration gets one element of every sequence operand, and the whole of every tensor
/// operand.
Results sequence_map(OpContext& op) {
  const Subgraph body = read_subgraph(op, "body", op.output_count());
  const size_t length = op.sequence(0).size();
  const OnnxValues operands = any_inputs(op, 0, op.input_count());
  std::vector<Sequence> collected(op.output_count());
  for (size_t trip = 0; trip < length; ++trip) {
    OnnxValues arguments;
    for (const OnnxValue& operand : operands) {
      const auto* items = std::get_if<Sequence>(&operand);
      require(items == nullptr || items->size() == length, "the sequences' lengths differ");
      arguments.push_back(items != nullptr ? OnnxValue((*items)[trip]) : operand);
    }
    collect_rows(collected, op.inline_subgraph(*body, arguments));
  }
  return OnnxValues(collected.begin(), collected.end());
}

}  // namespace

OperatorFamily control_flow_operators() {
  return {"Control flow",
          {
              {"If", 1, if_then_else,
               "On a run-time condition, both branches run and must give equal shapes"},
              {"Loop", 1, loop,
               "At most 10,000 trips. A run-time condition needs a known trip count, fixed shapes "
               "and no scan outputs"},
              {"Scan", 8, scan, "1 to 10,000 steps; no `sequence_lens`"},
              {"SequenceMap", 17, sequence_map},
          }};
}

}  // namespace onnxc
