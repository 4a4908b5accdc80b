#pragma once

// Convolution by Winograd's method, as winograd/tiles.h describes it. A block takes a chunk of
// tiles all the way, so that what is between the steps stays in the caches:
//
//     transform the chunk's inputs                    [position][vector of K][tile]
//     for each group of filters
//       for each position, multiply                   [position][vector of filters][tile]
//       transform the products, and store them
//
// A small image has too few chunks for the threads. Its inputs are then transformed by a launch of
// their own, and a block takes one group of filters.

#include "backends/cpu/microkernel.h"
#include "backends/cpu/winograd_transforms.h"

namespace onnxc::cpu {

struct WinogradKnobs {
  int64_t height = 1;   ///< The outputs down a Winograd tile.
  int64_t width = 1;    ///< The outputs across a Winograd tile.
  int64_t rows = 1;     ///< The height of a register tile, each row of which is a Winograd tile.
  int64_t vectors = 1;  ///< The width of a register tile.
  int64_t chunk_tiles = 1;  ///< The register tiles down a chunk.
  int64_t launches = 1;     ///< With 2, the inputs are transformed by a launch of their own.
  int64_t panels = 1;       ///< For floats, the register tiles across a group of filters.
  int64_t k_tile = 1;       ///< For integers, the K whose weights are transformed at once, in 16s.
};

/// The layout of transformed tiles: [position][vector of channels][tile][lane].
struct Planes {
  /// The positions are an odd number of cache lines apart, so a tile does not crowd one cache set.
  Extent position_stride() const {
    const int64_t line = 64 / byte_size(type);
    return (ceil_div(vectors * lanes * tiles, line) / 2 * 2 + 1) * line;
  }
  Extent size() const { return positions * position_stride(); }
  double bytes() const { return static_cast<double>(byte_size(type) * size().typical()); }
  Expr offsets(const Expr& position, const Expr& channels, const Expr& tile) const {
    return position * position_stride() + (channels / lanes * tiles + tile) * lanes +
           channels % lanes;
  }

  ElementType type;
  int64_t positions;
  int64_t vectors;
  Extent tiles;
  int lanes;
};

/// The sizes that follow from the knobs, and the cost and kernels that follow from those. Floats
/// and integers each have a subclass, which says how a group of filters is multiplied.
class WinogradPlan {
 public:
  /// `count` is that of the tiles, or for estimates its typical value.
  WinogradPlan(const Microkernel& microkernel, const WinogradTiles& tiles, const Extent& count,
               const WinogradKnobs& knobs);
  virtual ~WinogradPlan() = default;

  /// Returns the size of the weights in the artifact.
  virtual int64_t weight_bytes() const = 0;
  double scratch_bytes() const { return inputs_.bytes() + products_.bytes(); }
  double cycles(int threads) const;
  LoweredTask lower() const;

 protected:
  /// The chunk of tiles that a block works on, and where it keeps their transformed inputs.
  struct Chunk {
    TaskAccess& access;
    WinogradTransforms transforms;
    Expr number;
    Expr first_tile;
    Expr end_tile;
    BufferId inputs;
    Expr first_input;     ///< The tile that `inputs` starts with.
    BufferId verdicts{};  ///< Those of the guard, which only floats have.

    void for_tiles(const KernelBuilder::LoopBody& body) const {
      access.builder().loop("tile", first_tile, end_tile, body);
    }
  };

  /// Returns the time to multiply all tiles by one group of filters, with all operands at hand.
  virtual double group_cycles() const = 0;
  /// Returns the time to transform one vector of channels of one tile.
  virtual double transform_cycles(WinogradTransform transform) const = 0;
  /// Runs once for a block, after the chunk's inputs have been transformed.
  virtual void inspect_inputs(Chunk& /*chunk*/) const {}
  /// Fills `products`, and then calls `transform_outputs`.
  virtual void compute_group(const Chunk& chunk, const Expr& group, BufferId products) const = 0;

  /// Follows a tile's outputs for a vector of `filters`, which are the `columns` of their group.
  using AfterOutputs =
      std::function<void(const Expr& tile, const Expr& filters, const Expr& columns)>;
  void transform_outputs(const Chunk& chunk, const Expr& group, BufferId products,
                         const AfterOutputs& after = {}) const;

  const Microkernel& microkernel_;
  const Target& target_;
  const WinogradTiles& tiles_;
  int lanes_;
  bool is_split_;
  Chunks groups_;  ///< The vectors of filters, cut into groups.
  Tiling row_tiles_;
  Chunks chunks_;
  Planes products_;
  Planes inputs_;  ///< For floats, one more position holds the pixels' magnitudes.

 private:
  Chunk start_chunk(TaskAccess& access, const Expr& number, bool writes_inputs) const;
  BufferId add_products(KernelBuilder& b) const;
  void transform_inputs(const Chunk& chunk, const Expr& vector) const;
  KernelLaunch all_in_one() const;
  KernelLaunch transform_all_inputs() const;
  KernelLaunch multiply_all() const;
};

}  // namespace onnxc::cpu
