#pragma once

#include "backends/contraction/accumulators.h"
#include "backends/contraction/panels.h"

namespace onnxc {

/// Says which elements of C a tile of accumulators holds. It may reach past M and N.
struct OutputTile {
  Coordinates batch;
  std::function<Expr(const Expr& row)> m;
  std::function<Expr(const Expr& vector)> n_vector;  ///< Counts N in vectors.

  /// Returns the tile of consecutive rows and vectors that starts at the given ones.
  static OutputTile at(Coordinates batch, const Expr& first_m, const Expr& first_vector) {
    return {std::move(batch), [=](const Expr& row) { return first_m + row; },
            [=](const Expr& vector) { return first_vector + vector; }};
  }
};

/// How one kernel reaches the operands of a contraction. A tile strategy writes the main loop, and
/// finds here all that surrounds it: packed weights, the edges of C, and the epilogue.
class ContractionAccess {
 public:
  ContractionAccess(TaskAccess& access, Contraction contraction, PanelLayout layout);

  KernelBuilder& builder() const { return access_.builder(); }
  TaskAccess& task_access() const { return access_; }
  const Contraction& contraction() const { return contraction_; }
  const PanelLayout& layout() const { return layout_; }

  /// Loads A. A row past M is clamped to the last row, which costs less than a mask.
  Expr load_a(const Coordinates& batch, const Expr& m, const Expr& tap, const Expr& channels) const;
  /// Loads `count` vectors of a panel, for the layout's `interleave` steps from `k` on.
  Expr load_b(const Coordinates& batch, const Tile& panel, const Expr& k, const Expr& vector,
              int count = 1) const;
  /// Does the same for packed weights, but leaves their lanes as the layout's pairing has them.
  Expr load_packed_b(const Coordinates& batch, const Tile& panel, const Expr& k, const Expr& vector,
                     int count = 1) const;
  bool has_packed_b() const { return packed_.has_value(); }
  /// Loads columns `n`, which lie in one vector, in code that need not be fast.
  Expr load_b_anywhere(const Coordinates& batch, const Expr& k, const Expr& n) const;

  using ExcessBody = std::function<void(const Expr& tap, const Expr& channels, const Expr& b)>;
  /// Emits a loop over the excess steps of one vector of columns, if the layout has any excess.
  void for_excess_steps(const Coordinates& batch, const Expr& n_vector,
                        const ExcessBody& body) const;

  /// Asks for the cache line that is `distance` elements past the end of a packed panel.
  void prefetch_b(const Coordinates& batch, const Tile& panel, const Expr& distance) const;
  /// Makes all later loads of B read `panels`, which the caller has filled in the layout's order.
  void read_b_from(BufferId panels) { packed_ = panels; }
  /// Does the same for a buffer that holds only the panel that is being multiplied.
  void read_panel_from(BufferId panel) {
    packed_ = panel;
    holds_one_panel_ = true;
  }

  /// See Accumulators::redo_overflows. The accumulators hold the sum from `k_begin` up to `k_end`.
  void redo_overflows(Accumulators& accumulators, const OutputTile& tile, const Expr& k_begin = 0,
                      const Expr& k_end = kMaxElements) const;
  /// Stores the accumulators that lie within C.
  void store(const Accumulators& accumulators, const OutputTile& tile) const;
  /// Stores one vector if it lies within C and `is_wanted`.
  void store(const Coordinates& batch, const Expr& m, const Expr& n_vector, const Expr& value,
             const Expr& is_wanted = boolean(true)) const;

 private:
  Expr matrix_number(const Coordinates& batch) const;
  Expr start_of_matrix(const Coordinates& batch) const;
  Expr columns_of(const Expr& n_vector) const;

  TaskAccess& access_;
  Contraction contraction_;
  PanelLayout layout_;
  std::optional<BufferId> packed_;
  BufferId excess_places_{};
  BufferId excess_weights_{};
  bool holds_one_panel_ = false;
};

}  // namespace onnxc
