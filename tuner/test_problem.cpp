#include "tuner/test_problem.h"

#include <cmath>
#include <random>

#include "ir/evaluator.h"

namespace onnxc {
namespace {

/// Of the expected value's magnitude plus the output's mean one.
constexpr double kTolerance = 1e-4;
/// What a float16 output may differ by besides, since a small difference can round the other way.
constexpr double kHalfStep = 1e-3;

/// Reals are odd sixteenths between -1 and 1, times `scale`; integers are small enough to be
/// indices.
Tensor random_tensor(const TensorType& type, double scale, std::minstd_rand& random) {
  return Tensor::generate(type, [&](int64_t) {
    const auto draw = static_cast<int64_t>(random() >> 8 & 15);
    if (is_float(type.element))
      return Scalar::from_real(static_cast<double>(2 * draw - 15) / 16 * scale);
    return narrow(Scalar::from_integer(draw % 3), type.element);
  });
}

/// The power of two that keeps a sum of products near 1, where no activation is flat.
double scale_of(const Task& task, ValueId input) {
  const Node* anchor = task.anchor();
  if (anchor == nullptr || !(anchor->is<Conv>() || anchor->is<MatMul>()) ||
      anchor->inputs[1] != input)
    return 1;
  const double terms =
      static_cast<double>(task.flops()) / 2 / static_cast<double>(task.result().type.size());
  return std::exp2(2 - std::round(std::log2(std::max(terms, 1.0)) / 2));
}

}  // namespace

TestProblem::TestProblem(Task task) : task_(std::move(task)) {
  std::minstd_rand random;
  std::vector<Tensor> logical;
  for (const Port& port : task_.body.inputs) {
    Value& input = task_.body.values[port.value];
    const bool keeps_data = input.constant && !is_float(input.type.element);
    logical.push_back(keeps_data ? *input.constant
                                 : random_tensor(input.type, scale_of(task_, port.value), random));
    if (input.constant) {
      input.constant = logical.back();
    } else {
      inputs_.push_back(to_layout(logical.back(), input.layout));
    }
  }
  expected_ = to_layout(evaluate(task_.body, logical).front(), task_.result().layout);
}

std::optional<std::string> TestProblem::find_fault(std::span<const std::byte> output) const {
  if (output.size() != expected_->bytes().size())
    return fmt::format("it has {} bytes, not {}", output.size(), expected_->bytes().size());
  if (std::memcmp(output.data(), expected_->bytes().data(), output.size()) == 0)
    return std::nullopt;

  const Tensor actual(expected_->type(), Bytes(output.begin(), output.end()));
  const int64_t size = actual.size();
  double mean = 0;
  for (int64_t i = 0; i < size; ++i)
    if (const double value = expected_->real_at(i); std::isfinite(value))
      mean += std::abs(value) / static_cast<double>(size);

  const bool is_real = is_float(actual.type().element);
  const double tolerance =
      kTolerance + (actual.type().element == ElementType::Float16 ? kHalfStep : 0);
  for (int64_t i = 0; i < size; ++i) {
    const double got = actual.real_at(i);
    const double wanted = expected_->real_at(i);
    const bool is_close = std::isfinite(wanted)
                              ? std::abs(got - wanted) <= tolerance * (std::abs(wanted) + mean)
                              : std::isnan(got) && std::isnan(wanted);
    if (actual.at(i) != expected_->at(i) && !(is_real && is_close))
      return fmt::format("element {} is {:g}, and should be {:g}", i, got, wanted);
  }
  return std::nullopt;
}

}  // namespace onnxc
