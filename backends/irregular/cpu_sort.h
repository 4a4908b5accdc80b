#pragma once

#include "backends/irregular/entries.h"

namespace onnxc::irregular {

/// Emits a stable sort of a run by one thread of a CPU, and returns where the sorted run starts.
/// That is its old place, or `spare`, which has room for as many entries. No run is longer than
/// `longest`.
///
/// A CPU would mispredict the comparisons of a merge sort, or wait for each. So a short run is
/// sorted by counting the keys that precede each, a vector at a time, and a long one by a radix
/// sort.
Expr sort_on_cpu(TaskAccess& access, const EntryArray& entries, const EntryArray::Run& run,
                 const Expr& spare, int64_t longest);

}  // namespace onnxc::irregular
