#include "passes/pack_allocations.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "ir/kernel.h"

namespace onnxc {
namespace {

class Arenas {
 public:
  explicit Arenas(int64_t largest) : largest_(largest) {}

  size_t count() const { return sizes_.size(); }
  int64_t bytes() const { return std::reduce(sizes_.begin(), sizes_.end()); }
  int64_t end_of(size_t arena) const { return round_up(sizes_[arena], kBufferAlignment); }

  /// Returns false if the arena would grow too large. `arena` may be the index of a new arena.
  bool try_place(Allocation& allocation, size_t arena, int64_t offset) {
    if (arena == sizes_.size()) sizes_.push_back(0);
    const int64_t end = offset + allocation.bytes;
    if (sizes_[arena] > 0 && end > std::max(largest_, sizes_[arena])) return false;
    allocation.arena = arena;
    allocation.offset = offset;
    sizes_[arena] = std::max(sizes_[arena], end);
    return true;
  }

  std::vector<int64_t> sizes() const { return sizes_; }

 private:
  int64_t largest_;
  std::vector<int64_t> sizes_{0};
};

/// Returns the lowest offset that overlaps none of `rivals`, which are sorted by offset.
int64_t lowest_free_offset(const std::vector<const Allocation*>& rivals, size_t arena,
                           int64_t bytes) {
  int64_t offset = 0;
  for (const Allocation* rival : rivals) {
    if (rival->arena != arena) continue;
    if (offset + bytes <= rival->offset) break;
    offset = std::max(offset, round_up(rival->offset + rival->bytes, kBufferAlignment));
  }
  return offset;
}

/// Packs each allocation in turn at the lowest offset that is free for its lifetime. The time is
/// quadratic in the number that are live together.
void pack_in_order(const std::vector<Allocation*>& allocations, size_t task_count, Arenas& arenas) {
  std::vector<std::vector<const Allocation*>> live_at(task_count);
  for (Allocation* allocation : allocations) {
    std::vector<const Allocation*> rivals;
    for (size_t task = allocation->first_task; task <= allocation->last_task; ++task) {
      for (const Allocation* other : live_at[task])
        if (task == std::max(other->first_task, allocation->first_task)) rivals.push_back(other);
      live_at[task].push_back(allocation);
    }
    std::ranges::sort(rivals, {}, &Allocation::offset);
    size_t arena = 0;
    while (
        !arenas.try_place(*allocation, arena, lowest_free_offset(rivals, arena, allocation->bytes)))
      ++arena;
  }
}

/// Packs the largest allocation first, which comes near the optimum. A smaller one may then find no
/// gap, so each further attempt starts with the one that ended highest, and the best is kept.
void pack_by_size(std::vector<Allocation*> order, size_t task_count, int attempts, Arenas& arenas) {
  std::ranges::sort(order, {},
                    [](const Allocation* one) { return std::pair(-one->bytes, one->first_task); });
  std::vector<Allocation*> best = order;
  int64_t fewest_bytes = INT64_MAX;
  for (int attempt = 0; attempts > 1 && attempt < attempts && !order.empty(); ++attempt) {
    Arenas tried = arenas;
    pack_in_order(order, task_count, tried);
    if (tried.bytes() < fewest_bytes)
      std::tie(best, fewest_bytes) = std::pair(order, tried.bytes());
    const auto highest = std::ranges::max_element(order, {}, [](const Allocation* one) {
      return std::pair(one->arena, one->offset + one->bytes);
    });
    std::rotate(order.begin(), highest, highest + 1);
  }
  pack_in_order(best, task_count, arenas);
}

/// Packs allocations in order of first use, each in the smallest freed slot that fits or a new one.
void pack_by_time(std::vector<Allocation*>& allocations, Arenas& arenas) {
  std::ranges::sort(allocations, {},
                    [](const Allocation* one) { return std::pair(one->first_task, -one->bytes); });
  std::multimap<size_t, const Allocation*> slots_by_last_use;
  std::multimap<int64_t, const Allocation*> free_slots;
  for (Allocation* allocation : allocations) {
    while (!slots_by_last_use.empty() &&
           slots_by_last_use.begin()->first < allocation->first_task) {
      const Allocation* slot = slots_by_last_use.extract(slots_by_last_use.begin()).mapped();
      free_slots.emplace(slot->bytes, slot);
    }
    const Allocation* slot = allocation;
    if (const auto fitting = free_slots.lower_bound(allocation->bytes);
        fitting != free_slots.end()) {
      slot = free_slots.extract(fitting).mapped();
      arenas.try_place(*allocation, slot->arena, slot->offset);
    } else if (const size_t last = arenas.count() - 1;
               !arenas.try_place(*allocation, last, arenas.end_of(last))) {
      arenas.try_place(*allocation, last + 1, 0);
    }
    slots_by_last_use.emplace(allocation->last_task, slot);
  }
}

/// Gives each allocation the first arena, from `first` on, that is free for its lifetime. The
/// largest go first, so that allocations of like size meet. Returns the number of arenas.
size_t share_whole_arenas(std::vector<Allocation*> allocations, size_t first) {
  std::ranges::stable_sort(allocations, std::greater(), &Allocation::bytes);
  // For each arena, this maps the last task of each of its allocations to the first.
  std::vector<std::map<size_t, size_t>> lifetimes;
  for (Allocation* allocation : allocations) {
    auto free = std::ranges::find_if(lifetimes, [&](const std::map<size_t, size_t>& taken) {
      const auto next = taken.lower_bound(allocation->first_task);
      return next == taken.end() || next->second > allocation->last_task;
    });
    if (free == lifetimes.end()) free = lifetimes.emplace(free);
    free->emplace(allocation->last_task, allocation->first_task);
    allocation->arena = first + (free - lifetimes.begin());
  }
  return lifetimes.size();
}

/// Sums, over the tasks, the square of the number of allocations that are live during each.
double crowding(const std::vector<Allocation*>& allocations, size_t task_count) {
  std::vector<int64_t> changes(task_count + 1);
  for (const Allocation* allocation : allocations) {
    ++changes[allocation->first_task];
    --changes[allocation->last_task + 1];
  }
  double sum = 0;
  for (double live = 0; const int64_t change : changes) {
    live += static_cast<double>(change);
    sum += live * live;
  }
  return sum;
}

}  // namespace

std::vector<int64_t> pack_allocations(std::vector<Allocation*> allocations, int64_t largest_arena) {
  constexpr double kMostCrowding = 1e8;  // `pack_in_order` takes about 0.1 s at this crowding.
  constexpr int kMostAttempts = 8;
  std::vector<Allocation*> growing;
  std::ranges::copy_if(allocations, std::back_inserter(growing), &Allocation::can_grow);
  std::erase_if(allocations,
                [](const Allocation* one) { return one->bytes == 0 || one->can_grow; });
  size_t task_count = 0;
  for (const Allocation* one : allocations) task_count = std::max(task_count, one->last_task + 1);

  Arenas arenas(largest_arena);
  if (const double crowd = crowding(allocations, task_count); crowd <= kMostCrowding) {
    pack_by_size(allocations, task_count,
                 crowd * kMostAttempts <= kMostCrowding ? kMostAttempts : 1, arenas);
  } else {
    pack_by_time(allocations, arenas);
  }
  std::vector<int64_t> sizes = arenas.sizes();
  sizes.resize(sizes.size() + share_whole_arenas(std::move(growing), sizes.size()));
  return sizes;
}

}  // namespace onnxc
