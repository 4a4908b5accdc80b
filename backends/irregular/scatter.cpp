// Updates of one element must be applied in order, so one item handles all of them.
//
//     in order     Copy the data. Then an item applies all updates of a line, or a band of lines.
//     by sorting   Sort the indices. Then an item looks up the updates of one element.
//
// The second method does more work, but keeps a GPU busy however few lines there are.
// Updates of distinct elements need neither: each is an item.

#include "backends/common/reduction.h"
#include "backends/common/sum_in_blocks.h"
#include "backends/common/tiling.h"
#include "backends/irregular/compensated_sum.h"
#include "backends/irregular/irregular_templates.h"
#include "backends/irregular/line_sort.h"
#include "ir/coordinates.h"

namespace onnxc::irregular {
namespace {

constexpr int64_t kMostUpdatesInOrderOnGpu = 64;

class ScatterKernels {
 public:
  ScatterKernels(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        combiner_(task.anchor()->as<Scatter>()->combiner),
        data_(task.anchor()->inputs[0]),
        indices_(task.anchor()->inputs[1]),
        updates_(task.anchor()->inputs[2]),
        shape_(task.result().type.shape),
        count_(task.body.shape(updates_)[kLineAxis]),
        shares_indices_(task.body.shape(indices_)[2] == 1),
        is_compensated_(combiner_ == Combiner::Sum && is_float(task.result().type.element) &&
                        count_.bounds().max > kLongestPlainProductSum) {}

  LoweredTask lower() const {
    const Scatter& scatter = *task_.anchor()->as<Scatter>();
    if (scatter.is_in_place)
      return {{scatter.has_distinct_indices ? apply_at_once() : apply_in_order()}};
    if (scatter.has_distinct_indices && !is_compensated_) return {{copy_data(), apply_at_once()}};
    if (target_.gpu && count_.bounds().max > kMostUpdatesInOrderOnGpu) return by_sorting();
    return {{copy_data(), apply_in_order()}, is_compensated_ ? task_.result().type.bytes() : 0};
  }

 private:
  Expr load_data(TaskAccess& access, const Coordinates& at) const {
    return access.load(data_, task_.body.type(data_).size() == 1 ? Coordinates{0, 0, 0} : at);
  }

  KernelLaunch copy_data() const {
    const Extent size = element_count(shape_);
    const int lanes = lanes_in_item(target_, size);
    return for_each_item(task_, target_, {ceil_div(size, lanes)}, 1,
                         [&](TaskAccess& access, const Coordinates& item) {
                           const Coordinates at = unflatten(ramp(item[0] * lanes, lanes), shape_);
                           access.store(at, load_data(access, at));
                           if (is_compensated_)
                             store_rest(access, at, literal(task_.result().type.element, 0));
                         });
  }

  int lanes_in_update() const { return shares_indices_ ? lanes_in_item(target_, shape_[2]) : 1; }

  /// A CPU's item takes a band of neighbouring lines, so that it goes through memory in order.
  Chunks bands() const {
    constexpr int64_t kLinesInBand = 1024;
    return {ceil_div(shape_[2], lanes_in_update()),
            target_.gpu ? 1 : kLinesInBand / lanes_in_update()};
  }

  KernelLaunch apply_in_order() const {
    return for_each_item(task_, target_, {shape_[0], bands().count},
                         (count_ * bands().size).typical(),
                         [&](TaskAccess& access, const Coordinates& item) {
                           access.builder().loop("update", count_, [&](const Expr& update) {
                             apply_to_band(access, item[0], update, item[1]);
                           });
                         });
  }

  KernelLaunch apply_at_once() const {
    return for_each_item(task_, target_, {shape_[0], count_, bands().count}, bands().size.typical(),
                         [&](TaskAccess& access, const Coordinates& item) {
                           apply_to_band(access, item[0], item[1], item[2]);
                         });
  }

  void apply_to_band(TaskAccess& access, const Expr& outer, const Expr& update,
                     const Expr& band) const {
    KernelBuilder& b = access.builder();
    const int lanes = lanes_in_update();
    const auto across_band = [&](const KernelBuilder::LoopBody& body) {
      if (bands().size == 1) return body(ramp(band * lanes, lanes));
      Tiling::of_vectors(shape_[2], lanes, 1)
          .for_tiles(b, bands().begin(band), bands().end(band),
                     [&](const Tile& vector) { body(ramp(vector.start * lanes, lanes)); });
    };
    const auto if_inside = [&](const Expr& inner, const KernelBuilder::LoopBody& body) {
      const Expr given = access.load(indices_, {outer, update, inner});
      // Inside the line a mask changes nothing, and it costs less than the clamp of a plain `cast`.
      const Expr index =
          cast(cast(given, ElementType::Int32) & (kLargestRunTimeIndex - 1), ElementType::Index);
      b.branch((given >= 0) & (given < shape_[kLineAxis]),
               [&] { body(b.let_within("index", index, Range::below(shape_[kLineAxis]))); });
    };
    const auto apply_at = [&](const Expr& index, const Expr& inner) {
      apply(access, {outer, index, inner}, access.load(updates_, {outer, update, inner}));
    };
    if (shares_indices_)
      return if_inside(0, [&](const Expr& index) {
        across_band([&](const Expr& inner) { apply_at(index, inner); });
      });
    across_band([&](const Expr& inner) {
      if_inside(inner, [&](const Expr& index) { apply_at(index, inner); });
    });
  }

  void apply(TaskAccess& access, const Coordinates& at, const Expr& update) const {
    if (!combiner_) return access.store(at, update);
    const Expr old = access.load_output(at);
    if (!is_compensated_) return access.store(at, operate(op_of(*combiner_), {old, update}));
    const Expr rest =
        access.builder().load(rests(access), flatten(at, shape_), is_inside(at, shape_));
    const CompensatedSum sum = CompensatedSum{old, rest + update}.carried();
    access.store(at, sum.rounded);
    store_rest(access, at, sum.rest);
  }

  /// Returns the buffer that holds each output element's accumulated rounding error.
  BufferId rests(TaskAccess& access) const {
    return access.scratch("rests", 0, element_count(shape_), true, task_.result().type.element);
  }
  void store_rest(TaskAccess& access, const Coordinates& at, const Expr& rest) const {
    access.builder().store(rests(access), flatten(at, shape_), rest, is_inside(at, shape_));
  }

  LoweredTask by_sorting() const {
    const LineSort sort(task_, target_, indices_, {}, count_);
    LoweredTask lowered = sort.lower();
    lowered.launches.push_back(
        for_each_item(task_, target_, shape_, 1, [&](TaskAccess& access, const Coordinates& at) {
          KernelBuilder& b = access.builder();
          const auto sorted = [&](const Expr& rank) {
            return sort.sorted(access, in_indices({at[0], rank, at[2]}));
          };
          const Expr index = cast(at[kLineAxis], ElementType::Int64);
          const Expr begin = first_where(
              b, 0, count_, [&](const Expr& rank) { return sorted(rank).key >= index; });
          const Expr end = first_where(b, begin, count_,
                                       [&](const Expr& rank) { return sorted(rank).key > index; });
          const VariableId result = b.variable("result", load_data(access, at));
          b.loop("rank", combiner_ ? begin : max(begin, end - 1), end, [&](const Expr& rank) {
            const Expr value =
                access.load(updates_, {at[0], cast(sorted(rank).index, ElementType::Index), at[2]});
            if (combiner_) return accumulate(b, *combiner_, result, value);
            b.assign(result, value);
          });
          access.store(at, b.read(result));
        }));
    return lowered;
  }

  Coordinates in_indices(Coordinates at) const {
    if (shares_indices_) at[2] = 0;
    return at;
  }

  const Task& task_;
  const Target& target_;
  std::optional<Combiner> combiner_;
  ValueId data_;
  ValueId indices_;
  ValueId updates_;
  const Shape& shape_;
  Extent count_;  ///< Each line has this many updates.
  bool shares_indices_;
  /// Sums are compensated if one element could get enough updates for a plain sum to drift.
  bool is_compensated_;
};

}  // namespace

KernelTemplate scatter() {
  return fixed_template("scatter", has_anchor<Scatter>, [](const Task& task, const Target& target) {
    return ScatterKernels(task, target).lower();
  });
}

}  // namespace onnxc::irregular
