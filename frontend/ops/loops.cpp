// A Loop or Scan becomes a control node. One of a few known trips is unrolled instead, so that its
// trips fuse and its shapes stay fixed. So is one whose body cannot be a subgraph.

#include "frontend/ops/loops.h"

#include "frontend/axes.h"
#include "frontend/ops/elementwise.h"
#include "frontend/ops/rearranging.h"
#include "frontend/size_formulas.h"

namespace onnxc {
namespace {

constexpr int64_t kFewTrips = 8;
/// A loop whose condition is computed from constants is followed for this many trips.
constexpr int64_t kMostFollowedTrips = 128;
constexpr int64_t kMostUnrolledTrips = 10'000;

OnnxValues any_inputs(OpContext& op, int first) {
  OnnxValues values;
  for (int position = first; position < op.input_count(); ++position)
    values.push_back(op.any_input(position));
  return values;
}

std::vector<ValueId> rows_in(std::span<const OnnxValue> values) {
  std::vector<ValueId> rows;
  for (const OnnxValue& value : values) rows.push_back(tensor_of(value, "a scan output"));
  return rows;
}

/// Appends each of one trip's `rows` to the sequence that collects that output.
void collect_rows(std::vector<Sequence>& collected, const std::vector<ValueId>& rows) {
  collected.resize(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) collected[i].push_back(rows[i]);
}

/// LoopLowering unrolls the first trips of a loop, which may be none or all, and leaves the rest to
/// a control node.
class LoopLowering {
 public:
  LoopLowering(OpContext& op, Extent most_trips, ValueId goes_on, OnnxValues initial,
               TripWriter write_trip)
      : op_(op),
        most_trips_(std::move(most_trips)),
        goes_on_(goes_on),
        carried_(std::move(initial)),
        write_trip_(std::move(write_trip)) {}

  /// Returns the carried values, followed by each scan output's rows stacked along a new first
  /// axis.
  OnnxValues run() {
    const bool has_few_trips = most_trips_.is_fixed() && most_trips_.fixed() <= kFewTrips;
    std::optional<LoopDraft> whole;
    try {
      whole.emplace(op_, trips_left(), carried_, write_trip_);
    } catch (const UserError&) {
      // The trips may still make sense one by one. If not, the error comes back below.
      unroll(kMostUnrolledTrips);
    }
    if (whole && has_few_trips && whole->only_counts()) unroll(kFewTrips);
    if (whole && !whole->only_counts() && whole->may_be_decided()) unroll(kMostFollowedTrips);
    if (whole && unrolled_ == 0) return whole->add();

    const size_t carried = carried_.size();
    const bool has_ended = unrolled_ > 0 && trips_left() == 0;
    OnnxValues results =
        has_ended ? carried_ : LoopDraft(op_, trips_left(), carried_, later_trips()).add();
    for (size_t i = 0; i < rows_.size(); ++i) {
      const ValueId first = stacked(op_.b, rows_[i], 0);
      if (has_ended) {
        results.emplace_back(first);
      } else {
        results[carried + i] =
            concatenated(op_.b, {first, std::get<ValueId>(results[carried + i])}, 0);
      }
    }
    return results;
  }

 private:
  Extent trips_left() { return truth_of(op_, goes_on_) * (most_trips_ - unrolled_); }

  /// Unrolls at most `limit` trips, for as long as the next one is sure to run.
  void unroll(int64_t limit) {
    const auto is_sure = [&] {
      const std::optional<Tensor> known = op_.if_known(goes_on_);
      return known && known->at(0).integer() != 0 && always_at_most(unrolled_ + 1, most_trips_);
    };
    for (; unrolled_ < limit && is_sure(); ++unrolled_) {
      TripResults results = write_trip_(op_.region(), unrolled_, carried_);
      goes_on_ = results.goes_on;
      carried_ = std::move(results.carried);
      collect_rows(rows_, results.rows);
    }
  }

  TripWriter later_trips() const {
    return [this](Region& region, const Extent& trip, const OnnxValues& carried) {
      return write_trip_(region, trip + unrolled_, carried);
    };
  }

