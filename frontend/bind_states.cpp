#include "frontend/bind_states.h"

#include <fmt/format.h>

#include "frontend/messages.h"
#include "ir/graph_builder.h"
#include "ir/sizes.h"
#include "support/quote.h"

namespace onnxc {
namespace {

/// Returns what each `*` of `pattern` stands for in `name`, or nothing if the name does not match.
/// Each takes the shortest text that lets the next piece of the pattern follow.
std::optional<std::vector<std::string_view>> match_stars(std::string_view pattern,
                                                         std::string_view name) {
  std::vector<std::string_view> stars;
  for (size_t star = pattern.find('*'); star != std::string_view::npos; star = pattern.find('*')) {
    if (!name.starts_with(pattern.substr(0, star))) return std::nullopt;
    name.remove_prefix(star);
    pattern.remove_prefix(star + 1);
    const std::string_view piece = pattern.substr(0, pattern.find('*'));
    const size_t length = piece == pattern ? name.rfind(piece) : name.find(piece);
    if (length == std::string_view::npos) return std::nullopt;
    stars.push_back(name.substr(0, length));
    name.remove_prefix(length);
  }
  return pattern == name ? std::optional(stars) : std::nullopt;
}

std::string fill_stars(std::string_view pattern, const std::vector<std::string_view>& stars) {
  std::string name;
  for (size_t used = 0; const char letter : pattern)
    name += letter == '*' ? stars.at(used++) : std::string_view(&letter, 1);
  return name;
}

std::vector<std::string> names_of_ports(const std::vector<Port>& ports) {
  std::vector<std::string> names(ports.size());
  std::ranges::transform(ports, names.begin(), &Port::name);
  return names;
}

void require_same_kind(const Graph& graph, const Port& input, const Port& output) {
  const TensorType& current = graph.type(input.value);
  const TensorType& next = graph.type(output.value);
  const auto may_agree = [](const Extent& a, const Extent& b) {
    return is_equal(a, b) != 0 || a.is_open();
  };
  if (current.element != next.element || !std::ranges::equal(current.shape, next.shape, may_agree))
    throw UserError(
        "--state: the output {} is {}, and cannot replace the input {}, which is {}; pair "
        "other tensors, or leave open the axis that grows",
        quote(output.name), to_string(next), quote(input.name), to_string(current));
}

void add_states(Graph& graph, const StateRule& rule) {
  const std::string flag = quote(rule.output + "=" + rule.input);
  if (std::ranges::count(rule.output, '*') != std::ranges::count(rule.input, '*'))
    throw UserError("--state {} must have as many * on both sides", flag);
  const size_t earlier = graph.states.size();
  for (size_t output = 0; output < graph.outputs.size(); ++output) {
    const auto stars = match_stars(rule.output, graph.outputs[output].name);
    if (!stars) continue;
    const std::string name = fill_stars(rule.input, *stars);
    const size_t input = std::ranges::find(graph.inputs, name, &Port::name) - graph.inputs.begin();
    if (input == graph.inputs.size())
      throw UserError(
          "--state {} pairs the output {} with {}, which is no input; the inputs are {}", flag,
          quote(graph.outputs[output].name), quote(name),
          quote_likeliest(names_of_ports(graph.inputs), name));
    if (std::ranges::count(graph.states, input, &State::input) +
            std::ranges::count(graph.states, output, &State::output) >
        0)
      throw UserError("--state {} pairs {} or {} a second time; name each tensor once", flag,
                      quote(graph.outputs[output].name), quote(name));
    require_same_kind(graph, graph.inputs[input], graph.outputs[output]);
    graph.states.push_back({input, output});
  }
  if (graph.states.size() == earlier)
    throw UserError(
        "--state {} matches no output; the form is OUTPUT=INPUT, and the outputs are {}", flag,
        quote_likeliest(names_of_ports(graph.outputs), rule.output));
}

/// Returns whether an axis of a state, whose extent is `current` and becomes `next`, gathers what
/// the runs add to it.
bool grows(const Graph& graph, const SizeSymbol& current, const Extent& next) {
  const Atom* atom = as_atom(next);
  if (atom != nullptr && atom->kind == Atom::Kind::Broadcast) return false;
  if (next.as_symbol() == nullptr) return uses_any(next, {current.id});
  for (const Node& node : graph.nodes) {
    if (std::ranges::count(sizes_defined_by(node), next) == 0) continue;
    if (!node.is<If>()) return node.is<ReadSize>();
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const Shape& shape = graph.shape(node.outputs[i]);
      const size_t axis = std::ranges::find(shape, next) - shape.begin();
      const auto grows_in = [&](const SharedGraph& branch) {
        return grows(*branch, current, branch->shape(branch->outputs[i].value)[axis]);
      };
      if (axis < shape.size()) return std::ranges::any_of(node.as<If>()->branches, grows_in);
    }
  }
  return false;
}

/// FirstSizes finds the values that the symbols of the states' shapes have in a first run.
class FirstSizes {
 public:
  explicit FirstSizes(const Graph& graph) {
    for (size_t i = 0; i < graph.inputs.size(); ++i)
      if (std::ranges::count(graph.states, i, &State::input) == 0)
        note_input(graph, graph.inputs[i]);
    for (const State& state : graph.states) note_state(graph, state);
  }

  const SizeValues& values() const { return values_; }

 private:
  static std::string label_of(const Port& port, size_t axis) {
    return axis < port.labels.size() ? port.labels[axis] : "";
  }

