#include "passes/chains/row_chains.h"

#include <algorithm>
#include <map>

#include "ir/coordinates.h"

namespace onnxc {
namespace {

using RowAxes = std::vector<int>;

/// This limit bounds the code size of a joined kernel.
constexpr size_t kMostRowStages = 16;
/// These limits bound each thread's memory, in elements. They are lifted from `kManyRows` rows on,
/// where fusion saves far more memory than the threads need.
constexpr int64_t kLongestRow = 16 << 10;
constexpr int64_t kLargestRightSide = 512 << 10;
constexpr int64_t kManyRows = 1024;
/// Several rows may be longer, as the planes of an image are, since together they outgrow a cache.
constexpr int64_t kLongestRowOfSeveral = 128 << 10;
constexpr int64_t kSeveralRows = 16;
/// Vectors run along a row, so a shorter row would leave most lanes idle.
constexpr int64_t kShortestRow = 8;

/// An open row is taken to be long, since a short one costs little either way.
bool fills_vectors(const Extent& row) { return row.bounds().max >= kShortestRow; }

/// Returns the first `count` axes, without those of extent 1.
RowAxes leading_axes(const Shape& shape, int count) {
  RowAxes axes;
  for (int axis = 0; axis < count; ++axis)
    if (shape[axis].bounds().max > 1) axes.push_back(axis);
  return axes;
}

/// A Reading describes how a chain reads a value.
struct Reading {
  enum class Kind { ByRows, AsRightSide, Otherwise };
  Kind kind = Kind::Otherwise;
  RowAxes row_axes;

  bool operator==(const Reading&) const = default;
};

/// Returns whether lanes along the node's innermost axis read consecutive elements, or all one.
bool reads_along_rows(const Graph& graph, const Node& node) {
  const Shape& shape = graph.shape(node.output());
  const auto* reduce = node.as<Reduce>();
  const Coordinates axes = reduce != nullptr
                               ? axis_symbols(reduce->extents, static_cast<int>(shape.size()))
                               : axis_symbols(shape);
  if (axes.empty() || axes.back().constant()) return true;
  for (const ValueId input : node.inputs) {
    for (const Coordinates& read : reads_of(node, input))
      for (size_t axis = 0; axis + 1 < read.size(); ++axis)
        if (std::ranges::count(post_order(read[axis]), axes.back()) > 0) return false;
  }
  return true;
}

class RowChainGrower {
 public:
  RowChainGrower(const TaskPool& pool, bool is_for_gpu)
      : pool_(pool), graph_(pool.graph()), is_for_gpu_(is_for_gpu) {}

  TaskChain grow(size_t last, const RowAxes& row_axes) {
    readings_[pool_[last].output()] = {Reading::Kind::ByRows, row_axes};
    if (!try_to_add(last)) return {};
    // Inputs are taken latest first, so that all readers of a result are seen before the result.
    while (!inputs_.empty() && chain_.tasks.size() < kMostRowStages) {
      const ValueId value = std::prev(inputs_.end())->second;
      inputs_.erase(std::prev(inputs_.end()));
      if (const std::optional<size_t> task = pool_.private_producer(value, chain_.tasks))
        try_to_add(*task);
    }
    const bool reduces = std::ranges::any_of(chain_.tasks, [&](size_t task) {
      return pool_[task].anchor() != nullptr && pool_[task].anchor()->is<Reduce>();
    });
    return reduces && chain_.tasks.size() > 1 ? chain_ : TaskChain{};
  }

 private:
  bool try_to_add(size_t number) {
    const Task& task = pool_[number];
    const Reading reading = readings_.at(task.output());
    const bool fits =
        reading.kind == Reading::Kind::AsRightSide
            ? task.anchor() == nullptr
            : reading.kind == Reading::Kind::ByRows &&
                  (is_for_gpu_ ? suits_team(task, reading.row_axes) &&
                                     (chain_.tasks.empty() || is_read_in_one_place(task.output()))
                               : has_vector_rows(task, reading.row_axes) &&
                                     accept_anchor(task, reading.row_axes));
    if (!fits || !task.stages.empty()) return false;
    chain_.tasks.push_back(number);
    chain_.row_axes.push_back(reading.row_axes);
    const std::vector<const Node*>& nodes = pool_.nodes(number);
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) note_reads(**node);
    for (const ValueId input : task.inputs)
      if (const Node* producer = pool_.uses().producer(input)) inputs_.emplace(producer, input);
    return true;
  }

  static Extent row_size(const Task& task, const RowAxes& row_axes) {
    Shape shape = task.result().type.shape;
    for (const int axis : row_axes) shape[axis] = 1;
    return element_count(shape);
  }

  /// A GPU's team computes Maps wherever they are read, and holds one result of each reduction.
  static bool suits_team(const Task& task, const RowAxes& row_axes) {
    for (const ValueId value : task.body.value_ids())
      if (task.body.type(value).size() == 0) return false;
    return task.anchor() == nullptr ||
           (task.anchor()->is<Reduce>() && row_size(task, row_axes) == 1);
  }

  /// Reads at several places would multiply from stage to stage, as a stencil's do.
  bool is_read_in_one_place(ValueId value) const {
    std::vector<Coordinates> reads;
    for (const Node* reader : pool_.uses().readers(value))
      std::ranges::copy(reads_of(*reader, value), std::back_inserter(reads));
    const auto is_axis = [](const Expr& coordinate) { return coordinate.operands().empty(); };
    return reads.size() == 1 || std::ranges::all_of(reads, [&](const Coordinates& at) {
             return std::ranges::all_of(at, is_axis);
           });
  }

