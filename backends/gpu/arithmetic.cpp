#include "backends/gpu/arithmetic.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "backends/common/anchor.h"
#include "backends/gpu/threads.h"

namespace onnxc::gpu {
namespace {

/// Data sheets give from 4 to 16 times the rate of Float32.
constexpr double kTensorSpeedup = 8;
/// A conversion and an addition.
constexpr double kInstructionsToEndRun = 2;

}  // namespace

ProductTypes product_types(const Task& task) {
  const Node& anchor = *task.anchor();
  return {factor_type(task, 0), task.body.type(anchor.inputs.back()).element,
          task.body.type(anchor.output).element};
}

HalfMath fastest_half_math(const ProductTypes& types, const Target& target) {
  if (types.left != ElementType::Float16 || types.right != ElementType::Float16 ||
      !target.computes_halves())
    return HalfMath::Widened;
  const bool has_tensor_cores =
      target.backend() == Backend::Cuda && target.gpu->compute_capability >= 75;
  return has_tensor_cores ? HalfMath::TensorCores : HalfMath::Pairs;
}

Arithmetic::Arithmetic(const ProductTypes& types, const Target& target, HalfMath at_most)
    : left(types.sum), right(types.sum), sum(types.sum) {
  const HalfMath half_math = std::min(at_most, fastest_half_math(types, target));
  if (half_math != HalfMath::Widened) {
    method = half_math == HalfMath::Pairs ? Method::HalfPairs : Method::TensorCores;
    left = right = ElementType::Float16;
  } else if (byte_size(types.left) == 1 && types.right == ElementType::Int8 &&
             target.byte_dot() != ByteDot::None) {
    method = Method::ByteDots;
    left = types.left;
    right = types.right;
  } else if (sum == ElementType::Int32 && types.left != sum && types.right != sum) {
    // Before Volta, a product of 16 bits is one instruction and one of 32 bits is three.
    left = right = ElementType::Int16;
  }
}

double Arithmetic::instructions(int64_t sums, int64_t terms) const {
  const auto products = static_cast<double>(sums * terms);
  switch (method) {
    case Method::Plain: break;
    case Method::HalfPairs:
      return products / 2 + kInstructionsToEndRun * sums * ceil_div(terms, kLongestHalfRun);
    case Method::ByteDots: return products / 4;
    case Method::TensorCores: return products / kTensorSpeedup;
  }
  return products;
}

int64_t Arithmetic::registers(int64_t sums) const {
  return method == Method::HalfPairs ? sums + sums / 2 : sums;
}

Arithmetic termwise_arithmetic(const ProductTypes& types, const Target& target, int64_t run) {
  // A shorter run saves less than ending it costs.
  constexpr int64_t kShortestRun = 4;
  return {types, target, run >= kShortestRun ? HalfMath::Pairs : HalfMath::Widened};
}

Expr lanes_apart(const Expr& vector, int first, int stride) {
  if (stride == 1) return slice(vector, first, vector.lanes() - first);
  std::vector<int> lanes;
  for (int lane = first; lane < vector.lanes(); lane += stride) lanes.push_back(lane);
  return shuffle({vector}, std::move(lanes));
}

/// Two at a time, which leaves the lanes that share a register together.
Expr concatenated(std::vector<Expr> vectors) {
  while (vectors.size() > 1) {
    std::vector<int> lanes(2 * static_cast<size_t>(vectors[0].lanes()));
    std::iota(lanes.begin(), lanes.end(), 0);
    std::vector<Expr> pairs;
    for (size_t i = 0; i < vectors.size(); i += 2)
      pairs.push_back(shuffle({vectors[i], vectors.at(i + 1)}, lanes));
    vectors = std::move(pairs);
  }
  return vectors.at(0);
}

Expr transposed(const Expr& matrix, int rows) {
  const int columns = matrix.lanes() / rows;
  if (rows == 1 || columns == 1) return matrix;
  std::vector<int> lanes(matrix.lanes());
  for (int lane = 0; lane < matrix.lanes(); ++lane)
    lanes[lane] = lane % rows * columns + lane / rows;
  return shuffle({matrix}, std::move(lanes));
}

ThreadSums::ThreadSums(KernelBuilder& b, const Arithmetic& arithmetic, int64_t count, int lanes)
    : b_(b), arithmetic_(arithmetic), lanes_(lanes) {
  const bool has_runs = arithmetic.method == Arithmetic::Method::HalfPairs;
  // Adding the first run to negative zero takes no instruction.
  const Expr start =
      has_runs ? splat(literal(arithmetic.sum, -0.0), lanes) : zeros(lanes, arithmetic.sum);
  for (int64_t i = 0; i < count; ++i) {
    totals_.push_back(b.variable("sum", start));
    if (has_runs) runs_.push_back(b.variable("run", zeros(lanes, ElementType::Float16)));
  }
}

void ThreadSums::add(int64_t number, const Expr& left, const Expr& right) {
  const VariableId sum = runs_.empty() ? totals_[number] : runs_[number];
  const ElementType type = runs_.empty() ? arithmetic_.sum : ElementType::Float16;
  b_.assign(sum, mul_add(cast(left, type), cast(right, type), b_.read(sum)));
}

void ThreadSums::add_terms(int64_t number, const Expr& left, const Expr& right) {
  if (arithmetic_.method == Arithmetic::Method::ByteDots)
    return assign(number, dot_add(left, right, read(number)));
  for (int term = 0; term < left.lanes(); ++term)
    add(number, lane_of(left, term), lanes_apart(right, term, left.lanes()));
}

void ThreadSums::end_run() {
  for (int64_t i = 0; i < std::ssize(runs_); ++i) {
    assign(i, read(i) + cast(b_.read(runs_[i]), arithmetic_.sum));
    b_.assign(runs_[i], zeros(lanes_, ElementType::Float16));
  }
}

void ThreadSums::mend_overflows(const std::function<Expr(const Expr& number)>& in_float32) {
  if (runs_.empty()) return;
  // No number of finite runs overflows Float32, so one test serves all the sums.
  Expr vector = read(0);
  for (int64_t i = 1; i < std::ssize(totals_); ++i) vector = vector + read(i);
  Expr all = lane_of(vector, 0);
  for (int lane = 1; lane < lanes_; ++lane) all = all + lane_of(vector, lane);
  b_.branch(!(abs(all) <= std::numeric_limits<float>::max()), [&] {
    for_points(b_, "mended", {std::ssize(totals_)}, 1, [&](const Coordinates& number) {
      const Expr mended = in_float32(number[0]);
      for (int64_t i = 0; i < std::ssize(totals_); ++i)
        assign(i, select(equal(number[0], i), mended, read(i)));
    });
  });
}

Expr sum_widened(KernelBuilder& b, const Shape& terms, int lanes,
                 const std::function<std::array<Expr, 2>(const Coordinates&)>& factors) {
  const VariableId sum = b.variable("sum", zeros(lanes));
  for_points(b, "term", terms, 1, [&](const Coordinates& term) {
    const auto [left, right] = factors(term);
    b.assign(sum, mul_add(cast(left, ElementType::Float32), cast(right, ElementType::Float32),
                          b.read(sum)));
  });
  return b.read(sum);
}

}  // namespace onnxc::gpu
