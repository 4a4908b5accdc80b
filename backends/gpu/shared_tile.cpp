#include "backends/gpu/shared_tile.h"

#include <algorithm>

#include "backends/common/lanes.h"
#include "ir/coordinates.h"

namespace onnxc::gpu {
namespace {

/// Returns the padding that makes threads which go through `planes` at once start in other banks.
int64_t skew_for(int64_t planes) {
  constexpr int64_t kFragmentsInBanks = 8;
  return planes > 1 ? std::max<int64_t>(kFragmentsInBanks / planes, 1) : 0;
}

/// Maps a warp's lanes to (row, vec4 of columns). Without tensor cores, lanes 2i and 2i + 1 share
/// their rows, and lanes i and i + 2 their columns. Either pairing lets shared memory serve a
/// warp's fragments in half the passes. Tensor cores fix their own mapping.
Mapping lane_mapping(const SharedTile& tile) {
  if (tile.on_tensor_cores()) return Mapping::column_major({4, 8});
  return Mapping::row_major({1, 2}) * Mapping::row_major({8, 2});
}

/// Returns the row of A that a slot of shared memory holds. An `mma` gives thread `t` of four the
/// slots `2t` and `2t + 1` of each eight. Those hold rows `t` and `t + 4`, so that neighbouring
/// threads store neighbouring rows of C.
Expr row_in_slot(const SharedTile& tile, const Expr& slot) {
  if (!tile.on_tensor_cores()) return slot;
  const FixedShape eight{2, 4};
  return slot / 8 * 8 + flatten(Mapping::column_major(eight)(slot % 8), eight);
}

/// A fragment, or a part of one, on its way from global to shared memory. It is converted only
/// when it is stored, so that nothing waits for its load meanwhile.
struct Copy {
  Expr value;
  Expr plane;
  Expr slot;
  Expr part = 0;
  Expr is_wanted = boolean(true);
};

/// The double buffer of one operand in shared memory, indexed by [buffer][plane][slot].
class SharedOperand {
 public:
  SharedOperand(KernelBuilder& b, std::string name, ElementType element, const SharedTile& tile,
                int64_t plane_size)
      : b_(b),
        element_(element),
        lanes_(tile.k_in_fragment()),
        shape_{tile.buffers(), tile.knobs.k_tile, plane_size},
        id_(b.add_buffer({std::move(name), element, element_count(shape_) * lanes_,
                          MemorySpace::Shared, true})) {}

  Expr load(const Expr& buffer, const Expr& plane, const Expr& slot) const {
    return b_.load(id_, ramp(start(buffer, plane, slot), lanes_));
  }
  void store(const Expr& buffer, const Copy& copy) const {
    const Expr first = start(buffer, copy.plane, copy.slot) + copy.part * copy.value.lanes();
    b_.store(id_, ramp(first, copy.value.lanes()), cast(copy.value, element_), copy.is_wanted);
  }

 private:
  Expr start(const Expr& buffer, const Expr& plane, const Expr& slot) const {
    return (buffer * (shape_[1] * shape_[2]) + plane * shape_[2] + slot) * lanes_;
  }

  KernelBuilder& b_;
  ElementType element_;
  int lanes_;
  FixedShape shape_;
  BufferId id_;
};

class SharedTileWriter {
 public:
  SharedTileWriter(const ContractionAccess& operands, const SharedTile& tile, const BlockWork& work)
      : operands_(operands),
        b_(operands.builder()),
        tile_(tile),
        knobs_(tile.knobs),
        work_(work),
        pack_length_(tile.arithmetic.pack_length()),
        shared_a_(b_, "shared_a", tile.arithmetic.types.a, tile, tile.plane_of_a()),
        shared_b_(b_, "shared_b", tile.arithmetic.types.b, tile, tile.plane_of_b()),
        accumulators_(b_, tile.arithmetic, tile.thread_tile(), kVec4) {
    const Coordinates warp = Mapping::column_major({knobs_.warps_down, knobs_.warps_across})(
        b_.thread_index() / kWarpSize);
    const Coordinates in_warp = lane_mapping(tile)(lane());
    warp_row_ = warp[0] * tile.warp_rows();
    first_row_ = b_.let("first_row", warp_row_ + in_warp[0]);
    first_vector_ =
        b_.let("first_vector", warp[1] * (tile.lanes_across() * knobs_.vectors) + in_warp[1]);
  }

  void write() {
    const Extent& in_split = tile_.k_tiles_in_split;
    const Extent in_last_split = tile_.k_tiles - (tile_.splits - 1) * in_split;
    const Expr first = work_.split * in_split;
    const Expr count = b_.let_within("k_tiles", min(tile_.k_tiles - first, in_split),
                                     {std::max<int64_t>(in_last_split.bounds().min, 1), in_split});
    main_loop(first, count);

    const OutputTile output = output_at(work_.m_tile, work_.n_tile);
    operands_.redo_overflows(accumulators_, output, first * tile_.k_in_tile(),
                             (first + count) * tile_.k_in_tile());
    store(output);
  }

