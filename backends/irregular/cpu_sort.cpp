#include "backends/irregular/cpu_sort.h"

#include "backends/common/lanes.h"

namespace onnxc::irregular {
namespace {

constexpr int64_t kLongestRankedRun = 96;

void sort_by_ranks(TaskAccess& access, const EntryArray& entries, const EntryArray::Run& run,
                   const Expr& target) {
  constexpr int kLanes = EntryArray::kLanes;
  KernelBuilder& b = access.builder();
  const auto as_count = [](const Expr& index) { return cast(index, ElementType::Int32); };
  b.loop("entry", run.length, [&](const Expr& i) {
    const Entry own = entries.load(access, run.start + i);
    const VariableId ranks = b.variable("ranks", zeros(kLanes, ElementType::Int32));
    b.loop("vector", (run.length + (kLanes - 1)) / kLanes, [&](const Expr& vector) {
      const Expr keys = entries.load(access, ramp(run.start + vector * kLanes, kLanes)).key;
      const Expr j = as_count(vector * kLanes) + as_count(ramp(0, kLanes));
      const Expr precedes = ((keys < own.key) & (j < as_count(run.length))) |
                            (equal(keys, own.key) & (j < as_count(i)));
      b.assign(ranks, b.read(ranks) + as_count(precedes));
    });
    entries.store(access, target + small_index(combine_lanes(Op::Add, b.read(ranks))), own);
  });
}

/// Takes the keys' bytes from the lowest up, and skips each in which all keys agree.
void sort_by_bytes(TaskAccess& access, const EntryArray& entries, const Expr& length,
                   VariableId source, VariableId target) {
  constexpr int64_t kBuckets = 256;
  KernelBuilder& b = access.builder();
  const BufferId buckets =
      b.add_buffer({"buckets", ElementType::Int32, kBuckets, MemorySpace::Scratch, true});
  const int bytes = byte_size(entries.key());
  b.loop("byte", bytes, [&](const Expr& byte) {
    const Expr from = b.read(source);
    const Expr to = b.read(target);
    const Expr sign = select(equal(byte, bytes - 1), literal(entries.key(), 0x80), 0);
    const auto bucket_of = [&](const Entry& entry) {
      return small_index((entry.key >> cast(byte * 8, entries.key())) ^ sign);
    };
    const auto for_entries = [&](const std::function<void(const Entry&, const Expr&)>& body) {
      b.loop("entry", length, [&](const Expr& i) {
        const Entry entry = entries.load(access, from + i);
        const Expr count = b.load(buckets, bucket_of(entry));
        b.store(buckets, bucket_of(entry), count + 1);
        body(entry, count);
      });
    };

    b.loop("clear", kBuckets / EntryArray::kLanes, [&](const Expr& i) {
      b.store(buckets, ramp(i * EntryArray::kLanes, EntryArray::kLanes),
              literal(ElementType::Int32, 0));
    });
    for_entries([](const Entry&, const Expr&) {});
    const Expr in_first_bucket = b.load(buckets, bucket_of(entries.load(access, from)));
    b.branch(in_first_bucket < cast(length, ElementType::Int32), [&] {
      const VariableId total = b.variable("total", literal(ElementType::Int32, 0));
      b.loop("bucket", kBuckets, [&](const Expr& bucket) {
        const Expr count = b.load(buckets, bucket);
        b.store(buckets, bucket, b.read(total));
        b.assign(total, b.read(total) + count);
      });
      for_entries([&](const Entry& entry, const Expr& rank) {
        entries.store(access, to + cast(rank, ElementType::Index), entry);
      });
      b.assign(source, to);
      b.assign(target, from);
    });
  });
}

}  // namespace

Expr sort_on_cpu(TaskAccess& access, const EntryArray& entries, const EntryArray::Run& run,
                 const Expr& spare, int64_t longest) {
  KernelBuilder& b = access.builder();
  const VariableId start = b.variable("start", run.start);
  b.branch(
      longest <= kLongestRankedRun ? boolean(true) : run.length <= kLongestRankedRun,
      [&] {
        sort_by_ranks(access, entries, run, spare);
        b.assign(start, spare);
      },
      [&] { sort_by_bytes(access, entries, run.length, start, b.variable("spare", spare)); });
  return b.read(start);
}

}  // namespace onnxc::irregular
