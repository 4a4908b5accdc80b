#include "tuner/test_problem.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "ir/evaluator.h"
#include "ir/sizes.h"

namespace onnxc {
namespace {

constexpr double kTolerance = 1e-4;
/// A Float16 output gets this much more tolerance, since a tiny difference can round the other way.
constexpr double kHalfStep = 1e-3;
/// Float16 operands need this tolerance, since Winograd's transforms of them may be rounded again.
constexpr double kErrorOfHalfFactors = 4e-3;

bool is_quantised_type(ElementType type) {
  return accumulator_type(type) == ElementType::Int32 && byte_size(type) < 4;
}

/// Returns the Conv or MatMul that has `input` as an operand, or null.
const Node* product_of(const Graph& body, ValueId input) {
  const auto found = std::ranges::find_if(body.nodes, [&](const Node& node) {
    return (node.is<Conv>() || node.is<MatMul>()) && std::ranges::count(node.inputs, input) > 0;
  });
  return found == body.nodes.end() ? nullptr : &*found;
}

/// Draws odd multiples of `1 / steps` between -1 and 1, and multiplies them by `scale`.
Tensor random_floats(const TensorType& type, int64_t steps, double scale,
                     std::minstd_rand& random) {
  return Tensor::generate(type, [&](int64_t) {
    const int64_t draw = static_cast<int64_t>(random() >> 8) % steps;
    return Scalar::from_float(static_cast<double>(2 * draw + 1 - steps) /
                              static_cast<double>(steps) * scale);
  });
}

/// Bytes take every value, which exposes an accumulator that saturates, and Int16 those of bytes
/// less a zero point, which is all that a Conv allows. Other integers are kept small enough to
/// serve as indices.
Tensor random_integers(const TensorType& type, std::minstd_rand& random) {
  return Tensor::generate(type, [&](int64_t) {
    const auto draw = static_cast<int64_t>(random() >> 8);
    return narrow(
        Scalar::from_integer(is_quantised_type(type.element) ? draw % 256 - 100 : draw % 3),
        type.element);
  });
}

/// Returns the power of two that keeps the accumulators near 1. Larger values would saturate an
/// activation, which could hide a fault.
double scale_of_weights(const Graph& body, const Node& product) {
  const TensorType& weights = body.type(product.inputs[1]);
  const Extent reduction_extent = product.is<Conv>()
                                      ? element_count(std::span(weights.shape).subspan(1))
                                      : body.shape(product.inputs[0]).back();
  return std::exp2(2 - std::round(std::log2(std::max<int64_t>(reduction_extent.typical(), 1)) / 2));
}

Tensor made_up_input(const Graph& body, ValueId id, const SizeValues& sizes, bool is_quantised,
                     std::minstd_rand& random) {
  const Value& input = body.values[id];
  const TensorType type{input.type.element, substitute(input.type.shape, sizes)};
  const Node* product = product_of(body, id);
  if (input.is_packed) return input.constant.value();
  if (!is_float(type.element))
    return input.constant ? *input.constant : random_integers(type, random);
  if (product == nullptr)
    return is_quantised && input.constant ? *input.constant : random_floats(type, 16, 1, random);
  // Float16 operands are multiples of 1/4, so that even a Float16 accumulator sums them exactly.
  const bool is_weights = product->inputs[1] == id;
  Tensor factor = random_floats(type, type.element == ElementType::Float16 ? 4 : 16,
                                is_weights ? scale_of_weights(body, *product) : 1, random);
  if (is_weights || !may_skip_zeros(*product)) return factor;
  // The time of such a product depends on the zeros that a ReLU leaves, which are about half.
  return Tensor::generate(
      type, [&](int64_t i) { return Scalar::from_float(std::max(factor.float_at(i), 0.0)); });
}

/// A task knows nothing of the model's requirements, so sizes that are made up may be impossible.
bool can_run_at(const Task& task, const SizeValues& sizes) {
  const auto is_negative = [](const Extent& extent) { return extent.fixed() < 0; };
  return !task.body.nodes.front().is_irregular() &&
         std::ranges::none_of(task.body.value_ids(), [&](ValueId id) {
           return std::ranges::any_of(substitute(task.body.shape(id), sizes), is_negative);
         });
}

bool rounds_to_integers(const Node& node) {
  return node.body() != nullptr &&
         std::ranges::any_of(post_order(*node.body()), [](const Expr& expr) {
           return expr.is(Op::Cast) && !is_float(expr.element()) &&
                  is_float(expr.operand(0).element());
         });
}

/// Leaves out zeros, since those that a ReLU makes say nothing of how large the sums were.
double mean_magnitude(const Tensor& tensor) {
  double sum = 0;
  double count = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = tensor.float_at(i);
    if (!std::isfinite(value) || value == 0) continue;
    sum += std::abs(value);
    ++count;
  }
  return sum / std::max(count, 1.0);
}

}  // namespace

