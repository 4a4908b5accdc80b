// This file lowers RNN, GRU and LSTM. One MatMul projects the inputs of all steps, and a Recurrence
// with one group for each direction does the rest. The Recurrence runs every sequence to the full
// length, and the outputs then pick the states that are valid.

#include "frontend/ops/recurrent.h"

#include "frontend/ops/activations.h"
#include "frontend/ops/elementwise.h"
#include "frontend/ops/products.h"
#include "frontend/ops/rearranging.h"

namespace onnxc {
namespace {

using Names = std::vector<std::string>;

/// Returns the activations of the first direction, followed by those of the second.
std::vector<UnaryFormula> read_activations(OpContext& op, const Names& defaults,
                                           int64_t directions) {
  const std::optional<Names> given = op.optional_attribute<Names>("activations");
  const size_t count = directions * defaults.size();
  // ONNX's own default for RNN lists two directions, however many there are.
  require(!given || given->size() == count || given->size() == 2 * defaults.size(),
          "there must be {} activations", count);
  const auto parameters = [&](std::string_view name) {
    return [values = op.optional_attribute<std::vector<float>>(name).value_or(std::vector<float>()),
            next = size_t{0}](std::optional<float> otherwise) mutable {
      return otherwise && next < values.size() ? values[next++] : otherwise.value_or(0);
    };
  };
  auto next_alpha = parameters("activation_alpha");
  auto next_beta = parameters("activation_beta");
  std::vector<UnaryFormula> formulas;
  for (size_t i = 0; i < count; ++i) {
    const activations::Named& function =
        activations::named(given ? (*given)[i] : defaults[i % defaults.size()]);
    formulas.emplace_back([&function, alpha = next_alpha(function.alpha),
                           beta = next_beta(function.beta)](const Expr& x) {
      return function.formula(x, alpha, beta);
    });
  }
  return formulas;
}

/// RecurrentLayer holds what RNN, GRU and LSTM share. Its methods that take `StepSymbols` return
/// the formula for one unit in one step.
class RecurrentLayer {
 public:
  RecurrentLayer(OpContext& op, const RecurrentWeights& weights, int64_t gates,
                 const Names& default_activations)
      : op_(op),
        b_(op.b),
        x_(op.input(0, Types::Float)),
        weights_(weights),
        gates_(gates),
        is_batch_first_(op.flag("layout")) {
    const std::string_view direction =
        op.choice("direction", {"forward", "reverse", "bidirectional"});
    directions_ = direction == "bidirectional" ? 2 : 1;
    first_reversed_ = direction == "reverse" ? 0 : 1;
    const Shape input = b_.shape(x_);
    const Shape matrices = b_.shape(weights.for_state);
    require(input.size() == 3 && matrices.size() == 3, "X and R must have 3 axes");
    steps_ = input[is_batch_first_ ? 1 : 0];
    sequences_ = input[is_batch_first_ ? 0 : 1];
    units_ = matrices.back().fixed();
    require(op.integer("hidden_size", units_) == units_, "hidden_size must be R's last extent, {}",
            units_);
    op.ignore_attribute("output_sequence");  // Before opset 7, this only made Y optional.
    activations_ = read_activations(op, default_activations, directions_);
    clip_ = op.optional_attribute<float>("clip");
    require(!clip_ || *clip_ > 0, "clip must be positive");
    projected_ = project_inputs(input.back());
    biases_ = optional_parameters(3, "B", 2 * gates);
    if (op.has_input(4)) {
      lengths_ = b_.conform(op.input(4, Types::Integer), {sequences_},
                            {"sequence_lens must have {} entries", sequences_});
      op.check_indices(*lengths_, {"sequence_lens", {0, steps_}});
    }
  }

  /// Reads an optional input that has `rows` vectors of units for each direction.
  std::optional<ValueId> optional_parameters(int position, std::string_view role, int64_t rows) {
    if (!op_.has_input(position)) return std::nullopt;
    return operand(op_.input(position), role, {directions_, rows * units_});
  }

  /// Returns `sum + parameters[row] * factor`, or just `sum` if the parameters are omitted.
  Expr plus(const Expr& sum, const StepSymbols& at, std::optional<ValueId> parameters, int64_t row,
            const std::optional<Expr>& factor = std::nullopt) const {
    if (!parameters) return sum;
    const Expr parameter = b_.read(*parameters, {at.group, row * units_ + at.unit});
    return sum + (factor ? parameter * *factor : parameter);
  }

