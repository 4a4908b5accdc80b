#pragma once

#include "backends/gpu/tile_geometry.h"

namespace onnxc::gpu {

/// Takes a quad of sums over the terms of one split.
using StoreOfSplit =
    std::function<void(const Expr& split, const Coordinates& batch, const Expr& row,
                       const Expr& quad, const Expr& sums, const Expr& is_wanted)>;

/// Writes the kernel in which a block computes one tile of one split of a TiledProduct.
void write_tile_kernel(TaskAccess& access, const Target& target, const Product& product,
                       const TileGeometry& geometry, const StoreOfSplit& store);

}  // namespace onnxc::gpu