TestProblem::TestProblem(const Task& task)
    : TestProblem(task, typical_sizes(symbols_of(task.body))) {}

std::vector<TestProblem> TestProblem::at_other_sizes() const {
  SizeValues small;
  SizeValues large;
  for (const SizeSymbol& symbol : symbols_of(task_.body)) {
    small[symbol.id] = std::clamp<int64_t>(1, symbol.bounds.min, symbol.bounds.max);
    large[symbol.id] = std::min((symbol.typical * 3 / 2 + 1) | 1, symbol.bounds.max);
  }
  std::vector<TestProblem> problems;
  for (const SizeValues& sizes : {small, large})
    if (!sizes.empty() && can_run_at(task_, sizes)) problems.push_back(TestProblem(task_, sizes));
  return problems;
}

TestProblem::TestProblem(Task task, const SizeValues& sizes)
    : task_(std::move(task)), is_open_(!sizes.empty()), tolerance_(kTolerance) {
  Graph& body = task_.body;
  const bool is_quantised = std::ranges::any_of(
      body.value_ids(), [&](ValueId id) { return is_quantised_type(body.type(id).element); });
  // The weights have their own generator, so that they are the same at all sizes.
  std::minstd_rand for_weights;
  std::minstd_rand for_inputs(2);
  std::vector<Tensor> logical;
  for (const Port& port : body.inputs) {
    Value& input = body.values[port.value];
    logical.push_back(made_up_input(body, port.value, sizes, is_quantised,
                                    input.constant ? for_weights : for_inputs));
    if (input.constant) {
      input.constant = logical.back();
    } else {
      // The artifact declares a blocked input by its logical shape if the bytes are the same.
      inputs_.push_back(is_row_major(input.type, input.layout)
                            ? logical.back()
                            : to_layout(logical.back(), input.layout));
    }
    if (input.type.element == ElementType::Float16 && product_of(body, port.value) != nullptr)
      tolerance_ = kErrorOfHalfFactors;
  }
  for (const Node& node : body.nodes)
    if (rounding_of(node) != FactorRounding::None) tolerance_ = kErrorOfHalfFactors;
  for (const SizeSymbol& symbol : symbols_of(body))
    inputs_.emplace_back(TensorType{ElementType::UInt8, {0, sizes.at(symbol.id)}}, Bytes());
  for (const Tensor& output : evaluate(body, logical, sizes))
    expected_.push_back(to_layout(output, task_.result(expected_.size()).layout));

  const TensorType& result = task_.result().type;
  if (result.element == ElementType::Float16) tolerance_ += kHalfStep;
  // Only a float that is almost halfway between two integers can round either way, and few are.
  if (is_quantised_type(result.element) && std::ranges::any_of(body.nodes, rounds_to_integers))
    most_rounded_otherwise_ = 1 + substitute(result.size(), sizes).fixed() / 100;

  // Each narrow result between stages may round the other way, and later stages amplify that.
  const std::vector<Task> stages = task_.split();
  for (size_t stage = 0; stage + 1 < stages.size(); ++stage) {
    const ElementType passed = stages[stage].result().type.element;
    if (passed == ElementType::Float16) tolerance_ += kErrorOfHalfFactors;
    if (is_quantised_type(passed)) largest_step_ *= 2;
  }
}

std::optional<std::string> TestProblem::find_fault(std::span<const std::byte> bytes,
                                                   size_t output) const {
  const Tensor& expected = expected_.at(output);
  if (bytes.size() != expected.bytes().size())
    return fmt::format("it has {} bytes, not {}", bytes.size(), expected.bytes().size());
  if (std::memcmp(bytes.data(), expected.bytes().data(), bytes.size()) == 0) return std::nullopt;

  const Tensor actual(expected.type(), Bytes(bytes.begin(), bytes.end()));
  const int64_t size = actual.size();
  const double mean = mean_magnitude(expected);

  const bool has_floats = is_float(actual.type().element);
  int64_t rounded_otherwise = 0;
  for (int64_t i = 0; i < size; ++i) {
    const double got = actual.float_at(i);
    const double wanted = expected.float_at(i);
    const bool is_close = std::isfinite(wanted)
                              ? std::abs(got - wanted) <= tolerance_ * (std::abs(wanted) + mean)
                              : std::isnan(got) && std::isnan(wanted);
    if (actual.at(i) == expected.at(i) || (has_floats && is_close)) continue;
    if (!(std::abs(got - wanted) <= largest_step_) || ++rounded_otherwise > most_rounded_otherwise_)
      return fmt::format("element {} is {:g}, and should be {:g}", i, got, wanted);
  }
  return std::nullopt;
}

}  // namespace onnxc