  static bool has_vector_rows(const Task& task, const RowAxes& row_axes) {
    const Graph& body = task.body;
    for (const ValueId value : body.value_ids())
      if (body.values[value].layout.is_blocked() || body.type(value).size() == 0) return false;
    for (const Node& node : body.nodes)
      if (!reads_along_rows(body, node)) return false;
    const TensorType& result = task.result().type;
    const Extent size = row_size(task, row_axes);
    const int64_t rows = result.size().typical() / std::max<int64_t>(size.typical(), 1);
    const bool fits = size.typical() <= kLongestRow || rows >= kManyRows ||
                      (size.typical() <= kLongestRowOfSeveral && rows >= kSeveralRows);
    return size == 1 || (fits && fills_vectors(result.shape.back()) &&
                         std::ranges::count(row_axes, result.rank() - 1) == 0);
  }

  bool accept_anchor(const Task& task, const RowAxes& row_axes) {
    const Node* anchor = task.anchor();
    if (anchor == nullptr) return true;
    if (const auto* reduce = anchor->as<Reduce>())
      return row_size(task, row_axes) == 1 && !reduce->extents.empty() &&
             fills_vectors(reduce->extents.back());
    if (!anchor->is<MatMul>() || task.decodes_weights()) return false;

    const Shape& shape = task.result().type.shape;
    const int rank = task.result().type.rank();
    const Value& left = task.body.values[anchor->inputs[0]];
    const Value& right = task.body.values[anchor->inputs[1]];
    const bool fits = (left.type.shape.back() * shape.back()).typical() <= kLargestRightSide ||
                      shape[rank - 2].typical() >= kManyRows;
    if (!fits || right.constant || left.type.element != ElementType::Float32 ||
        right.type.element != ElementType::Float32 ||
        !std::ranges::is_permutation(row_axes, leading_axes(shape, rank - 1)))
      return false;
    // All products in the chain must agree on which rows share a right-hand matrix.
    const int64_t index = std::ranges::find(row_axes, rank - 2) - row_axes.begin();
    if (!position_of_matrix_rows_) position_of_matrix_rows_ = index;
    return index == *position_of_matrix_rows_;
  }

  void note_reads(const Node& node) {
    const Reading own = readings_.at(node.output());
    const Shape& shape = graph_.shape(node.output());
    if (node.is<MatMul>()) {
      const Coordinates at = axis_symbols(shape);
      Coordinates left = broadcast_coordinates(at, graph_.shape(node.inputs[0]));
      left.back() = 0;
      note(node.inputs[0], follow_rows(own, shape, graph_.shape(node.inputs[0]), left));
      note(node.inputs[1], {Reading::Kind::AsRightSide, {}});
      return;
    }
    for (const ValueId input : node.inputs) {
      const std::vector<Coordinates> reads = reads_of(node, input);
      if (reads.empty()) note(input, {});
      for (const Coordinates& read : reads)
        note(input, follow_rows(own, shape, graph_.shape(input), read));
    }
  }

  /// Derives the Reading of an operand from that of the result, `own`. The operand has the shape
  /// `source`, and is read at the coordinates `read`.
  static Reading follow_rows(const Reading& own, const Shape& shape, const Shape& source,
                             const Coordinates& read) {
    if (own.kind != Reading::Kind::ByRows) return {};
    const Coordinates at = axis_symbols(shape);
    RowAxes row_axes;
    for (const int axis : own.row_axes) {
      const auto index = static_cast<int>(std::ranges::find(read, at[axis]) - read.begin());
      if (index == std::ssize(read) || source[index] != shape[axis]) return {};
      row_axes.push_back(index);
    }
    return {Reading::Kind::ByRows, row_axes};
  }

  void note(ValueId value, const Reading& reading) {
    Reading& known = readings_.try_emplace(value, reading).first->second;
    if (known != reading) known = {};
  }

  const TaskPool& pool_;
  const Graph& graph_;
  bool is_for_gpu_;
  TaskChain chain_;
  std::map<ValueId, Reading> readings_;
  /// The chain reads these values from other tasks. The map orders them by their producers.
  std::map<const Node*, ValueId> inputs_;
  /// This is the index of the products' M axis among the row axes, or the count of those if M is 1.
  std::optional<int64_t> position_of_matrix_rows_;
};

}  // namespace

TaskChain find_row_chain(const TaskPool& pool, size_t last, const Target& target) {
  const TensorType& result = pool[last].result().type;
  TaskChain longest;
  const auto try_rows = [&](const RowAxes& row_axes) {
    TaskChain chain = RowChainGrower(pool, target.gpu.has_value()).grow(last, row_axes);
    if (chain.tasks.size() > longest.tasks.size()) longest = std::move(chain);
  };
  for (int count = result.rank(); count >= 0; --count)
    if (count == result.rank() || result.shape[count] != 1)
      try_rows(leading_axes(result.shape, count));
  for (int along = 0; target.gpu && along + 1 < result.rank(); ++along) {
    RowAxes others = leading_axes(result.shape, result.rank());
    if (std::erase(others, along) > 0) try_rows(others);
  }
  return longest;
}

}  // namespace onnxc
