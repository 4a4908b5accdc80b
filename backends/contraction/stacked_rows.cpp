#include "backends/contraction/stacked_rows.h"

#include <algorithm>

#include "ir/coordinates.h"

namespace onnxc {

Contraction with_stacked_rows(Contraction matmul, const Shape& b_shape) {
  if (element_count(matmul.batch) == 1 ||
      element_count(std::span(b_shape).first(b_shape.size() - 2)) != 1)
    return matmul;
  Shape rows = matmul.batch;
  rows.push_back(matmul.m);
  std::ranges::fill(matmul.batch, 1);
  matmul.m = element_count(rows);
  matmul.load_a = [rows, load = matmul.load_a](TaskAccess& access, const Coordinates&,
                                               const Expr& m, const Expr& tap, const Expr& k) {
    const Coordinates at = unflatten(m, rows);
    return load(access, {at.begin(), at.end() - 1}, at.back(), tap, k);
  };
  matmul.store = [rows, store = matmul.store](TaskAccess& access, const Coordinates&, const Expr& m,
                                              const Expr& n, const Expr& value,
                                              const Expr& is_wanted) {
    const Coordinates at = unflatten(m, rows);
    store(access, {at.begin(), at.end() - 1}, at.back(), n, value, is_wanted);
  };
  return matmul;
}

}  // namespace onnxc
