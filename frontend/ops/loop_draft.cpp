#include "frontend/ops/loop_draft.h"

#include <fmt/format.h>

namespace onnxc {
namespace {

/// Kernels are chosen for this many trips, and for a carried axis that has grown to this.
constexpr int64_t kTypicalTrips = 16;

}  // namespace

LoopDraft::LoopDraft(OpContext& op, const Extent& most_trips, OnnxValues initial,
                     const TripWriter& write_trip)
    : op_(op),
      most_trips_(most_trips),
      trip_(op.b.new_size(
          {.name = op.size_name("trips"),
           .bounds = {0, std::clamp<int64_t>(most_trips.bounds().max, 1, kLargestOpenExtent)},
           .typical = kTypicalTrips})),
      initial_(std::move(initial)) {
  for (ValueId tensor : tensors_in(initial_)) carried_.push_back(op.b.type(tensor));
  // Each attempt that fails opens an axis, so the attempts end.
  for (int attempt = 0; !try_body(write_trip, attempt);) ++attempt;
}

bool LoopDraft::try_body(const TripWriter& write_trip, int attempt) {
  body_ = std::make_unique<InnerRegion>(op_.region(),
                                        fmt::format("{}/body{}", op_.full_name(), attempt));
  Region& region = body_->region();
  region.trip = trip_;
  std::vector<ValueId> inputs;
  inputs.reserve(carried_.size());
  for (const TensorType& type : carried_)
    inputs.push_back(region.b.input("", {type.element, region.b.facts().inside(type.shape)}));
  for (size_t i = 0; const ValueId first : tensors_in(initial_))
    region.b.as_narrow(inputs[i++], op_.b.narrow_type(first));
  region.known.fold_new_nodes();

  const TripResults results = write_trip(region, trip_, regrouped(initial_, inputs));
  if (!std::ranges::equal(initial_, results.carried, are_grouped_alike))
    throw Unsupported(
        "the number of tensors in a carried sequence changes, and the run decides the trips");
  std::vector<ValueId> outputs{results.goes_on};
  std::ranges::copy(tensors_in(results.carried), std::back_inserter(outputs));
  std::ranges::copy(results.rows, std::back_inserter(outputs));
  body_->close(outputs);

  bool is_stable = true;
  for (size_t i = 0; TensorType & type : carried_) {
    const TensorType next = body_->output_type(1 + i++);
    if (next.element != type.element || next.rank() != type.rank())
      throw Unsupported("a carried value changes from {} to {}, and the run decides the trips",
                        to_string(type), to_string(next));
    for (int axis = 0; axis < type.rank(); ++axis) {
      Extent& extent = type.shape[axis];
      if (std::ranges::count(varying_, extent) > 0 || body_->agrees(next.shape[axis], extent))
        continue;
      extent = varying_.emplace_back(op_.b.new_size(
          {.name = op_.size_name("extent"), .typical = std::max(extent.typical(), kTypicalTrips)}));
      is_stable = false;
    }
  }
  return is_stable;
}

bool LoopDraft::only_counts() const {
  const Graph& body = body_->region().graph;
  const std::optional<Tensor>& goes_on = body.values[body.outputs[0].value].constant;
  return goes_on && goes_on->at(0).integer() != 0;
}

bool LoopDraft::may_be_decided() const {
  const Region& body = body_->region();
  const auto is_known = [&](ValueId tensor) { return op_.region().known.is_known(tensor); };
  return !body.known.depends_on_data(body.graph.outputs[0].value) ||
         std::ranges::any_of(tensors_in(initial_), is_known);
}

TensorType LoopDraft::stacked_type(size_t output, std::vector<Extent>& sizes) {
  TensorType type = body_->output_type(output);
  for (Extent& extent : type.shape) {
    const std::optional<Extent> outside = body_->seen_from_outside(extent);
    const auto changes = [&](const SizeSymbol& symbol) {
      return Extent(symbol) == trip_ || std::ranges::count(varying_, Extent(symbol)) > 0;
    };
    extent = outside && std::ranges::none_of(symbols_of(*outside), changes)
                 ? *outside
                 : sizes.emplace_back(size_for_either(op_, extent, 0));
  }
  type.shape.insert(type.shape.begin(), only_counts() ? most_trips_ : trip_);
  return type;
}

OnnxValues LoopDraft::add() {
  std::vector<Extent> sizes = varying_;
  std::vector<TensorType> types = carried_;
  for (size_t i = 1 + carried_.size(); i < body_->region().graph.outputs.size(); ++i)
    types.push_back(stacked_type(i, sizes));
  if (types.empty()) return initial_;

  std::vector<const NarrowType*> narrow_types(types.size());
  for (size_t i = 0; i < types.size(); ++i) narrow_types[i] = body_->output_narrow_type(1 + i);
  const std::vector<ValueId> captures = body_->captured();
  std::vector<ValueId> inputs = tensors_in(initial_);
  inputs.insert(inputs.end(), captures.begin(), captures.end());
  const std::vector<ValueId> outputs = op_.b.add_with_outputs(
      While{most_trips_, trip_, carried_.size(), body_->finish(captures), std::move(sizes)},
      std::move(inputs), std::move(types));
  for (size_t i = 0; i < outputs.size(); ++i) op_.b.as_narrow(outputs[i], narrow_types[i]);
  OnnxValues results = regrouped(initial_, outputs);
  results.insert(results.end(), outputs.begin() + std::ssize(carried_), outputs.end());
  return results;
}

}  // namespace onnxc
