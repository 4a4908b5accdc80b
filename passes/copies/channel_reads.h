#pragma once

// These functions tell how a Map's reads would meet the blocks of an image's channels.

#include "ir/graph.h"

namespace onnxc {

/// Returns whether an element of an image of `shape` reads at its own pixel, in a channel that
/// depends only on its own.
bool picks_channel(Coordinates read, const Shape& shape);

/// Returns whether it reads its own channel, moved by whole blocks, as in a depth-to-space.
bool keeps_lanes(const Coordinates& read, const Shape& shape, int channel_block);

}  // namespace onnxc
