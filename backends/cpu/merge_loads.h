#pragma once

// These functions improve a finished kernel of a CPU. They touch only loads from buffers that the
// kernel does not write.

#include "ir/kernel.h"

namespace onnxc::cpu {

/// Where vectors are put together from scalar loads that lie a constant distance apart, loads whole
/// vectors instead and shuffles them. All the vectors of a loop's body share those loads, so eight
/// columns of an 8x8 square become eight rows and a transposition in registers:
///
///     {x[i], x[i + 2], x[i + 4], x[i + 6]}    ->    shuffle<0, 2, 5, 7>(x[i : 4], x[i + 3 : 4])
///
/// No new load reaches outside its buffer.
void merge_loads(Kernel& kernel);

/// Moves the loads that are the same in every trip out of their loop. LLVM would not, since it
/// cannot tell that the loop's stores go elsewhere.
void hoist_loads(Kernel& kernel);

}  // namespace onnxc::cpu
