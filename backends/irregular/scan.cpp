// An item walks along one line, or a vector of neighbouring ones, with the total in a register.
//
// Where a few long lines would leave a GPU idle, each is cut into about sqrt(length) pieces:
//
//     line            [a b c][d e f][g h i]
//     first launch       s0     s1     s2        the total of each piece
//     second launch    0..   s0..  s0+s1..       each piece, from the totals before it

#include <cmath>

#include "backends/irregular/irregular_templates.h"
#include "backends/irregular/items.h"
#include "ir/coordinates.h"

namespace onnxc::irregular {
namespace {

constexpr int64_t kLongestUncutLine = 256;
constexpr int64_t kLinesThatFillAGpu = 4096;

LoweredTask lower_scan(const Task& task, const Target& target) {
  const Node& node = *task.anchor();
  const TensorType& type = task.result().type;
  const Combiner combiner = node.as<Scan>()->combiner;
  const int64_t length = type.shape[kLineAxis];
  const int lanes = lanes_in_item(target, type.shape[2]);
  const bool is_cut =
      target.gpu && length > kLongestUncutLine && type.size() / length < kLinesThatFillAGpu;
  const int64_t piece_length = is_cut ? std::lround(std::sqrt(length)) : length;
  const Shape items{type.shape[0], ceil_div(length, piece_length), ceil_div(type.shape[2], lanes)};

  const auto start_total = [&](KernelBuilder& b) {
    return b.variable("total",
                      splat(literal(type.element, identity_of(combiner, type.element)), lanes));
  };
  const auto take = [&](KernelBuilder& b, VariableId total, const Expr& term) {
    b.assign(total, operate(op_of(combiner), {b.read(total), term}));
  };
  const auto walk = [&](TaskAccess& access, const Coordinates& item, VariableId total,
                        bool stores) {
    KernelBuilder& b = access.builder();
    const Expr begin = item[1] * piece_length;
    b.loop("place", begin, min(begin + piece_length, length), [&](const Expr& place) {
      const Coordinates at{item[0], place, ramp(item[2] * lanes, lanes)};
      take(b, total, access.load(node.inputs[0], at));
      if (stores) access.store(at, b.read(total));
    });
  };
  const auto totals = [&](TaskAccess& access, bool writable) {
    return access.scratch("totals", 0, element_count(items), writable, type.element);
  };

  LoweredTask lowered;
  if (is_cut) {
    lowered.scratch_bytes = TensorType{type.element, items}.bytes();
    lowered.launches.push_back(for_each_item(
        task, target, items, piece_length, [&](TaskAccess& access, const Coordinates& item) {
          KernelBuilder& b = access.builder();
          const VariableId total = start_total(b);
          walk(access, item, total, false);
          b.store(totals(access, true), flatten(item, items), b.read(total));
        }));
  }
  lowered.launches.push_back(for_each_item(
      task, target, items, piece_length, [&](TaskAccess& access, const Coordinates& item) {
        KernelBuilder& b = access.builder();
        const VariableId total = start_total(b);
        b.loop("piece", item[1], [&](const Expr& piece) {
          take(b, total,
               b.load(totals(access, false), flatten(Coordinates{item[0], piece, item[2]}, items)));
        });
        walk(access, item, total, true);
      }));
  return lowered;
}

}  // namespace

KernelTemplate scan() { return fixed_template("scan", has_anchor<Scan>, lower_scan); }

}  // namespace onnxc::irregular