 private:
  /// The part of a K tile that this thread holds in registers, between global and shared memory.
  struct Fetched {
    std::vector<Copy> a;
    std::vector<Copy> b;
  };

  /// Accumulates `count` K tiles, with one barrier for each.
  void main_loop(const Expr& first, const Expr& count) {
    copy_to_shared(fetch(first), 0);
    const auto take_k_tile = [&](const Expr& done) {
      const Fetched next =
          fetch(b_.let_within("next", first + done + 1, Range::below(tile_.k_tiles)));
      multiply(done % 2);
      copy_to_shared(next, (done + 1) % 2);
    };
    b_.loop("k_tile", 0, count - 1, take_k_tile, unrolling());
    multiply((count - 1) % 2);
  }

  OutputTile output_at(const Expr& m_tile, const Expr& n_tile) const {
    return {work_.batch,
            [=, this](const Expr& row) { return m_tile * tile_.block_rows() + own_row(row); },
            [=, this](const Expr& vector) {
              return n_tile * tile_.block_vectors() + own_vector(vector);
            }};
  }

  /// With an open extent every store could lie past the edge. ptxas would move the last
  /// multiply-adds behind those masks, and keep their operands in 50 more registers. So whole tiles
  /// get code of their own, which has no masks.
  void store(const OutputTile& output) const {
    const Contraction& gemm = operands_.contraction();
    if (gemm.m.is_fixed() && gemm.n.is_fixed()) return operands_.store(accumulators_, output);
    const Extent whole_down = gemm.m / tile_.block_rows();
    const Extent whole_across = gemm.n / (tile_.block_vectors() * kVec4);
    // Along a fixed axis the masks are few already, and there may be no whole tile at all.
    const auto is_whole = [](const Expr& tile, const Extent& count) {
      return count.is_open() ? tile < count : boolean(true);
    };
    const auto whole = [&](const Expr& tile, const Extent& count) {
      return count.is_open() ? b_.let_within("whole", tile, Range::below(count)) : tile;
    };
    b_.branch(
        is_whole(work_.m_tile, whole_down) & is_whole(work_.n_tile, whole_across),
        [&] {
          const Expr m_tile = whole(work_.m_tile, whole_down);
          operands_.store(accumulators_, output_at(m_tile, whole(work_.n_tile, whole_across)));
        },
        [&] { operands_.store(accumulators_, output); });
  }

  /// A K tile on tensor cores is so few instructions that ptxas unrolls even a long loop whole. It
  /// then holds the addresses of many K tiles at once, and spills. Where an open size may
  /// lie between those addresses, each takes registers of its own, and a short loop spills too.
  Unrolling unrolling() const {
    constexpr int64_t kMostUnrolledKTiles = 16;
    const bool has_open_strides = !tile_.a_is_k_major && operands_.contraction().m.is_open();
    const bool is_long = tile_.k_tiles_in_split.bounds().max > kMostUnrolledKTiles;
    return tile_.on_tensor_cores() && (is_long || has_open_strides) ? Unrolling::Forbidden
                                                                    : Unrolling::Allowed;
  }

  Expr lane() const { return b_.thread_index() % kWarpSize; }
  /// These two return where a row and a vector of the accumulators lie in the block's tile.
  Expr own_row(const Expr& row) const { return first_row_ + row * tile_.lanes_down(); }
  Expr own_vector(const Expr& vector) const {
    return first_vector_ + vector * tile_.lanes_across();
  }

  /// Deals `outer` by `inner` items to the threads in row-major order, and fetches this thread's. A
  /// thread that is left over fetches the last item again, which costs less than a branch.
  void deal(int64_t outer, int64_t inner, std::vector<Copy>& copies,
            const std::function<Copy(const Expr& outer, const Expr& inner)>& fetch) const {
    const Expr& thread = b_.thread_index();
    for (int64_t first = 0; first < outer * inner; first += tile_.threads()) {
      const Expr item = min(thread + first, outer * inner - 1);
      // The regular form lets the simplifier see that a thread's items share one inner index.
      const bool is_regular =
          tile_.threads() % inner == 0 && first + tile_.threads() <= outer * inner;
      copies.push_back(is_regular ? fetch(thread / inner + first / inner, thread % inner)
                                  : fetch(item / inner, item % inner));
      copies.back().is_wanted = thread + first < outer * inner;
    }
  }

