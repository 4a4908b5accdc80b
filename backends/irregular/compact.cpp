// A team takes each piece of the mask. The first launch counts, so that the second knows where a
// piece's indices start:
//
//     mask             [. x x .][. . . x][x . x .]
//     first launch         2        1               the last piece needs no count
//     second launch     1 2      7        8 10

#include "backends/irregular/irregular_templates.h"
#include "backends/irregular/team.h"

namespace onnxc::irregular {
namespace {

constexpr int64_t kMostPiecesOfMask = 512;
constexpr int64_t kShortestPieceOfMaskOnCpu = 32768;

class CompactKernels {
 public:
  CompactKernels(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        mask_(task.anchor()->inputs[0]),
        length_(task.body.shape(mask_)[0]),
        team_size_(team_size(target, length_)),
        strip_(widest_strip(team_size_)),
        pieces_(min(max(ceil_div(length_, target.gpu ? 4 * strip_ : kShortestPieceOfMaskOnCpu), 1),
                    kMostPiecesOfMask)),
        piece_length_(round_up(ceil_div(length_, pieces_), strip_)) {}

  LoweredTask lower() const {
    if (pieces_ == 1) return {{write_indices()}};
    return {{count_pieces(), write_indices()}, pieces_ * byte_size(ElementType::Int32)};
  }

 private:
  KernelLaunch count_pieces() const {
    const auto count = [&](TaskAccess& access, Team& team, const Coordinates& piece) {
      KernelBuilder& b = access.builder();
      const Expr own = team.count_own_picks(filter_of(access, piece[0]));
      const Expr total = cast(team.prefix_sum(own).total, ElementType::Int32);
      b.store(counts(access, true), piece[0], total, equal(team.member(), 0));
    };
    return for_each_team(task_, target_, {pieces_ - 1}, team_size_, piece_length_.typical(), count);
  }

  KernelLaunch write_indices() const {
    const auto write = [&](TaskAccess& access, Team& team, const Coordinates& piece) {
      KernelBuilder& b = access.builder();
      const VariableId written = b.variable("written", count_before(access, team, piece[0]));
      team.append_picks(filter_of(access, piece[0]), written,
                        [&](const Expr& place, const Expr& index) {
                          access.store({place}, cast(index, ElementType::Int64));
                        });
      const Expr found = team.read_count(written);
      const Expr missing = max(task_.result().type.shape[0] - found, 0);
      b.branch(equal(piece[0], pieces_ - 1), [&] {
        team.share("missing", missing, [&](const Expr& i) {
          access.store({found + i}, literal(ElementType::Int64, 0));
        });
      });
    };
    return for_each_team(task_, target_, {pieces_}, team_size_, piece_length_.typical(), write);
  }

  Expr count_before(TaskAccess& access, Team& team, const Expr& piece) const {
    if (pieces_ == 1) return 0;
    KernelBuilder& b = access.builder();
    const VariableId sum = b.variable("sum", literal(ElementType::Int32, 0));
    team.share("earlier", piece, [&](const Expr& earlier) {
      const Expr count = b.load(counts(access, false), earlier);
      b.assign(sum, b.read(sum) + count);
    });
    return team.prefix_sum(cast(b.read(sum), ElementType::Index)).total;
  }

  Team::Filter filter_of(TaskAccess& access, const Expr& piece) const {
    const Expr begin = piece * piece_length_;
    return {length_, begin, min(begin + piece_length_, length_),
            [this, &access](const Expr& indices) { return access.load(mask_, {indices}); }};
  }

  BufferId counts(TaskAccess& access, bool writable) const {
    return access.scratch("counts", 0, pieces_, writable, ElementType::Int32);
  }

  const Task& task_;
  const Target& target_;
  ValueId mask_;
  Extent length_;
  int64_t team_size_;
  int64_t strip_;  ///< A team takes this many elements at once.
  Extent pieces_;
  Extent piece_length_;
};

}  // namespace

KernelTemplate compact() {
  return fixed_template("compact", has_anchor<Compact>, [](const Task& task, const Target& target) {
    return CompactKernels(task, target).lower();
  });
}

}  // namespace onnxc::irregular
