#include "backends/irregular/team.h"

#include <algorithm>
#include <bit>

#include "backends/common/lanes.h"
#include "backends/gpu/launch_cost.h"
#include "backends/gpu/threads.h"

namespace onnxc::irregular {
namespace {

constexpr int kLanesOnGpu = 8;
constexpr int kMostLanes = 16;
constexpr Interval kCountBounds{0, kLargestOpenExtent};

}  // namespace

void Team::sync() const {
  if (size_ > 1) b_.barrier();
}

void Team::branch(const Expr& condition, const KernelBuilder::Body& body) const {
  sync();
  b_.branch(condition, [&] {
    body();
    sync();
  });
}

void Team::loop(const std::string& name, const Expr& count,
                const KernelBuilder::LoopBody& body) const {
  sync();
  b_.loop(name, count, [&](const Expr& counter) {
    body(counter);
    sync();
  });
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

int Team::lanes_for(const Filter& filter) const {
  if (!is_on_cpu_) return kLanesOnGpu;
  return static_cast<int>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(filter.length.bounds().max, 1, kMostLanes)));
}

Expr Team::mark_picks(const Filter& filter, const Expr& first) const {
  const int lanes = lanes_for(filter);
  const auto mark_of = [](const Expr& lane) {
    return (literal(ElementType::Int32, 1) << cast(lane, ElementType::Int32)) + (1 << kMostLanes);
  };
  const VariableId marks = b_.variable("marks", literal(ElementType::Int32, 0));
  const auto mark_vector = [&] {
    const Expr picked =
        filter.picks(ramp(b_.let_within("whole", first, {0, filter.length - lanes}), lanes));
    b_.assign(marks, combine_lanes(Op::Add, select(picked, mark_of(ramp(0, lanes)), 0)));
  };
  const auto mark_lanes = [&] {
    b_.loop("lane", min(filter.end - first, lanes), [&](const Expr& lane) {
      const Expr picked =
          filter.picks(b_.let_within("index", first + lane, Range::below(filter.length)));
      b_.assign(marks, b_.read(marks) + select(picked, mark_of(lane), 0));
    });
  };
  // A GPU gains nothing by vectors of Bools, and PoCL 3.1 miscompiles one that crosses a barrier.
  b_.branch(is_on_cpu_ ? first + lanes <= filter.end : boolean(false), mark_vector, mark_lanes);
  return b_.read(marks);
}

void Team::for_strips(const Filter& filter, const StripBody& body) const {
  const int lanes = lanes_for(filter);
  const int64_t width = size_ * lanes;
  const Expr strips = b_.let("strips", (max(filter.end - filter.begin, 0) + (width - 1)) / width);
  loop("strip", strips, [&](const Expr& strip) {
    const Expr first = b_.let("first", filter.begin + strip * width + member() * lanes);
    body(first, mark_picks(filter, first), equal(strip + 1, strips));
  });
}

Expr Team::count_own_picks(const Filter& filter) const {
  const VariableId count = b_.variable("count", literal(ElementType::Int32, 0));
  for_strips(filter, [&](const Expr&, const Expr& marks, const Expr&) {
    b_.assign(count, b_.read(count) + (marks >> kMostLanes));
  });
  return cast(b_.read(count), ElementType::Index);
}

void Team::append_picks(const Filter& filter, VariableId length, const PickWriter& write,
                        const std::function<void(const Expr& is_last)>& after_strip) {
  for_strips(filter, [&](const Expr& first, const Expr& marks, const Expr& is_last) {
    b_.branch(size_ > 1 ? boolean(true) : marks > 0, [&] {
      const Expr own = b_.let("own", small_index(marks >> kMostLanes), {0, kMostLanes});
      const Sums sums = prefix_sum(own);
      const Expr old_length = read_count(length);
      const VariableId unwritten = b_.variable("unwritten", marks);
      const auto write_lowest = [&](const Expr& written) {
        const Expr bits = b_.read(unwritten);
        const Expr lane = bit_width_of((bits & -bits) >> 1);
        write(old_length + sums.before + written,
              b_.let_within("pick", first + lane, Range::below(filter.length)));
        b_.assign(unwritten, bits & (bits - 1));
      };
      b_.loop("written", 0, own, write_lowest, Unrolling::Forbidden);
      b_.assign(length, old_length + sums.total);
    });
    after_strip(is_last);
  });
}

int64_t widest_strip(int64_t size) { return size == 1 ? kMostLanes : size * kLanesOnGpu; }

int64_t team_size(const Target& target, const Extent& length, int64_t per_member) {
  constexpr int64_t kLargestTeamOfOneThread = 4;
  const int64_t wanted = ceil_div(std::min(length.bounds().max, kLargestOpenExtent), per_member);
  if (!target.gpu || wanted <= kLargestTeamOfOneThread) return 1;
  return std::min(gpu::usual_block(target), round_up(wanted, gpu::kWarpSize));
}

KernelLaunch for_each_team(const Task& task, const Target& target, const Shape& items, int64_t size,
                           int64_t steps_in_item, const TeamBody& body) {
  const ItemBody with_team = [&](TaskAccess& access, const Coordinates& item) {
    Team team(access.builder(), target, size);
    body(access, team, item);
  };
  if (size == 1) return for_each_item(task, target, items, steps_in_item, with_team);
  KernelBuilder b;
  TaskAccess access(b, task);
  with_team(access, b.parallel(items, size));
  return access.finish();
}

}  // namespace onnxc::irregular
