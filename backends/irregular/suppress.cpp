// A team takes each class of each image. It selects a batch of the best boxes that it has not yet
// seen, and goes through them in chunks, with a box for each member:
//
//     kept          [a b c]
//     chunk                 [d e f g]     each is tested against all kept boxes,
//                            d   f g      then against the earlier ones of its chunk,
//     kept          [a b c d g]           and those that are left join the kept ones
//
// The team stops at the limit, so most boxes are never sorted, and no pair's overlap is stored. A
// CPU's chunk is one box, which it tests against a vector of kept boxes at a time.

#include <algorithm>
#include <array>

#include "backends/common/lanes.h"
#include "backends/irregular/irregular_templates.h"
#include "backends/irregular/selection.h"
#include "ir/coordinates.h"

namespace onnxc::irregular {
namespace {

constexpr Sort kBestFirst{.descending = true};
constexpr int kSides = 4;
/// A Box has the two coordinates of its lowest corner, and then those of its highest.
using Box = std::array<Expr, kSides>;

Box box_of(const Expr& sides) {
  return {lane_of(sides, 0), lane_of(sides, 1), lane_of(sides, 2), lane_of(sides, 3)};
}

Expr overlaps(const Box& a, const Box& b, const Expr& most_overlap) {
  // Unlike Min and Max these are single instructions. A NaN still reaches the result, by its area.
  const auto lesser = [](const Expr& x, const Expr& y) { return select(x < y, x, y); };
  const auto greater = [](const Expr& x, const Expr& y) { return select(y < x, x, y); };
  const auto shared = [&](int axis) {
    return greater(lesser(a[2 + axis], b[2 + axis]) - greater(a[axis], b[axis]),
                   literal(ElementType::Float32, 0));
  };
  const auto area = [](const Box& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const Expr intersection = shared(0) * shared(1);
  return intersection / (area(a) + area(b) - intersection) > most_overlap;
}

/// A SuppressionPlan has the sizes of a suppression, and its place in scratch memory.
struct SuppressionPlan {
  /// The batches are so large that this many take in all boxes.
  static constexpr int64_t kMostBatches = 16;

  SuppressionPlan(const Task& task, const Target& target)
      : lines(task.result().type.shape.begin(), task.result().type.shape.end() - 1),
        boxes(task.body.shape(task.anchor()->inputs[0])[1]),
        limit(task.result().type.shape.back()),
        members(team_size(target, boxes, /*per_member=*/1)),
        lanes(target.gpu ? 1 : target.lanes(ElementType::Float32)),
        selection(boxes, max(ceil_div(boxes, kMostBatches), min(2 * limit + 16, 1024)), members),
        entries(target, ElementType::Int32, element_count(lines) * selection.entries()),
        room(limit + lanes - 1) {}

  Extent kept_size() const { return element_count(lines) * room * kSides; }
  Extent scratch_bytes() const {
    return entries.end() + kept_size() * byte_size(ElementType::Float32);
  }

  Shape lines;  ///< The images and the classes.
  Extent boxes;
  Extent limit;
  int64_t members;
  int lanes;  ///< A member tests its box against this many kept ones at once.
  SelectionSize selection;
  EntryArray entries;
  Extent room;  ///< A line has room for this many kept boxes.
};

class SuppressionWriter {
 public:
  SuppressionWriter(TaskAccess& access, Team& team, const SuppressionPlan& plan,
                    const Coordinates& line)
      : access_(access),
        b_(access.builder()),
        team_(team),
        plan_(plan),
        inputs_(access.task().anchor()->inputs),
        line_(line),
        line_number_(b_.let("line", flatten(line, plan.lines))),
        most_overlap_(access.load(inputs_[2], {})),
        kept_boxes_(access.scratch("kept", plan.entries.end(), plan.kept_size(), true)),
        kept_(b_.variable("kept", 0)),
        last_key_(b_.variable("last_key", literal(ElementType::Int32, INT32_MIN))),
        last_index_(b_.variable("last_index", literal(ElementType::Int32, -1))) {}

  void write() {
    const Extent& batch_size = plan_.selection.best;
    const VariableId seen = b_.variable("seen", 0);
    team_.loop("batch", ceil_div(plan_.boxes, max(batch_size, 1)), [&](const Expr& batch) {
      // A batch that was not full has used up the boxes.
      const Expr has_more = equal(team_.read_count(seen), batch * batch_size);
      team_.branch(has_more & (team_.read_count(kept_) < plan_.limit), [&] {
        const EntryArray::Run best = select_batch();
        go_through(best);
        b_.assign(seen, b_.read(seen) + best.length);
      });
    });
    const Expr kept = team_.read_count(kept_);
    team_.share("unused", plan_.limit - kept, [&](const Expr& i) {
      access_.store(joined(line_, {kept + i}), literal(ElementType::Int64, -1));
    });
  }

 private:
  EntryArray::Run select_batch() {
    const Entry last{b_.read(last_key_), b_.read(last_index_)};
    const std::optional<Expr> least_score =
        inputs_.size() > 3 ? std::optional(access_.load(inputs_[3], {})) : std::nullopt;
    const auto admits = [&](const Expr& boxes, const Expr& scores) {
      const Expr indices = cast(lane_of(boxes, 0), ElementType::Int32) +
                           cast(ramp(0, boxes.lanes()), ElementType::Int32);
      const Expr keys = sort_key(scores, kBestFirst);
      // No score has the least key, so subtracting 1 cannot wrap.
      const Expr is_unseen = select(indices > last.index, keys, keys - 1) >= last.key;
      return least_score ? is_unseen & (scores > *least_score) : is_unseen;
    };
    return select_best(
        access_, team_, plan_.entries, line_number_ * plan_.selection.entries(), plan_.selection,
        {.length = plan_.boxes,
         .load = [&](const Expr& i) { return access_.load(inputs_[1], joined(line_, {i})); },
         .order = kBestFirst,
         .begin = 0,
         .end = plan_.boxes,
         .admits = admits});
  }

  void go_through(const EntryArray::Run& batch) {
    const int64_t members = team_.size();
    team_.loop("chunk", (batch.length + (members - 1)) / members, [&](const Expr& chunk) {
      const Expr kept = team_.read_count(kept_);
      team_.branch(kept < plan_.limit, [&] {
        const Expr rank = chunk * members + team_.member();
        const Entry entry = plan_.entries.load(access_, batch.start + min(rank, batch.length - 1));
        take_chunk(entry.index, rank < batch.length, kept);
      });
    });
    b_.branch(batch.length > 0, [&] {
      const Entry last = plan_.entries.load(access_, batch.start + batch.length - 1);
      b_.assign(last_key_, last.key);
      b_.assign(last_index_, last.index);
    });
  }

  void take_chunk(const Expr& index, const Expr& exists, const Expr& kept) {
    const Expr number =
        b_.let_within("box", cast(index, ElementType::Index), Range::below(plan_.boxes));
    const Expr sides = access_.load(inputs_[0], {line_[0], number, ramp(0, kSides)});
    Expr survives = survives_kept_boxes(box_of(sides), exists, kept);
    if (team_.size() > 1) survives = survives_chunk(sides, survives);
    const Team::Sums sums = team_.prefix_sum(select(survives, Expr(1), Expr(0)));
    const Expr place = kept + sums.before;
    b_.branch(survives & (place < plan_.limit), [&] {
      store_kept(place, sides);
      access_.store(joined(line_, {place}), cast(index, ElementType::Int64));
    });
    b_.assign(kept_, min(kept + sums.total, plan_.limit));
  }

  Expr survives_kept_boxes(const Box& box, const Expr& exists, const Expr& kept) {
    // The kernel IR cannot leave a loop, so the rest is skipped a group at a time.
    constexpr int64_t kVectorsInGroup = 16;
    const VariableId survives = b_.variable("survives", exists);
    const Expr vectors = (kept + (plan_.lanes - 1)) / plan_.lanes;
    b_.loop("group", (vectors + (kVectorsInGroup - 1)) / kVectorsInGroup, [&](const Expr& group) {
      b_.branch(b_.read(survives), [&] {
        const VariableId hits = b_.variable("hits", zeros(plan_.lanes, ElementType::Int32));
        const Expr first = group * kVectorsInGroup;
        b_.loop("vector", first, min(first + kVectorsInGroup, vectors), [&](const Expr& vector) {
          const Expr hit = overlaps(load_kept(vector * plan_.lanes), box, most_overlap_);
          b_.assign(hits, select(hit, -1, b_.read(hits)));
        });
        b_.assign(survives, !combine_lanes(Op::Or, b_.read(hits) < 0));
      });
    });
    return b_.read(survives);
  }

  /// Each member marks, in a row of bits, the earlier boxes of the chunk that overlap its own. Only
  /// the last step is serial, in which one member goes through the rows.
  Expr survives_chunk(const Expr& sides, const Expr& survives) {
    constexpr int64_t kBits = 32;
    const int64_t members = team_.size();
    const int64_t words = ceil_div(members, kBits);
    const auto shared = [&](const char* name, ElementType element, int64_t per_member) {
      return b_.add_buffer({name, element, members * per_member, MemorySpace::Shared, true});
    };
    const BufferId boxes = shared("chunk", ElementType::Float32, kSides);
    const BufferId rows = shared("rows", ElementType::UInt32, words);
    const BufferId survivors = shared("survivors", ElementType::UInt32, 1);
    const auto for_bits = [&](int64_t word, const Expr& end, const auto& bit_of) {
      const VariableId bits = b_.variable("bits", literal(ElementType::UInt32, 0));
      b_.loop("other", word * kBits, min(end, (word + 1) * kBits), [&](const Expr& other) {
        const Expr bit = cast(bit_of(other, bits), ElementType::UInt32);
        b_.assign(bits, b_.read(bits) | (bit << cast(other - word * kBits, ElementType::UInt32)));
      });
      return b_.read(bits);
    };

    const Expr member = team_.member();
    b_.store(boxes, ramp(member * kSides, kSides), sides);
    b_.store(survivors, member, cast(survives, ElementType::UInt32));
    team_.sync();
    for (int64_t word = 0; word < words; ++word) {
      const auto hits = [&](const Expr& other, VariableId) {
        return overlaps(box_of(b_.load(boxes, ramp(other * kSides, kSides))), box_of(sides),
                        most_overlap_);
      };
      b_.store(rows, member + word * members, for_bits(word, select(survives, member, 0), hits));
    }
    team_.sync();
    b_.branch(equal(member, 0), [&] {
      std::vector<Expr> earlier;
      const auto decide = [&](const Expr& other, VariableId so_far) {
        Expr hits = b_.load(rows, other + std::ssize(earlier) * members);
        hits = hits & b_.read(so_far);
        for (int64_t word = 0; word < std::ssize(earlier); ++word)
          hits = hits | (b_.load(rows, other + word * members) & earlier[word]);
        Expr stays = select(equal(hits, 0), b_.load(survivors, other), 0);
        b_.store(survivors, other, stays);
        return stays;
      };
      while (std::ssize(earlier) < words)
        earlier.push_back(for_bits(std::ssize(earlier), members, decide));
    });
    team_.sync();
    return b_.load(survivors, member) > 0;
  }

  /// A GPU has a kept box's sides together, and a CPU has an array for each side.
  Expr kept_offsets(const Expr& place, const Expr& side) const {
    return line_number_ * plan_.room * kSides +
           (plan_.lanes == 1 ? place * kSides + side : side * plan_.room + place);
  }

  Box load_kept(const Expr& first) {
    if (plan_.lanes == 1) return box_of(b_.load(kept_boxes_, kept_offsets(first, ramp(0, kSides))));
    const auto load = [&](int side) {
      return b_.load(kept_boxes_, ramp(kept_offsets(first, side), plan_.lanes));
    };
    return {load(0), load(1), load(2), load(3)};
  }

  /// A CPU fills a whole vector with copies of the box, so that its last load needs no mask.
  void store_kept(const Expr& place, const Expr& sides) {
    if (plan_.lanes == 1) return b_.store(kept_boxes_, kept_offsets(place, ramp(0, kSides)), sides);
    for (int side = 0; side < kSides; ++side)
      b_.store(kept_boxes_, ramp(kept_offsets(place, side), plan_.lanes), lane_of(sides, side));
  }

  TaskAccess& access_;
  KernelBuilder& b_;
  Team& team_;
  const SuppressionPlan& plan_;
  const std::vector<ValueId>& inputs_;
  const Coordinates& line_;
  Expr line_number_;
  Expr most_overlap_;
  BufferId kept_boxes_;
  VariableId kept_;
  // These two hold the last entry of the batches so far.
  VariableId last_key_;
  VariableId last_index_;
};

LoweredTask lower_suppress(const Task& task, const Target& target) {
  const SuppressionPlan plan(task, target);
  const auto suppress_line = [&](TaskAccess& access, Team& team, const Coordinates& line) {
    SuppressionWriter(access, team, plan, line).write();
  };
  return {
      {for_each_team(task, target, plan.lines, plan.members, plan.boxes.typical(), suppress_line)},
      plan.scratch_bytes()};
}

}  // namespace

KernelTemplate suppress() {
  return fixed_template("suppress", has_anchor<Suppress>, lower_suppress);
}

}  // namespace onnxc::irregular