  // A gate is the sum of a part from the input and a part from the state, each with its own bias.
  Expr from_input(const StepSymbols& at, int gate) const {
    const Expr time =
        select(at.group >= first_reversed_, length_of(at.sequence) - 1 - at.step, at.step);
    return plus(
        b_.read(projected_, joined(in_layout(time, at.sequence), {at.group, gate, at.unit})), at,
        biases_, gate);
  }
  Expr from_state(const StepSymbols& at, int gate) const {
    return plus(at.products[gate], at, biases_, gates_ + gate);
  }
  Expr gate(const StepSymbols& at, int gate) const {
    return from_input(at, gate) + from_state(at, gate);
  }

  Expr clipped(const Expr& x) const { return clip_ ? clamp(x, -*clip_, *clip_) : x; }
  /// Applies the direction's activation number `which`.
  Expr activate(const StepSymbols& at, size_t which, const Expr& x) const {
    const size_t in_last = activations_.size() - activations_.size() / directions_ + which;
    return select(equal(at.group, 0), activations_[which](x), activations_[in_last](x));
  }

  /// Builds the Recurrence. The state has `slots` slots, and the last `results` of them are
  /// outputs: the hidden state and, for an LSTM, the cell.
  Results run(int64_t slots, int results, const GraphBuilder::StepFormula& formula) {
    const int64_t hidden = slots - results;
    const ValueId matrices =
        b_.reshape(operand(weights_.for_state, "R", {directions_, gates_ * units_, units_}),
                   {directions_, gates_, units_, units_});
    const ValueId states = b_.recurrence(first_state(slots, hidden), matrices, steps_, formula);
    std::vector outputs{all_outputs(states, hidden)};
    for (int64_t slot = hidden; slot < slots; ++slot) outputs.push_back(last_output(states, slot));
    for (ValueId& output : outputs) output = converted(b_, output, b_.type(x_).element);
    return outputs;
  }

 private:
  ElementType element() const { return computed_type(b_.type(x_).element); }

  ValueId operand(ValueId given, std::string_view role, const Shape& shape) {
    require(b_.type(given).element == b_.type(x_).element, "{} must hold {} like X", role,
            to_string(b_.type(x_).element));
    const ValueId value = b_.conform(given, shape, {"{} must have the shape {}", role, shape});
    return converted(b_, value, element());
  }

  /// Orders two axes as the `layout` attribute says. Applying it twice restores the order.
  template <typename T>
  std::vector<T> in_layout(const T& other, const T& sequence) const {
    return is_batch_first_ ? std::vector{sequence, other} : std::vector{other, sequence};
  }

  Shape state_shape() const {
    Shape shape = in_layout<Extent>(directions_, sequences_);
    shape.push_back(units_);
    return shape;
  }

  Expr length_of(const Expr& sequence) const {
    if (!lengths_) return steps_;
    return clamp(cast(b_.read(*lengths_, {sequence}), ElementType::Index), 0, steps_);
  }

  /// Projects the inputs of all steps. The result has X's first two axes, then [directions, gates,
  /// units].
  ValueId project_inputs(Extent features) {
    if (const Shape given = b_.shape(weights_.for_input); !given.empty() && features.is_open())
      features = b_.equate(features, given.back(),
                           {"X has {} features, but W takes {}", features, given.back()});
    const ValueId weights =
        operand(weights_.for_input, "W", {directions_, gates_ * units_, features});
    const ValueId columns =
        transposed(b_, b_.reshape(weights, {directions_ * gates_ * units_, features}), {1, 0});
    const ValueId rows = b_.reshape(converted(b_, x_, element()), {steps_ * sequences_, features});
    Shape shape = in_layout(steps_, sequences_);
    shape.insert(shape.end(), {directions_, gates_, units_});
    return b_.reshape(matrix_product(b_, rows, columns), shape);
  }

  ValueId first_state(int64_t slots, int64_t hidden) {
    return b_.map({directions_, sequences_, slots, units_}, [&](const Coordinates& at) {
      Expr value = literal(element(), 0);
      for (int result = 0; result < slots - hidden; ++result) {
        if (!op_.has_input(5 + result)) continue;
        const ValueId given =
            operand(op_.input(5 + result), result == 0 ? "initial_h" : "initial_c", state_shape());
        value = select(equal(at[2], hidden + result),
                       b_.read(given, joined(in_layout(at[0], at[1]), {at[3]})), value);
      }
      return value;
    });
  }

  /// Returns the output Y, which is zero past the end of each sequence.
  ValueId all_outputs(ValueId states, int64_t slot) {
    const Shape shape = is_batch_first_ ? Shape{sequences_, steps_, directions_, units_}
                                        : Shape{steps_, directions_, sequences_, units_};
    return b_.map(shape, [&](Coordinates at) {
      if (!is_batch_first_) at = {at[2], at[0], at[1], at[3]};
      const Expr length = length_of(at[0]);
      const Expr steps_done = select(at[2] >= first_reversed_, length - at[1], at[1] + 1);
      return select(at[1] < length, b_.read(states, {at[2], at[0], steps_done, slot, at[3]}), 0);
    });
  }