  Fetched fetch(const Expr& k_tile) const {
    const int64_t vec4s = knobs_.k_tile * pack_length_;
    const auto fetch_a = [&](const Expr& plane, const Expr& slot) {
      const Expr m = work_.m_tile * tile_.block_rows() + row_in_slot(tile_, slot);
      return Copy{load_vec4s_of_a(operands_, work_.batch, m, {k_tile, k_tile * vec4s, vec4s},
                                  plane * pack_length_, pack_length_),
                  plane, slot};
    };
    Fetched fetched;
    if (const int64_t together = tile_.fragments_side_by_side(); together > 1) {
      for (int64_t first = 0; first < knobs_.k_tile; first += together)
        deal(tile_.block_rows(), together, fetched.a,
             [&](const Expr& slot, const Expr& plane) { return fetch_a(first + plane, slot); });
    } else {
      deal(knobs_.k_tile, tile_.block_rows(), fetched.a, fetch_a);
    }

    const int packs = tile_.packs_in_mma;
    const Tile panel = operands_.layout().panels[work_.n_tile];
    const auto fetch_b = [&](const Expr& group, const Expr& item) {
      const Expr k = k_tile * tile_.k_in_tile() + (group * packs + item % packs) * pack_length_;
      return Copy{operands_.load_b(work_.batch, panel, k, item / packs), 0,
                  slot_of_b(group * packs, item / packs), item % packs};
    };
    deal(knobs_.k_tile * kVec4 / packs, tile_.block_vectors() * packs, fetched.b, fetch_b);
    return fetched;
  }

  /// Returns the slot of a fragment of B, counted from its plane's start. Packs from 4 on lie in
  /// later planes.
  Expr slot_of_b(const Expr& pack, const Expr& vector) const {
    const int64_t skew = tile_.plane_of_b() - kVec4 * tile_.block_vectors();
    return pack * tile_.block_vectors() + pack / kVec4 * skew + vector;
  }

  /// B's lanes are stored in the order in which an instruction takes its registers.
  void copy_to_shared(const Fetched& fetched, const Expr& buffer) const {
    for (const Copy& copy : fetched.a) shared_a_.store(buffer, copy);
    for (Copy copy : fetched.b) {
      if (tile_.packs_in_mma == 2) {
        // The fragments of two packs become one of the first two columns and one of the last two.
        shared_b_.store(buffer, {slice(copy.value, 4, 4), copy.plane,
                                 copy.slot + tile_.block_vectors(), copy.part, copy.is_wanted});
        copy.value = slice(copy.value, 0, 4);
      } else if (tile_.arithmetic.has_partial_sums()) {
        // A half2 multiply-add takes two columns at one k, so those must share a register.
        copy.value = transposed(copy.value, kVec4);
      }
      shared_b_.store(buffer, copy);
    }
    b_.barrier();
  }

  void multiply(const Expr& buffer) {
    if (tile_.on_tensor_cores()) {
      for (int64_t first = 0; first < knobs_.k_tile; first += SharedTile::kFragmentsInMma)
        multiply_on_tensor_cores(buffer, first + lane() % SharedTile::kFragmentsInMma);
      return;
    }
    for (int64_t plane = 0; plane < knobs_.k_tile; ++plane) {
      multiply_in_thread(buffer, plane);
      if (plane + 1 == knobs_.k_tile || (plane + 1) % tile_.planes_in_partial_sum == 0)
        accumulators_.flush_partial_sums();
    }
  }

  void multiply_in_thread(const Expr& buffer, int64_t plane) {
    std::vector<Expr> fragments;
    fragments.reserve(knobs_.rows);
    for (int64_t row = 0; row < knobs_.rows; ++row)
      fragments.push_back(shared_a_.load(buffer, plane, own_row(row)));
    for (int pack = 0; pack < kVec4; ++pack) {
      std::vector<Expr> a = fragments;
      for (Expr& fragment : a) fragment = slice(fragment, pack * pack_length_, pack_length_);
      accumulators_.add_outer_product(a, [&](int64_t vector) {
        const Expr b = shared_b_.load(buffer, plane, slot_of_b(pack, own_vector(vector)));
        return tile_.arithmetic.has_partial_sums() ? transposed(b, pack_length_) : b;
      });
    }
  }

