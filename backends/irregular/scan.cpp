// Each item walks along one line, or a vector of neighbouring lines, with its total in a register.
//
// Where a CPU has several vectors of neighbouring lines, an item takes a band of them, and sweeps
// across the band a few steps at a time. So it goes through memory in order.
//
// Where a few long lines would leave a GPU idle, each is cut into about sqrt(length) pieces:
//
//     line            [a b c][d e f][g h i]
//     first launch       s0     s1     s2        the total of each piece
//     second launch    0..   s0..  s0+s1..       each piece, from the totals before it

#include <cmath>

#include "backends/common/sum_in_blocks.h"
#include "backends/common/tiling.h"
#include "backends/irregular/compensated_sum.h"
#include "backends/irregular/irregular_templates.h"
#include "backends/irregular/items.h"
#include "ir/coordinates.h"

namespace onnxc::irregular {
namespace {

constexpr int64_t kLongestUncutLine = 256;
constexpr int64_t kLinesThatFillAGpu = 4096;

/// Returns about the square root of the length. An open one gets two straight lines in its place.
Extent piece_length_for(const Extent& length) {
  if (length.is_fixed()) return std::lround(std::sqrt(length.fixed()));
  return choose(is_at_most(length, kLongestUncutLine), kLongestUncutLine,
                min(16 + length / 128, 256 + length / 2048));
}

/// A RunningTotal combines the elements seen so far. A long float sum adds them to a small partial
/// sum, which it carries into the total at intervals so that rounding errors do not build up.
class RunningTotal {
 public:
  RunningTotal(KernelBuilder& b, Combiner combiner, ExprType type, int64_t terms)
      : b_(b), combiner_(combiner) {
    const Expr identity =
        splat(literal(type.element, identity_of(combiner, type.element)), type.lanes);
    recent_ = b.variable("recent", identity);
    if (combiner == Combiner::Sum && is_float(type.element) && terms > kTermsInBlock)
      carried_ = b.variable("carried", identity);
  }

  /// Emits a loop in which each call of `body` adds one element.
  void loop(const Expr& begin, const Expr& end, const KernelBuilder::LoopBody& body) {
    if (!carried_) return b_.loop("index", begin, end, body);
    b_.loop("block", (end - begin + (kTermsInBlock - 1)) / kTermsInBlock, [&](const Expr& block) {
      const Expr first = begin + block * kTermsInBlock;
      b_.loop("index", first, min(first + kTermsInBlock, end), body);
      const CompensatedSum sum = CompensatedSum{b_.read(*carried_), b_.read(recent_)}.carried();
      b_.assign(*carried_, sum.rounded);
      b_.assign(recent_, sum.rest);
    });
  }

  void take(const Expr& term) {
    b_.assign(recent_, operate(op_of(combiner_), {b_.read(recent_), term}));
  }

  Expr read() {
    const Expr recent = b_.read(recent_);
    return carried_ ? b_.read(*carried_) + recent : recent;
  }

  /// A total that waits in memory takes this many vectors, of which `offsets` locates each.
  static constexpr int kParts = 2;
  using PartOffsets = std::function<Expr(int part)>;

  void save(BufferId buffer, const PartOffsets& offsets) {
    b_.store(buffer, offsets(0), b_.read(recent_));
    if (carried_) b_.store(buffer, offsets(1), b_.read(*carried_));
  }
  void restore(BufferId buffer, const PartOffsets& offsets) {
    b_.assign(recent_, b_.load(buffer, offsets(0)));
    if (carried_) b_.assign(*carried_, b_.load(buffer, offsets(1)));
  }

