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

class ScanKernels {
 public:
  ScanKernels(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        type_(task.result().type),
        combiner_(task.anchor()->as<Scan>()->combiner),
        length_(type_.shape[kLineAxis]),
        lanes_(lanes_in_item(target, type_.shape[2])),
        is_cut_(target.gpu && length_ > kLongestUncutLine &&
                type_.size() / length_ < kLinesThatFillAGpu),
        piece_length_(is_cut_ ? std::lround(std::sqrt(length_)) : length_),
        items_{type_.shape[0], ceil_div(length_, piece_length_), ceil_div(type_.shape[2], lanes_)} {
  }

  LoweredTask lower() const {
    if (!is_cut_) return {{scan_pieces()}};
    return {{total_pieces(), scan_pieces()}, TensorType{type_.element, items_}.bytes()};
  }

 private:
  KernelLaunch total_pieces() const {
    const auto total_piece = [&](TaskAccess& access, const Coordinates& item) {
      KernelBuilder& b = access.builder();
      const VariableId total = start_total(b);
      walk(access, item, total, /*stores=*/false);
      b.store(totals(access, true), flatten(item, items_), b.read(total));
    };
    return for_each_item(task_, target_, items_, piece_length_, total_piece);
  }

  KernelLaunch scan_pieces() const {
    const auto scan_piece = [&](TaskAccess& access, const Coordinates& item) {
      KernelBuilder& b = access.builder();
      const VariableId total = start_total(b);
      b.loop("piece", item[1], [&](const Expr& piece) {
        take(b, total,
             b.load(totals(access, false), flatten(Coordinates{item[0], piece, item[2]}, items_)));
      });
      walk(access, item, total, /*stores=*/true);
    };
    return for_each_item(task_, target_, items_, piece_length_, scan_piece);
  }

  void walk(TaskAccess& access, const Coordinates& item, VariableId total, bool stores) const {
    KernelBuilder& b = access.builder();
    const Expr begin = item[1] * piece_length_;
    b.loop("place", begin, min(begin + piece_length_, length_), [&](const Expr& place) {
      const Coordinates at{item[0], place, ramp(item[2] * lanes_, lanes_)};
      take(b, total, access.load(task_.anchor()->inputs[0], at));
      if (stores) access.store(at, b.read(total));
    });
  }

  VariableId start_total(KernelBuilder& b) const {
    return b.variable("total",
                      splat(literal(type_.element, identity_of(combiner_, type_.element)), lanes_));
  }

  void take(KernelBuilder& b, VariableId total, const Expr& term) const {
    b.assign(total, operate(op_of(combiner_), {b.read(total), term}));
  }

  BufferId totals(TaskAccess& access, bool writable) const {
    return access.scratch("totals", 0, element_count(items_), writable, type_.element);
  }

  const Task& task_;
  const Target& target_;
  const TensorType& type_;
  Combiner combiner_;
  int64_t length_;  ///< Of a line.
  int lanes_;
  bool is_cut_;
  int64_t piece_length_;
  Shape items_;
};

}  // namespace

KernelTemplate scan() {
  return fixed_template("scan", has_anchor<Scan>, [](const Task& task, const Target& target) {
    return ScanKernels(task, target).lower();
  });
}

}  // namespace onnxc::irregular
