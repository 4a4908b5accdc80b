#include "passes/copies/channel_reads.h"

#include <algorithm>

#include "ir/coordinates.h"
#include "ir/index_algebra.h"

namespace onnxc {

bool picks_channel(Coordinates read, const Shape& shape) {
  Coordinates own = axis_symbols(shape);
  if (read.size() != own.size() || std::ssize(own) <= kFirstSpatialAxis) return false;
  const Expr channel = std::exchange(read[kChannelAxis], own[kChannelAxis]);
  return read == own && std::ranges::none_of(post_order(channel), [&](const Expr& part) {
           return part.as<Element>() != nullptr ||
                  (part.as<Symbol>() != nullptr && part != own[kChannelAxis]);
         });
}

bool keeps_lanes(const Coordinates& read, const Shape& shape, int channel_block) {
  if (std::ssize(shape) <= kFirstSpatialAxis) return false;
  const Expr channel = axis_symbols(shape)[kChannelAxis];
  const LinearForm form = linear_form(read[kChannelAxis]);
  int64_t slope = 0;
  for (const auto& [factor, coefficient] : form.terms) {
    if (factor == channel) {
      slope += coefficient;
    } else if (coefficient % channel_block != 0 ||
               std::ranges::count(post_order(factor), channel) > 0) {
      return false;
    }
  }
  return slope == 1 && form.constant % channel_block == 0;
}

}  // namespace onnxc
