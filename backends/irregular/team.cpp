#include "backends/irregular/team.h"

#include <algorithm>

#include "backends/common/lanes.h"
#include "backends/gpu/launch_cost.h"
#include "backends/gpu/threads.h"

namespace onnxc::irregular {
namespace {

constexpr Interval kCountBounds{0, kLargestOpenExtent};

}  // namespace

void Team::sync() const {
  if (size_ > 1) b_.barrier();
}

Expr Team::read_count(VariableId variable) const {
  return b_.let_uniform("count", b_.let("count", b_.read(variable), kCountBounds));
}

void Team::share(const std::string& name, const Expr& count,
                 const KernelBuilder::LoopBody& body) const {
  if (size_ == 1) return b_.loop(name, count, body);
  b_.loop(name, (count + (size_ - 1) - member()) / size_,
          [&](const Expr& turn) { body(turn * size_ + member()); });
}

// The members are summed in groups, and then the groups' sums, so each makes few loads.
Team::Sums Team::prefix_sum(const Expr& own) {
  constexpr int64_t kGroup = 16;
  if (size_ == 1) return {0, own};
  const int64_t groups = ceil_div(size_, kGroup);
  if (!sums_)
    sums_ = b_.add_buffer({"sums", ElementType::Int32, size_ + groups, MemorySpace::Shared, true});
  const auto sum_of = [&](const Expr& begin, const Expr& end) {
    const VariableId sum = b_.variable("sum", literal(ElementType::Int32, 0));
    b_.loop("addend", begin, end, [&](const Expr& i) {
      const Expr addend = b_.load(*sums_, i);
      b_.assign(sum, b_.read(sum) + addend);
    });
    return b_.let("sum", cast(b_.read(sum), ElementType::Index), kCountBounds);
  };

  b_.store(*sums_, member(), cast(own, ElementType::Int32));
  sync();
  const Expr group = member() / kGroup;
  const Expr in_group = sum_of(group * kGroup, member());
  b_.store(*sums_, size_ + group, cast(in_group + own, ElementType::Int32),
           equal(member(), min(group * kGroup + kGroup, size_) - 1));
  sync();
  const Expr in_earlier_groups = sum_of(size_, size_ + group);
  const Expr total = b_.let_uniform("total", sum_of(size_, size_ + groups));
  // The next call's first barrier comes before it overwrites the groups' sums.
  return {in_earlier_groups + in_group, total};
}

void Team::for_strips(const Expr& begin, const Expr& end, const Extent& length, ElementType element,
                      const std::function<Expr(const Expr& indices)>& load,
                      const std::function<void(const Strip&)>& body) const {
  const int64_t width = size_ * kLanes;
  const Expr strips = b_.let("strips", (max(end - begin, 0) + (width - 1)) / width);
  b_.loop("strip", strips, [&](const Expr& strip) {
    const Expr first = b_.let("first", begin + strip * width + member() * kLanes);
    // Only the end of the line pays for a mask.
    const VariableId elements = b_.variable("elements", zeros(kLanes, element));
    b_.branch(
        first + kLanes <= length,
        [&] {
          const Expr inside = b_.let_within("inside", first, {0, length - kLanes});
          b_.assign(elements, load(ramp(inside, kLanes)));
        },
        [&] { b_.assign(elements, load(ramp(first, kLanes))); });
    body({first, end - first, b_.read(elements), equal(strip + 1, strips)});
  });
}

void Team::append(VariableId length, const Strip& strip, const Expr& is_chosen,
                  const ElementWriter& write) {
  using enum ElementType;
  // One sum gives a bit for each lane that is taken, and above those bits their count.
  std::vector<Expr> weights;
  weights.reserve(kLanes);
  for (int lane = 0; lane < kLanes; ++lane)
    weights.push_back(literal(Int32, (1 << kLanes) + (1 << lane)));
  const Expr is_taken = is_chosen & (lane_numbers() < cast(strip.room, Int32));
  const Expr summary = combine_lanes(Op::Add, select(is_taken, pack(weights), 0));

  const auto write_lanes = [&] {
    const VariableId lanes = b_.variable("lanes", summary);
    const Expr own = b_.let("own", cast(b_.read(lanes) >> kLanes, Index), {0, kLanes});
    const Sums sums = prefix_sum(own);
    const Expr old_length = read_count(length);
    b_.loop(
        "taken", 0, own,
        [&](const Expr& taken) {
          const Expr left = b_.read(lanes);
          const Expr lane = bit_width_of(cast((left & -left) >> 1, Index));
          write(old_length + sums.before + taken, b_.let("index", strip.first + lane));
          b_.assign(lanes, left & (left - 1));
        },
        Unrolling::Forbidden);
    b_.assign(length, old_length + sums.total);
  };
  // Most strips have nothing to append, which a single thread can tell by one test.
  b_.branch(size_ > 1 ? boolean(true) : combine_lanes(Op::Or, is_chosen), write_lanes);
}

int64_t team_size(const Target& target, const Extent& length) {
  constexpr int64_t kLongestLineOfOneThread = 32;
  const int64_t longest = length.bounds().max;
  if (!target.gpu || longest <= kLongestLineOfOneThread) return 1;
  const int64_t most = gpu::usual_block(target);
  return std::min(most, round_up(ceil_div(std::min(longest, most * Team::kLanes), Team::kLanes),
                                 gpu::kWarpSize));
}

KernelLaunch for_each_team(const Task& task, const Target& target, const Shape& items, int64_t size,
                           int64_t steps_in_item, const TeamBody& body) {
  const ItemBody with_team = [&](TaskAccess& access, const Coordinates& item) {
    Team team(access.builder(), size);
    body(access, team, item);
  };
  if (size == 1) return for_each_item(task, target, items, steps_in_item, with_team);
  KernelBuilder b;
  TaskAccess access(b, task);
  with_team(access, b.parallel(items, size));
  return access.finish();
}

}  // namespace onnxc::irregular