 private:
  KernelBuilder& b_;
  Combiner combiner_;
  VariableId recent_{};
  std::optional<VariableId> carried_;
};

class ScanKernels {
 public:
  ScanKernels(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        type_(task.result().type),
        combiner_(task.anchor()->as<Scan>()->combiner),
        length_(type_.shape[kLineAxis]),
        lanes_(lanes_in_item(target, type_.shape[2])),
        is_cut_(target.gpu && length_.bounds().max > kLongestUncutLine &&
                (type_.shape[0] * type_.shape[2]).typical() < kLinesThatFillAGpu),
        piece_length_(is_cut_ ? piece_length_for(length_) : length_),
        items_{type_.shape[0], is_cut_ ? ceil_div(length_, piece_length_) : 1,
               ceil_div(type_.shape[2], lanes_)} {}

  LoweredTask lower() const {
    if (!target_.gpu && type_.shape[2].typical() > lanes_) return {{scan_bands()}};
    if (!is_cut_) return {{scan_pieces()}};
    return {{total_pieces(), scan_pieces()}, TensorType{type_.element, items_}.bytes()};
  }

 private:
  KernelLaunch total_pieces() const {
    const auto total_piece = [&](TaskAccess& access, const Coordinates& item) {
      RunningTotal total = start_total(access.builder());
      walk(access, item, total, [](const Coordinates&) {});
      access.builder().store(totals(access, true), flatten(item, items_), total.read());
    };
    return only_if(is_less(1, items_[1]),
                   for_each_item(task_, target_, items_, piece_length_.typical(), total_piece));
  }

  KernelLaunch scan_pieces() const {
    const auto scan_piece = [&](TaskAccess& access, const Coordinates& item) {
      KernelBuilder& b = access.builder();
      RunningTotal total = start_total(b);
      total.loop(0, item[1], [&](const Expr& piece) {
        total.take(
            b.load(totals(access, false), flatten(Coordinates{item[0], piece, item[2]}, items_)));
      });
      walk(access, item, total, [&](const Coordinates& at) { access.store(at, total.read()); });
    };
    return for_each_item(task_, target_, items_, piece_length_.typical(), scan_piece);
  }

  KernelLaunch scan_bands() const {
    constexpr int64_t kVectorsInBand = 128;
    const Extent& width = type_.shape[2];
    const Tiling vectors = Tiling::of_vectors(width, lanes_, 1);
    const Chunks bands(vectors.count(), kVectorsInBand);
    // Each step of a sweep is two more streams to prefetch, unless the steps lie close together.
    const int64_t steps = width.typical() < 64 ? 32 : 4;

    const auto scan_band = [&](TaskAccess& access, const Coordinates& item) {
      KernelBuilder& b = access.builder();
      const BufferId waiting =
          b.add_buffer({"waiting", type_.element, kVectorsInBand * RunningTotal::kParts * lanes_,
                        MemorySpace::Scratch, true});
      const auto sweep = [&](const Expr& begin, const Expr& end, bool is_first) {
        vectors.for_tiles(b, bands.begin(item[1]), bands.end(item[1]), [&](const Tile& vector) {
          // A last vector of just the right size needs no masked stores.
          const Expr rest = width - vector.start * lanes_;
          const int lanes = static_cast<int>(std::min<int64_t>(rest.bounds().max, lanes_));
          const Expr slot =
              b.let("slot", vector.start - bands.begin(item[1]), Interval::below(kVectorsInBand));
          const auto offsets = [&](int part) {
            return ramp((slot * RunningTotal::kParts + part) * lanes_, lanes);
          };
          RunningTotal total(b, combiner_, {type_.element, lanes}, length_.bounds().max);
          if (!is_first) total.restore(waiting, offsets);
          total.loop(begin, min(end, length_), [&](const Expr& index) {
            const Coordinates at{item[0], index, ramp(vector.start * lanes_, lanes)};
            total.take(access.load(task_.anchor()->inputs[0], at));
            access.store(at, total.read());
          });
          total.save(waiting, offsets);
        });
      };
      sweep(0, steps, true);
      b.loop("sweep", 1, ceil_div(length_, steps),
             [&](const Expr& number) { sweep(number * steps, number * steps + steps, false); });
    };
    return for_each_item(task_, target_, {type_.shape[0], bands.count},
                         (length_ * bands.size).typical(), scan_band);
  }

  void walk(TaskAccess& access, const Coordinates& item, RunningTotal& total,
            const std::function<void(const Coordinates&)>& after_each) const {
    const Expr begin = item[1] * piece_length_;
    total.loop(begin, min(begin + piece_length_, length_), [&](const Expr& index) {
      const Coordinates at{item[0], index, ramp(item[2] * lanes_, lanes_)};
      total.take(access.load(task_.anchor()->inputs[0], at));
      after_each(at);
    });
  }

  RunningTotal start_total(KernelBuilder& b) const {
    return {b, combiner_, {type_.element, lanes_}, length_.bounds().max};
  }

  BufferId totals(TaskAccess& access, bool writable) const {
    return access.scratch("totals", 0, element_count(items_), writable, type_.element);
  }

  const Task& task_;
  const Target& target_;
  const TensorType& type_;
  Combiner combiner_;
  Extent length_;  ///< Each line has this many elements.
  int lanes_;
  bool is_cut_;
  Extent piece_length_;
  Shape items_;
};

}  // namespace

KernelTemplate scan() {
  return fixed_template("scan", has_anchor<Scan>, [](const Task& task, const Target& target) {
    return ScanKernels(task, target).lower();
  });
}

}  // namespace onnxc::irregular