  /// An `mma` computes the transpose of 8 rows by 16 columns, which are two from each of 8 vec4s.
  /// It may take K in any order that is the same for A and B, so each of the four threads that
  /// share a row reads whole fragments, and no load has to shuffle lanes.
  void multiply_on_tensor_cores(const Expr& buffer, const Expr& plane) {
    const int packs = tile_.packs_in_mma;
    std::vector<Expr> a;
    a.reserve(knobs_.rows);
    for (int64_t eight = 0; eight < knobs_.rows; ++eight)
      a.push_back(shared_a_.load(buffer, plane, warp_row_ + lane() / 4 + 8 * eight));
    for (int first = 0; first < kVec4; first += packs) {
      for (int64_t vector = 0; vector < knobs_.vectors; ++vector) {
        const auto load_b = [&](int pack) {
          return shared_b_.load(buffer, plane, slot_of_b(pack, own_vector(vector)));
        };
        const Expr b = load_b(first);
        const Expr first_columns = packs == 2 ? b : slice(b, 0, 4);
        const Expr last_columns = packs == 2 ? load_b(first + 1) : slice(b, 4, 4);
        for (int64_t eight = 0; eight < knobs_.rows; ++eight)
          add_mma_pair(2 * eight, vector, slice(a[eight], 2 * first, 2 * packs), first_columns,
                       last_columns);
      }
    }
  }

  /// Two `mma`s add to one vec4 of the accumulators in each of `row` and the row after it.
  void add_mma_pair(int64_t row, int64_t vector, const Expr& a, const Expr& first_columns,
                    const Expr& last_columns) {
    const std::vector<Expr> rows{accumulators_.read(row, vector),
                                 accumulators_.read(row + 1, vector)};
    const std::vector<Expr> columns{b_.mma(first_columns, a, shuffle(rows, {0, 4, 1, 5})),
                                    b_.mma(last_columns, a, shuffle(rows, {2, 6, 3, 7}))};
    accumulators_.advance(row, vector, shuffle(columns, {0, 2, 4, 6}));
    accumulators_.advance(row + 1, vector, shuffle(columns, {1, 3, 5, 7}));
  }

  const ContractionAccess& operands_;
  KernelBuilder& b_;
  const SharedTile& tile_;
  const SharedTileKnobs& knobs_;
  const BlockWork& work_;
  int pack_length_;
  SharedOperand shared_a_;
  SharedOperand shared_b_;
  Accumulators accumulators_;
  // These three say where the warp's tile and the thread's accumulators start in the block's tile.
  Expr warp_row_ = 0;
  Expr first_row_ = 0;
  Expr first_vector_ = 0;
};

}  // namespace

SharedTile::SharedTile(const Contraction& gemm, const SharedTileKnobs& wanted, const Target& target)
    : arithmetic(Arithmetic::fastest(gemm.types, target, static_cast<HalfMath>(wanted.half_math))),
      a_is_k_major(gemm.a_is_k_major),
      packs_in_mma(on_tensor_cores() && target.gpu->compute_capability >= 80 ? 2 : 1),
      planes_in_partial_sum(longest_partial_sum(target) / k_in_fragment()),
      knobs(wanted) {
  const Extent fragments = ceil_div(vec4s_in_k(gemm) * kVec4, k_in_fragment());
  const int64_t shortest = on_tensor_cores() ? kFragmentsInMma : 1;
  knobs.k_tile = round_up(std::min(knobs.k_tile, fragments.bounds().max), shortest);
  const auto is_too_large = [&] { return 2 * buffer_bytes() > target.gpu->shared_bytes_per_block; };
  while (knobs.k_tile > shortest && is_too_large()) knobs.k_tile -= shortest;
  for (int64_t* knob : {&knobs.warps_across, &knobs.warps_down, &knobs.vectors})
    while (*knob > 1 && is_too_large()) --*knob;

  k_tiles = max(ceil_div(fragments, knobs.k_tile), 1);
  const auto split_into = [&](const Extent& most) {
    k_tiles_in_split = most == 1 ? k_tiles : max(ceil_div(k_tiles, most), 1);
    splits = most == 1 ? 1 : min(max(ceil_div(k_tiles, k_tiles_in_split), 1), most);
  };
  split_into(knobs.split_k);
  knobs.split_k = splits.bounds().max;
  // More tiles fill the GPU by themselves, and their splits would only take time and memory.
  const Extent tiles = element_count(gemm.batch) * element_count(tiles_of(gemm));
  if (knobs.split_k > 1 && tiles.is_open())
    split_into(max(min(knobs.split_k * tiles.typical() / max(tiles, 1), knobs.split_k), 1));
}

int64_t SharedTile::fragments_side_by_side() const {
  if (!a_is_k_major) return 1;
  return on_tensor_cores() ? kFragmentsInMma : knobs.k_tile;
}

int64_t SharedTile::plane_of_a() const {
  return block_rows() + skew_for(on_tensor_cores() ? kFragmentsInMma : fragments_side_by_side());
}

int64_t SharedTile::plane_of_b() const {
  return kVec4 * block_vectors() + (on_tensor_cores() ? skew_for(kFragmentsInMma) : 0);
}

void compute_shared_tile(const ContractionAccess& operands, const SharedTile& tile,
                         const BlockWork& work) {
  SharedTileWriter(operands, tile, work).write();
}

}  // namespace onnxc::gpu
