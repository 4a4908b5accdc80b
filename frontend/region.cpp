#include "frontend/region.h"

#include "frontend/seed_input.h"
#include "frontend/threefry.h"
#include "ir/sizes.h"

namespace onnxc {
namespace {

/// Returns whether a few Maps, Reshapes and Dequantizes compute `value` from narrow constants.
bool widens_weights(const Region& region, ValueId value, int steps_left = 8) {
  const Node* node = region.known.producer(value);
  if (node == nullptr || steps_left == 0 || !region.known.is_known(value) ||
      !(node->is<Map>() || node->is<Reshape>() || node->is<Dequantize>()))
    return false;
  return std::ranges::any_of(node->inputs, [&](ValueId input) {
    const Value& source = region.graph.values[input];
    const bool is_code = !is_float(source.type.element) && byte_size(source.type.element) <= 2;
    return source.constant ? is_code : widens_weights(region, input, steps_left - 1);
  });
}

}  // namespace

Region::Region(Graph& graph, SizeFacts& facts, Region* outer)
    : graph(graph),
      known(graph),
      b(graph, known, facts),
      checks(graph, known),
      growth(graph),
      outer_(outer) {}

ValueId Region::add_stored(Tensor contents, const NarrowType* narrow) {
  const ValueId stored = b.constant(std::move(contents));
  growth.note_stored(stored);
  if (narrow == nullptr || !narrow->is_float()) return b.as_narrow(stored, narrow);
  b.set_origin({});
  const ValueId floats = b.map(b.shape(stored), [&](const Coordinates& at) {
    return value_of_code(*narrow, b.read(stored, at));
  });
  known.fold_new_nodes();
  return b.as_narrow(floats, narrow);
}

ValueId Region::capture(ValueId outer_value) {
  if (!copies_.contains(outer_value)) {
    const ValueId copy = copy_or_input(outer_value);
    copies_[outer_value] = b.as_narrow(copy, outer_->b.narrow_type(outer_value));
    known.fold_new_nodes();
  }
  return copies_.at(outer_value);
}

OnnxValue Region::capture(const OnnxValue& outer_value) {
  if (const auto* tensor = std::get_if<ValueId>(&outer_value)) return capture(*tensor);
  OnnxValue copy = outer_value;
  if (auto* items = std::get_if<Sequence>(&copy))
    for (ValueId& item : *items) item = capture(item);
  return copy;
}

ValueId Region::copy_or_input(ValueId outer_value) {
  outer_->known.fold_new_nodes();
  const Value& source = outer_->graph.values[outer_value];
  const TensorType type{source.type.element, b.facts().inside(source.type.shape)};
  if (source.constant) return add_stored(source.constant->reshaped(type.shape));
  // Such a Map is a formula in sizes, as a shape or a range is.
  const Node* producer = outer_->known.producer(outer_value);
  if (producer != nullptr && producer->is<Map>() && producer->inputs.empty())
    return b.add(Map{b.facts().formula_inside(*producer->body())}, {}, type);
  // Outside the subgraph that reads them, narrow weights would be folded into wide ones.
  if (widens_weights(*outer_, outer_value)) {
    // Capturing may add nodes to the outer graph, which moves the producer in memory.
    const Primitive primitive = producer->primitive;
    std::vector<ValueId> inputs = producer->inputs;
    for (ValueId& input : inputs) input = capture(input);
    return b.add(primitive, std::move(inputs), type);
  }
  captured_.push_back(outer_value);
  return b.input("", type);
}

ValueId Region::random_seed() {
  if (random_seed_) return *random_seed_;
  const ValueId given = outer_ != nullptr ? capture(outer_->random_seed()) : add_seed_input(b);
  if (!trip) return *(random_seed_ = given);
  random_seed_ = b.map({4}, [&](const Coordinates& at) {
    const WordPair run = threefry({b.read(given, {2}), b.read(given, {3})}, words_of(*trip));
    return select(at[0] < 2, b.read(given, at), select(at[0] < 3, run[0], run[1]));
  });
  return *random_seed_;
}

ValueId Region::new_random_key(std::optional<float> own_seed) {
  const ValueId given = random_seed();
  WordPair seed{b.read(given, {0}), b.read(given, {1})};
  if (own_seed)
    seed = {literal(ElementType::UInt32, std::bit_cast<uint32_t>(*own_seed)),
            literal(ElementType::UInt32, 0)};
  const WordPair of_run = threefry(seed, {b.read(given, {2}), b.read(given, {3})});
  const WordPair key = threefry(of_run, words_of(count_random_key()));
  return b.map({2}, [&](const Coordinates& at) { return select(at[0] < 1, key[0], key[1]); });
}

InnerRegion::InnerRegion(Region& outer, const std::string& name)
    : outer_(outer),
      first_own_size_(outer.graph.size_count),
      graph_{.size_count = first_own_size_},
      region_(graph_, outer.b.facts().scope(name), &outer) {
  region_.b.facts().enforce(region_.b);
}

void InnerRegion::close(const std::vector<ValueId>& outputs) {
  region_.known.fold_new_nodes();
  for (ValueId output : outputs) region_.b.output("", output);
  outer_.graph.size_count = graph_.size_count;
}

std::optional<Extent> InnerRegion::seen_from_outside(const Extent& extent) const {
  const auto is_own = [&](const SizeSymbol& symbol) { return symbol.id >= first_own_size_; };
  if (std::ranges::any_of(symbols_of(extent), is_own)) return std::nullopt;
  return region_.b.facts().outside({extent})[0];
}

bool InnerRegion::agrees(const Extent& extent, const Extent& outer_extent) const {
  return region_.b.facts().inside({outer_extent})[0] == extent;
}

SharedGraph InnerRegion::finish(const std::vector<ValueId>& captures) {
  const auto first_capture = graph_.inputs.end() - std::ssize(captured());
  const std::vector<Port> own(first_capture, graph_.inputs.end());
  graph_.inputs.erase(first_capture, graph_.inputs.end());
  for (ValueId value : captures) {
    if (const auto place = std::ranges::find(captured(), value); place != captured().end()) {
      graph_.inputs.push_back(own[place - captured().begin()]);
    } else {
      region_.b.input("", outer_.b.type(value));
    }
  }
  return std::make_shared<Graph>(std::move(graph_));
}

}  // namespace onnxc
