#include "runtime/support/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace onnxc::runtime {

uint64_t checksum(ByteView bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace onnxc::runtime
