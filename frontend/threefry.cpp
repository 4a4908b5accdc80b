#include "frontend/threefry.h"

namespace onnxc {

WordPair words_of(const Expr& index) {
  using enum ElementType;
  if (index.bounds().max <= INT32_MAX) return {cast(index, UInt32), literal(UInt32, 0)};
  const Expr wide = cast(index, Int64);
  return {cast(wide, UInt32), cast(wide >> 32, UInt32)};
}

WordPair threefry(const WordPair& key, const WordPair& counter) {
  constexpr int kRounds = 20;
  constexpr std::array kRotations{13, 15, 26, 6, 17, 29, 16, 24};
  constexpr uint32_t kParity = 0x1BD11BDA;
  const std::array schedule{key[0], key[1], key[0] ^ key[1] ^ kParity};

  Expr low = counter[0] + key[0];
  Expr high = counter[1] + key[1];
  for (int round = 1; round <= kRounds; ++round) {
    const int rotation = kRotations[(round - 1) % kRotations.size()];
    low = low + high;
    high = ((high << rotation) | (high >> (32 - rotation))) ^ low;
    if (round % 4 != 0) continue;
    const int injection = round / 4;
    low = low + schedule[injection % 3];
    high = high + (schedule[(injection + 1) % 3] + injection);
  }
  return {low, high};
}

}  // namespace onnxc
