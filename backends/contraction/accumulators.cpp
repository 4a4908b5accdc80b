#include "backends/contraction/accumulators.h"

#include <limits>

#include "backends/common/lanes.h"

namespace onnxc {

Accumulators::Accumulators(KernelBuilder& b, const Arithmetic& arithmetic, TileShape shape,
                           int lanes, int vectors_in_partial_sum)
    : b_(b),
      arithmetic_(arithmetic),
      shape_(shape),
      lanes_(lanes),
      vectors_in_operand_(arithmetic.has_partial_sums() ? vectors_in_partial_sum : 1) {
  const ElementType type = arithmetic.types.c;
  if (has_squares()) {
    for (int64_t i = 0; i < ceil_div(shape.rows, 2) * shape.vectors * lanes / 2; ++i)
      totals_.push_back(b.variable("accumulator", zeros(4, type)));
    return;
  }
  // Adding the first partial sum to negative zero takes no instruction.
  const Expr start = arithmetic.has_partial_sums() ? literal(type, -0.0) : literal(type, 0);
  for (int64_t i = 0; i < shape.size(); ++i) {
    totals_.push_back(b.variable("accumulator", splat(start, lanes)));
    if (arithmetic.has_partial_sums() && i % vectors_in_operand_ == 0)
      partial_sums_.push_back(
          b.variable("partial_sum", zeros(lanes * vectors_in_operand_, ElementType::Float16)));
  }
}

Accumulators Accumulators::widened() const {
  Accumulators view = *this;
  if (arithmetic_.has_partial_sums())
    view.arithmetic_ = Arithmetic::widened_to(arithmetic_.types.c);
  view.vectors_in_operand_ = 1;
  view.partial_sums_.clear();
  return view;
}

void Accumulators::add_product(int64_t row, int64_t vector, const Expr& a, const Expr& b) {
  const VariableId sum = partial_sums_.empty()
                             ? totals_[index(row, vector)]
                             : partial_sums_[index(row, vector) / vectors_in_operand_];
  const Expr so_far = b_.read(sum);
  b_.assign(sum, mul_add(cast(a, so_far.element()), cast(b, so_far.element()), so_far),
            Update::AddProduct);
}

void Accumulators::add_dot_product(int64_t row, int64_t vector, const Expr& a, const Expr& b) {
  // An operand that is known to lie in the padding is a literal zero, and takes no instruction.
  if (a.constant() == Scalar()) return;
  if (arithmetic_.method == Arithmetic::Method::DotProduct) {
    const OperandTypes& types = arithmetic_.types;
    return advance(row, vector, dot_add(cast(a, types.a), cast(b, types.b), read(row, vector)));
  }
  for (int k = 0; k < a.lanes(); ++k)
    add_product(row, vector, lane_of(a, k), strided_lanes(b, k, a.lanes()));
}

void Accumulators::add_outer_product(std::span<const Expr> a,
                                     const std::function<Expr(int64_t vector)>& b) {
  for (int64_t vector = 0; vector < shape_.vectors; vector += vectors_in_operand_) {
    const Expr loaded = b(vector);
    for (int64_t row = 0; row < shape_.rows; ++row) add_dot_product(row, vector, a[row], loaded);
  }
}

void Accumulators::add_matrix_product(int64_t row, int64_t vector, const Expr& a, const Expr& b) {
  for (int first = 0; const VariableId square : squares_of(row, vector)) {
    b_.assign(square, matrix_dot_add(a, slice(b, first, a.lanes()), b_.read(square)),
              Update::AddProduct);
    first += a.lanes();
  }
}

Expr Accumulators::read(int64_t row, int64_t vector) const {
  if (!has_squares()) return b_.read(totals_[index(row, vector)]);
  const std::span<const VariableId> squares = squares_of(row, vector);
  const int first = row % 2 == 0 ? 0 : 2;
  std::vector<Expr> parts;
  for (size_t i = 0; i < squares.size(); i += 2)
    parts.push_back(shuffle({b_.read(squares[i]), b_.read(squares[i + 1])},
                            {first, first + 1, first + 4, first + 5}));
  return concatenated(std::move(parts));
}

void Accumulators::scale_row(int64_t row, const Expr& factor) {
  for (int64_t vector = 0; vector < shape_.vectors; ++vector)
    b_.assign(totals_[index(row, vector)], read(row, vector) * factor);
}

void Accumulators::flush_partial_sums() {
  for (auto total = totals_.begin(); const VariableId partial_sum : partial_sums_) {
    const Expr halves = b_.read(partial_sum);
    for (int first = 0; first < halves.lanes(); first += lanes_, ++total)
      b_.assign(*total, b_.read(*total) + cast(slice(halves, first, lanes_), arithmetic_.types.c),
                Update::AddProduct);
    b_.assign(partial_sum, zeros(halves.lanes(), ElementType::Float16));
  }
}

void Accumulators::redo_overflows(
    const std::function<Expr(const Expr& row, const Expr& vector)>& in_float32) {
  if (!arithmetic_.may_overflow()) return;
  // No sum of products of Float16 overflows Float32, so one test serves all the accumulators.
  Expr all = b_.read(totals_.front());
  for (const VariableId total : std::span(totals_).subspan(1)) all = all + b_.read(total);
  const auto redo = [&](const Expr& number) {
    const Expr sum = in_float32(number / shape_.vectors, number % shape_.vectors);
    for (int64_t i = 0; i < shape_.size(); ++i)
      b_.assign(totals_[i], select(equal(number, i), sum, b_.read(totals_[i])));
  };
  b_.rare_branch(!(abs(combine_lanes(Op::Add, all)) <= std::numeric_limits<float>::max()),
                 [&] { b_.loop("redone", 0, shape_.size(), redo, Unrolling::Forbidden); });
}

}  // namespace onnxc