  /// Returns the output Y_h or Y_c. For an empty sequence it is zero, as in ONNX Runtime.
  ValueId last_output(ValueId states, int64_t slot) {
    return b_.map(state_shape(), [&](const Coordinates& at) {
      const Coordinates line = in_layout(at[0], at[1]);
      const Expr length = length_of(line[1]);
      return select(length > 0, b_.read(states, joined(line, {length, slot, at[2]})), 0);
    });
  }

  OpContext& op_;
  OpBuilder& b_;
  ValueId x_;
  RecurrentWeights weights_;
  int64_t gates_;
  bool is_batch_first_;
  int64_t directions_ = 1;
  int64_t first_reversed_ = 1;  ///< Directions from this one on run backwards.
  Extent steps_ = 0;
  Extent sequences_ = 0;
  int64_t units_ = 0;
  std::vector<UnaryFormula> activations_;
  std::optional<float> clip_;
  ValueId projected_{};
  std::optional<ValueId> biases_;
  std::optional<ValueId> lengths_;
};

using Phases = std::vector<Recurrence::Phase>;

Results rnn(OpContext& op) {
  RecurrentLayer layer(op, {op.input(1), op.input(2)}, 1, {"Tanh"});
  return layer.run(1, 1, [&](const StepSymbols& at) {
    return Phases{{.source = 0,
                   .products = 1,
                   .results = {layer.activate(at, 0, layer.clipped(layer.gate(at, 0)))}}};
  });
}

Results gru(OpContext& op) {
  constexpr int kUpdate = 0;
  constexpr int kReset = 1;
  constexpr int kCandidate = 2;
  RecurrentLayer layer(op, {op.input(1), op.input(2)}, 3, {"Sigmoid", "Tanh"});
  const bool resets_product = op.integer("linear_before_reset", 0) != 0;
  return layer.run(resets_product ? 1 : 3, 1, [&](const StepSymbols& at) {
    const Expr& hidden = at.slots.back();
    const Expr update = layer.activate(at, 0, layer.clipped(layer.gate(at, kUpdate)));
    const Expr reset = layer.activate(at, 0, layer.clipped(layer.gate(at, kReset)));
    const auto next_hidden = [&](const Expr& kept, const Expr& recurrent) {
      const Expr candidate =
          layer.activate(at, 1, layer.clipped(layer.from_input(at, kCandidate) + recurrent));
      return (1 - kept) * candidate + kept * hidden;
    };
    const Expr recurrent = layer.from_state(at, kCandidate);
    if (resets_product)
      return Phases{
          {.source = 0, .products = 3, .results = {next_hidden(update, reset * recurrent)}}};
    // The last matrix multiplies the reset state, so an earlier phase must compute that first.
    return Phases{{.source = 2, .products = 2, .results = {update, reset * hidden}},
                  {.source = 1, .products = 1, .results = {next_hidden(at.slots[0], recurrent)}}};
  });
}

Results lstm(OpContext& op) { return lstm_with(op, {op.input(1), op.input(2)}); }

}  // namespace

Results lstm_with(OpContext& op, const RecurrentWeights& weights) {
  constexpr int kInput = 0;
  constexpr int kOutput = 1;
  constexpr int kForget = 2;
  constexpr int kCandidate = 3;
  RecurrentLayer layer(op, weights, 4, {"Sigmoid", "Tanh", "Tanh"});
  const std::optional<ValueId> peepholes = layer.optional_parameters(7, "P", 3);
  const bool couples_gates = op.flag("input_forget");
  return layer.run(2, 2, [&](const StepSymbols& at) {
    const auto gate = [&](int number, const Expr& cell) {
      return layer.activate(
          at, 0, layer.clipped(layer.plus(layer.gate(at, number), at, peepholes, number, cell)));
    };
    const Expr& old_cell = at.slots[1];
    const Expr input = gate(kInput, old_cell);
    const Expr forget = couples_gates ? 1 - input : gate(kForget, old_cell);
    const Expr cell = forget * old_cell +
                      input * layer.activate(at, 1, layer.clipped(layer.gate(at, kCandidate)));
    return Phases{{.source = 0,
                   .products = 4,
                   .results = {gate(kOutput, cell) * layer.activate(at, 2, cell), cell}}};
  });
}

OperatorFamily recurrent_operators() {
  return {"Recurrent layers",
          {
              {"GRU", 1, gru},
              {"LSTM", 1, lstm},
              {"RNN", 1, rnn},
          }};
}

}  // namespace onnxc