  OpContext& op_;
  Extent most_trips_;
  ValueId goes_on_;
  OnnxValues carried_;
  TripWriter write_trip_;
  int64_t unrolled_ = 0;
  std::vector<Sequence> rows_;
};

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

/// Moves the first axis of `rows` to where `order` wants it.
ValueId arranged(OpBuilder& b, ValueId rows, ScanOrder order) {
  Shape shape = b.shape(rows);
  const Extent steps = shape[0];
  const int axis = resolve_axis(order.axis, std::ssize(shape));
  if (axis == 0 && !order.is_reversed) return rows;
  std::rotate(shape.begin(), shape.begin() + 1, shape.begin() + axis + 1);
  return b.map(shape, [&](Coordinates at) {
    std::rotate(at.begin(), at.begin() + axis, at.begin() + axis + 1);
    if (order.is_reversed) at[0] = steps - 1 - at[0];
    return b.read(rows, at);
  });
}

int64_t read_walked_count(OpContext& op, const OnnxValues& operands) {
  const auto walked = op.attribute<int64_t>("num_scan_inputs");
  require(0 < walked && walked <= std::ssize(operands),
          "num_scan_inputs must lie between 1 and {}, but is {}", operands.size(), walked);
  return walked;
}

/// `operands` are the initial states, followed by the tensors to iterate over.
OnnxValues scan_over(OpContext& op, const OnnxValues& operands) {
  const int64_t walked = read_walked_count(op, operands);
  const int64_t states = std::ssize(operands) - walked;
  const Subgraph body = read_subgraph(op, "body", std::max<int64_t>(op.output_count(), states));
  std::vector<ScanOrder> inputs = read_scan_orders(
      op, "scan_input_axes", op.opset() < 9 ? "directions" : "scan_input_directions", walked);
  const auto outputs = read_scan_orders(op, "scan_output_axes", "scan_output_directions",
                                        body->outputs.size() - states);

  std::vector<ValueId> tensors;
  Extent steps;
  for (ScanOrder& order : inputs) {
    const ValueId x = tensor_of(operands[states + tensors.size()], "a scan input");
    order.axis = resolve_axis(order.axis, op.b.type(x).rank());
    const Extent length = op.b.shape(x)[order.axis];
    steps = tensors.empty() ? length
                            : op.b.equate(steps, length,
                                          {"the scan inputs have {} and {} steps", steps, length});
    tensors.push_back(x);
  }
  const auto write_trip = [&](Region& region, const Extent& trip, OnnxValues arguments) {
    const bool is_inner = &region != &op.region();
    const Extent last = (is_inner ? region.b.facts().inside({steps})[0] : steps) - 1;
    for (size_t i = 0; i < tensors.size(); ++i)
      arguments.emplace_back(slice_at(region.b, is_inner ? region.capture(tensors[i]) : tensors[i],
                                      static_cast<int>(inputs[i].axis),
                                      inputs[i].is_reversed ? last - trip : trip));
    const OnnxValues results = op.inline_subgraph(*body, arguments, &region);
    return TripResults{always(region.b),
                       {results.begin(), results.begin() + states},
                       rows_in(std::span(results).subspan(states))};
  };
  OnnxValues results =
      counted_loop(op, steps, {operands.begin(), operands.begin() + states}, write_trip);
  for (size_t i = 0; i < outputs.size(); ++i)
    results[states + i] = arranged(op.b, std::get<ValueId>(results[states + i]), outputs[i]);
  return results;
}

/// Scans only the `given` number of steps of an item of the batch. The scan outputs are
/// padded with zeros to the full length.
std::vector<ValueId> scan_item_of_length(OpContext& op, OnnxValues operands, const Expr& given) {
  OpBuilder& b = op.b;
  const Extent length = b.size_of(given, {"length"});
  const size_t states = operands.size() - read_walked_count(op, operands);
  Extent steps;
  for (OnnxValue& operand : std::span(operands).subspan(states)) {
    const ValueId x = std::get<ValueId>(operand);
    steps = b.shape(x)[resolve_axis(0, b.type(x).rank())];
    b.require(min(is_at_most(0, length), is_at_most(length, steps)),
              {"a length is {}, but must be from 0 to {}", length, steps});
    operand = sliced(b, x, 0, {.count = length});
  }
  std::vector<ValueId> results = rows_in(scan_over(op, operands));
  for (ValueId& rows : std::span(results).subspan(states))
    rows = sliced(b, rows, 0, {.count = steps});
  return results;
}

/// In opset 8 every operand and result has a batch axis, and the first input holds lengths.
Results batched_scan(OpContext& op) {
  OpBuilder& b = op.b;
  const auto batch_of = [&](ValueId x) {
    return b.shape(x)[resolve_axis(0, b.type(x).rank())].fixed();
  };
  const int64_t batch = batch_of(op.input(1));
  if (batch > kMostUnrolledTrips)
    throw Unsupported("the batch is unrolled, and has more than {} items", kMostUnrolledTrips);
  const Elements lengths = op.has_input(0) ? op.entries(0) : Elements();
  require(!op.has_input(0) || std::ssize(lengths) == batch,
          "sequence_lens must have an entry for each of {} items", batch);
  std::vector<Sequence> collected;
  for (int64_t item = 0; item < batch; ++item) {
    OnnxValues operands;
    for (int position = 1; position < op.input_count(); ++position) {
      require(batch_of(op.input(position)) == batch, "the inputs' batches differ");
      operands.emplace_back(slice_at(b, op.input(position), 0, item));
    }
    collect_rows(collected, op.has_input(0) ? scan_item_of_length(op, operands, lengths[item])
                                            : rows_in(scan_over(op, operands)));
  }
  std::vector<ValueId> results;
  results.reserve(collected.size());
  for (const Sequence& items : collected) results.push_back(stacked(b, items, 0));
  return results;
}

}  // namespace

ValueId always(OpBuilder& b) { return filled(b, {}, boolean(true)); }

OnnxValues counted_loop(OpContext& op, const Extent& trips, OnnxValues initial,
                        TripWriter write_trip) {
  return LoopLowering(op, trips, always(op.b), std::move(initial), std::move(write_trip)).run();
}

Results loop(OpContext& op) {
  const OnnxValues initial = any_inputs(op, 2);
  const int states = static_cast<int>(initial.size());
  const Subgraph body = read_subgraph(op, "body", 1 + std::max(op.output_count(), states));
  const Extent most_trips = op.has_input(0)
                                ? op.b.size_of(clamp(op.entry(0), 0, kLargestOpenExtent), {"trips"})
                                : kLargestOpenExtent;
  const ValueId goes_on = op.has_input(1) ? condition_of(op.b, op.any_input(1)) : always(op.b);

  const auto write_trip = [&](Region& region, const Extent& trip, const OnnxValues& carried) {
    OnnxValues arguments{filled(region.b, {}, formula_of(trip)), always(region.b)};
    arguments.insert(arguments.end(), carried.begin(), carried.end());
    const OnnxValues results = op.inline_subgraph(*body, arguments, &region);
    const auto first_row = results.begin() + 1 + states;
    return TripResults{condition_of(region.b, results[0]),
                       {results.begin() + 1, first_row},
                       rows_in({first_row, results.end()})};
  };
  return LoopLowering(op, most_trips, goes_on, initial, write_trip).run();
}

Results scan(OpContext& op) {
  if (op.opset() < 9) return batched_scan(op);
  return scan_over(op, any_inputs(op, 0));
}

/// Each iteration gets one element of every sequence operand, and the whole of every tensor
/// operand.
Results sequence_map(OpContext& op) {
  const Subgraph body = read_subgraph(op, "body", op.output_count());
  const size_t length = op.sequence(0).size();
  const OnnxValues operands = any_inputs(op, 0);
  std::vector<Sequence> collected(op.output_count());
  for (size_t trip = 0; trip < length; ++trip) {
    OnnxValues arguments;
    for (const OnnxValue& operand : operands) {
      const auto* items = std::get_if<Sequence>(&operand);
      require(items == nullptr || items->size() == length, "the sequences' lengths differ");
      arguments.push_back(items != nullptr ? OnnxValue((*items)[trip]) : operand);
    }
    collect_rows(collected, rows_in(op.inline_subgraph(*body, arguments)));
  }
  return OnnxValues(collected.begin(), collected.end());
}

}  // namespace onnxc
