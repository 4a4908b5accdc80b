#pragma once

#include <functional>
#include <vector>

#include "ir/kernel_builder.h"
#include "ir/target.h"

namespace onnxc::cpu {

struct TileShape {
  int64_t rows = 1;
  int64_t vectors = 1;
};

/// The shapes worth trying for a product with that many rows and vectors of columns: for each
/// width, the tallest tiles that the registers hold.
std::vector<TileShape> tile_shapes(const Target& target, int64_t rows, int64_t vectors);

/// float32 sums that stay in registers while the terms of a matrix product pass by:
///
///                  vector 0   vector 1
///                 [ rhs.... ][ rhs.... ]
///     row 0  lhs  [ sums... ][ sums... ]
///     row 1  lhs  [ sums... ][ sums... ]
class RegisterTile {
 public:
  /// The scalar of `row` for `term`, which may be a ramp of several. A literal zero is left out.
  using Lhs = std::function<Expr(int64_t row, const Expr& term)>;
  using Rhs = std::function<Expr(int64_t term, int64_t vector)>;

  /// Starts at zero.
  RegisterTile(KernelBuilder& builder, const Target& target, TileShape shape);

  /// Adds `terms` outer products, unrolled.
  void add_products(int64_t terms, const Lhs& lhs, const Rhs& rhs);

  void for_each_sum(const std::function<void(int64_t row, int64_t vector, const Expr& sum)>& use);

 private:
  void add_product(const std::function<Expr(int64_t row)>& lhs,
                   const std::function<Expr(int64_t vector)>& rhs, bool hold_rows);
  void accumulate(int64_t row, int64_t vector, const Expr& lhs, const Expr& rhs);

  KernelBuilder& b_;
  TileShape shape_;
  int lanes_;
  bool multiplies_by_lane_;
  std::vector<VariableId> sums_;
};

}  // namespace onnxc::cpu