  void note_input(const Graph& graph, const Port& input) {
    for (size_t axis = 0; const Extent& extent : graph.shape(input.value)) {
      const std::string label = label_of(input, axis++);
      if (extent.is_open() && extent.as_symbol() == nullptr) continue;
      if (extent.is_open() && given_.insert(extent.as_symbol()->id).second)
        values_.emplace(extent.as_symbol()->id, extent);
      if (!label.empty() && label != "?") by_label_.emplace(label, extent);
    }
  }

  void note_state(const Graph& graph, const State& state) {
    const Port& input = graph.inputs[state.input];
    const Shape& next = graph.shape(graph.outputs[state.output].value);
    for (size_t axis = 0; axis < next.size(); ++axis) {
      const SizeSymbol* symbol = graph.shape(input.value)[axis].as_symbol();
      if (symbol == nullptr || values_.contains(symbol->id)) continue;
      const std::string name = fmt::format("axis {} of {}", axis, quote(input.name));
      if (grows(graph, *symbol, next[axis])) {
        if (symbol->bounds.min > 0)
          throw UserError(
              "--state: {} grows, so it starts empty, but it must be at least {}; give it a range "
              "from 0, or add {}",
              name, symbol->bounds.min, symbol->fixing_flag);
        values_[symbol->id] = 0;
      } else if (const std::optional<Extent> first =
                     steady_extent(label_of(input, axis), next[axis])) {
        values_[symbol->id] = *first;
      } else {
        throw UserError("--state: {} never grows, and no other input tells its size; add {}", name,
                        symbol->fixing_flag);
      }
    }
  }

  /// An axis that does not grow, such as a batch, has the extent of its namesake, or else the one
  /// that it will have after the run.
  std::optional<Extent> steady_extent(const std::string& label, const Extent& next) const {
    if (const auto namesake = by_label_.find(label); namesake != by_label_.end())
      return namesake->second;
    const auto is_given = [&](const SizeSymbol& symbol) { return given_.contains(symbol.id); };
    if (std::ranges::all_of(symbols_of(next), is_given)) return next;
    const Atom* atom = as_atom(next);
    if (atom == nullptr || atom->kind != Atom::Kind::Broadcast) return std::nullopt;
    const auto other = std::ranges::find_if(atom->operands, [&](const Extent& operand) {
      return std::ranges::all_of(symbols_of(operand), is_given);
    });
    return other != atom->operands.end() ? std::optional(*other) : std::nullopt;
  }

  /// These symbols come from the inputs that are no states.
  std::set<int> given_;
  SizeValues values_;
  std::map<std::string, Extent> by_label_;
};

template <typename List>
List moved_to_front(List list, int axis) {
  std::rotate(list.begin(), list.begin() + axis, list.begin() + axis + 1);
  return list;
}

template <typename List>
List moved_from_front(List list, int axis) {
  std::rotate(list.begin(), list.begin() + 1, list.begin() + axis + 1);
  return list;
}

/// Appends a move that gives `original` the elements of `stored`, which has `axis` in front.
void restore_order(Graph& graph, ValueId stored, ValueId original, int axis) {
  GraphBuilder b(graph);
  b.map(b.shape(original),
        [&](const Coordinates& at) { return b.read(stored, moved_to_front(at, axis)); });
  graph.nodes.back().outputs = {original};
}

/// Appends what replaces `concat`, which adds to the state along `state.outer_axis`.
void append_along_first_axis(Graph& graph, const State& state, const Node& concat) {
  GraphBuilder b(graph);
  b.set_origin(concat.origin);
  std::vector<ValueId> parts{graph.inputs[state.input].value};
  for (ValueId part : std::span(concat.inputs).subspan(1))
    parts.push_back(
        b.map(moved_to_front(b.shape(part), state.outer_axis), [&](const Coordinates& at) {
          return b.read(part, moved_from_front(at, state.outer_axis));
        }));
  graph.outputs[state.output].value = b.concat(parts, 0);
  restore_order(graph, graph.outputs[state.output].value, concat.output(), state.outer_axis);
}

void store_growing_axes_first(Graph& graph) {
  const Uses uses(graph);
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  std::map<const Node*, const State*> appends;
  for (State& state : graph.states) {
    ValueId& input = graph.inputs[state.input].value;
    const Node* concat = uses.producer(graph.outputs[state.output].value);
    if (concat == nullptr || !concat->is<Concat>() || concat->inputs.front() != input ||
        concat->as<Concat>()->axis == 0)
      continue;
    state.outer_axis = concat->as<Concat>()->axis;
    state.first_shape = moved_to_front(state.first_shape, state.outer_axis);
    const TensorType type = graph.type(input);
    const ValueId original = std::exchange(
        input, graph.values.add({{type.element, moved_to_front(type.shape, state.outer_axis)}}));
    restore_order(graph, input, original, state.outer_axis);
    appends[concat] = &state;
  }
  for (const Node& node : nodes) {
    if (appends.contains(&node)) {
      append_along_first_axis(graph, *appends.at(&node), node);
    } else {
      graph.nodes.push_back(node);
    }
  }
}

}  // namespace

void bind_states(Graph& graph, const std::vector<StateRule>& rules) {
  for (const StateRule& rule : rules) add_states(graph, rule);
  const FirstSizes first(graph);
  for (State& state : graph.states) {
    const Port& input = graph.inputs[state.input];
    const Shape shape = graph.shape(input.value);
    state.first_shape = substitute(shape, first.values());
    const Shape next = graph.shape(graph.outputs[state.output].value);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (shape[axis].is_fixed())
        GraphBuilder(graph).require(
            is_equal(next[axis], shape[axis]),
            {fmt::format("axis {} of the state {} must stay {}, but would become ", axis,
                         quote(input.name), shape[axis]),
             next[axis]});
  }
  store_growing_axes_first(graph);
}

}  // namespace onnxc
