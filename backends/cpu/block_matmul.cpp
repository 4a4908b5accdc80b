// A BlockProduct, straight from its packed words. Each block along K is summed in integers, and
// then scaled once:
//
//     C[m, n] += (dot(codes of A, codes of B) - zero point * sum(codes of A)) * both scales
//
// A thread takes a chunk of rows and a span of columns. It first copies the rows' codes into its
// own memory, in the order of the steps and with their sums. It then goes through the span a group
// of 16 columns at a time, so a single row reads the weights once and in order, and further rows
// find the group in the L1 cache.

#include <array>

#include "backends/common/lanes.h"
#include "backends/common/overlap.h"
#include "backends/cpu/block_dot.h"
#include "backends/cpu/cost_model.h"
#include "backends/cpu/cpu_templates.h"
#include "backends/cpu/likely_sizes.h"
#include "ir/block_product.h"
#include "ir/coordinates.h"

namespace onnxc::cpu {
namespace {

constexpr int64_t kBytesInLine = 4 * kColumnsInGroup;

std::optional<BlockProduct> block_product_of(const Task& task) {
  if (task.anchor() == nullptr) return std::nullopt;
  return as_block_product(task.body, Uses(task.body), *task.anchor());
}

/// A BlockProduct with its extents. The rows of all its matrices count as M.
struct BlockGemm : BlockProduct {
  explicit BlockGemm(const Task& task)
      : BlockProduct(block_product_of(task).value()),
        row_shape(task.result().type.shape.begin(), task.result().type.shape.end() - 1),
        m(element_count(row_shape)),
        k(task.body.shape(task.anchor()->inputs[1])[0].fixed()),
        blocks(ceil_div(k, weights.block)),
        groups(ceil_div(task.result().type.shape.back().fixed(), kColumnsInGroup)),
        words(task.body.shape(weights.codes)[1].fixed()) {}

  Shape row_shape;
  Extent m;
  int64_t k;
  int64_t blocks;
  int64_t groups;
  int64_t words;  ///< The codes of a column fill this many words.
};

/// Writes what a thread does with its chunk of rows.
class BlockChunkWriter {
 public:
  BlockChunkWriter(TaskAccess& access, const BlockGemm& gemm, const BlockDot& dot,
                   const Extent& most_rows, Expr first_row, int64_t prefetched_lines)
      : access_(access),
        b_(access.builder()),
        gemm_(gemm),
        dot_(dot),
        first_row_(std::move(first_row)),
        prefetched_lines_(prefetched_lines),
        codes_(b_.add_buffer({"codes", ElementType::Int8,
                              most_rows * gemm.blocks * block_length() + dot.left_length(),
                              MemorySpace::Scratch, true})),
        factors_(b_.add_buffer({"factors", ElementType::Float32, most_rows * gemm.blocks * 2,
                                MemorySpace::Scratch, true})),
        // The bytes are those of the words, so a table that is tied to them is stored once.
        weights_(access.packed(gemm.weights.codes, gemm.groups * gemm.words * kBytesInLine,
                               as_bytes, ElementType::UInt8)) {}

  void copy_rows(const Expr& end_row) {
    b_.loop("row", first_row_, end_row, [&](const Expr& number) {
      const Expr row = b_.let_within("row", number, Range::below(gemm_.m));
      const Coordinates at = unflatten(row, gemm_.row_shape);
      b_.loop("block", gemm_.blocks, [&](const Expr& block) {
        const Expr within = ramp(0, block_length());
        const Expr codes = select(block * block_length() + within < gemm_.k,
                                  access_.load(gemm_.codes, joined(at, {block, within})), 0);
        const Expr place = place_of(row, block);
        b_.store(codes_, ramp(place * block_length(), block_length()),
                 dot_.in_order_of_steps(codes));
        const Expr sum = combine_lanes(Op::Add, cast(codes, ElementType::Int16));
        b_.store(factors_, place * 2, cast(sum, ElementType::Float32));
        b_.store(factors_, place * 2 + 1, access_.load(gemm_.scales, joined(at, {block})));
      });
    });
  }

  /// Computes and stores `rows` by some `vectors` of a group.
  void compute_tile(const Tile& rows, const Expr& group, const Tile& vectors) {
    const auto columns = [&](int64_t vector) {
      return ramp(group * kColumnsInGroup + (vectors.start + vector) * dot_.lanes(), dot_.lanes());
    };
    std::vector<VariableId> accumulators(rows.size * vectors.size);
    for (VariableId& accumulator : accumulators)
      accumulator = b_.variable("accumulator", zeros(dot_.lanes()));

    const BlockWeights& weights = gemm_.weights;
    const int64_t words_in_block = weights.block / dot_.codes_in_word();
    for_tiles_then_tail(b_, "block", gemm_.words, words_in_block, [&](const Tile& words) {
      const std::vector<BlockDot::Sum> sums = sum_block(rows, group, vectors, words);
      for (int64_t vector = 0; vector < vectors.size; ++vector) {
        const std::vector<Expr> parameters =
            access_.evaluate(*weights.decoder, {weights.zero_point, weights.scale},
                             {words.number * weights.block, columns(vector)});
        const Expr zero_point = dot_.offset() != 0 ? parameters[0] - dot_.offset() : parameters[0];
        for (int64_t row = 0; row < rows.size; ++row) {
          const int64_t cell = row * vectors.size + vector;
          const Expr place = place_of(rows.start + row, words.number);
          const Expr centred = mul_add(-zero_point, b_.load(factors_, place * 2),
                                       cast(dot_.total(b_, sums[cell]), ElementType::Float32));
          const Expr scale = parameters[1] * b_.load(factors_, place * 2 + 1);
          b_.assign(accumulators[cell], mul_add(centred, scale, b_.read(accumulators[cell])),
                    Update::AddProduct);
        }
      }
    });

    for (int64_t row = 0; row < rows.size; ++row) {
      const Coordinates at = unflatten(rows.start + row, gemm_.row_shape);
      for (int64_t vector = 0; vector < vectors.size; ++vector)
        access_.store(joined(at, {columns(vector)}),
                      b_.read(accumulators[row * vectors.size + vector]));
    }
  }

 private:
  static Tensor as_bytes(const Tensor& words) {
    return {{ElementType::UInt8, {words.type().bytes()}},
            Bytes(words.bytes().begin(), words.bytes().end())};
  }

  int block_length() const { return static_cast<int>(gemm_.weights.block); }
  /// Numbers a block among those of the chunk.
  Expr place_of(const Expr& row, const Expr& block) const {
    return (row - first_row_) * gemm_.blocks + block;
  }

  /// Returns the sums of one block, which has the `words`, for a tile in row-major order.
  std::vector<BlockDot::Sum> sum_block(const Tile& rows, const Expr& group, const Tile& vectors,
                                       const Tile& words) {
    std::vector<BlockDot::Sum> sums(rows.size * vectors.size);
    for (BlockDot::Sum& sum : sums) sum = dot_.start(b_);
    const int vector_bytes = 4 * dot_.lanes();
    const auto line_of = [&](const Expr& word) {
      return (group * gemm_.words + words.start + word) * kBytesInLine;
    };
    for (int64_t word = 0; prefetched_lines_ > 0 && word < words.size; ++word)
      b_.prefetch(weights_, line_of(word + prefetched_lines_));
    const auto add_word = [&](const Expr& word) {
      std::vector<Expr> loaded;
      loaded.reserve(vectors.size);
      for (int64_t vector = 0; vector < vectors.size; ++vector)
        loaded.push_back(b_.load(
            weights_, ramp(line_of(word) + (vectors.start + vector) * vector_bytes, vector_bytes)));
      for (int plane = 0; plane < dot_.planes(); ++plane) {
        const int length = dot_.left_length();
        const Expr k = word * dot_.codes_in_word() + 4 * dot_.step_of(plane) / length * length;
        for (int64_t row = 0; row < rows.size; ++row) {
          const Expr left = b_.load(
              codes_, ramp(place_of(rows.start + row, words.number) * block_length() + k, length));
          for (int64_t vector = 0; vector < vectors.size; ++vector)
            dot_.add(b_, sums[row * vectors.size + vector], plane,
                     dot_.plane(loaded[vector], plane), left);
        }
      }
    };
    // If several rows were unrolled, LLVM would take them one by one, and spill all the planes.
    if (rows.size > 1) b_.loop("word", words.size, add_word);
    for (int64_t word = 0; rows.size == 1 && word < words.size; ++word) add_word(word);
    return sums;
  }

  TaskAccess& access_;
  KernelBuilder& b_;
  const BlockGemm& gemm_;
  const BlockDot& dot_;
  Expr first_row_;
  int64_t prefetched_lines_;
  BufferId codes_;  ///< The last load may reach past these, and leaves that part unused.
  /// Each block has two factors here: the sum of its codes, and its scale.
  BufferId factors_;
  BufferId weights_;
};

class BlockMatMul {
 public:
  struct Knobs {
    int64_t rows;         ///< The height of a register tile.
    int64_t vectors;      ///< The width of a register tile of that height. Lower ones are wider.
    int64_t chunk_tiles;  ///< The register tiles down one chunk.
    int64_t blocks;       ///< The columns are cut into spans until the launch has so many blocks.
    int64_t prefetch;     ///< The weights are fetched this many cache lines ahead.
  };
  static constexpr std::array<Knob<Knobs>, 5> kKnobs{
      {{&Knobs::rows, {"rows", 1, 8}},
       {&Knobs::vectors, {"vectors", 1, 4}},
       {&Knobs::chunk_tiles, {"chunk_tiles", 1, kNoLimit}},
       {&Knobs::blocks, {"blocks", 1, 1024}},
       {&Knobs::prefetch, {"prefetch", 0, 256}}}};

  static bool accepts(const Task& task) {
    return block_product_of(task).has_value() && task.result().type.size() != 0;
  }

  BlockMatMul(const Task& task, const Target& target)
      : task_(task), target_(target), gemm_(task), dot_(target, gemm_.weights.bits) {}

  std::vector<Knobs> candidates() const {
    std::vector<Knobs> all;
    for (int64_t vectors = 1; vectors <= vectors_in_group(); vectors *= 2) {
      // The sums get half the registers. The others hold words, planes, A and some accumulators.
      const int64_t registers = target_.vector_registers / 2;
      const int64_t rows =
          std::clamp<int64_t>(registers / (vectors * dot_.registers()), 1, kKnobs[0].limits.max);
      for (const int64_t chunk_rows : {32, 64})
        for (const int64_t blocks : {4, 8, 16, 32, 64})
          for (const int64_t prefetch : {16, 32, 64})
            all.push_back({rows, vectors, chunk_rows / rows, blocks, prefetch});
    }
    return all;
  }

  double cycles(const Knobs& knobs, int threads) const {
    const Tiling rows(gemm_.m, knobs.rows);
    const Chunks chunks(rows.count(), knobs.chunk_tiles);
    const int64_t spans = spans_for(knobs, chunks).count.fixed();
    double for_group = 0;
    for (const TileRun& run : rows.runs())
      for_group += run.count * cycles_of_block(run.size, width_for(run.size, knobs));
    constexpr double kCyclesToCopyBlock = 6;
    const double computing =
        gemm_.blocks * (gemm_.groups * for_group + kCyclesToCopyBlock * spans * gemm_.m.fixed());
    // A prefetch hides the memory's latency, about 200 cycles, if it is that far ahead.
    constexpr double kLinesToHideLatency = 32;
    const double pace = 1 + 0.02 * std::abs(std::log2((knobs.prefetch + 1) / kLinesToHideLatency));
    const double streaming =
        pace * gemm_.groups * gemm_.words * kBytesInLine *
        (1 / kMemoryBandwidth + (chunks.count.fixed() - 1) / kOuterCacheBandwidth);
    return shared_cycles(overlapped({computing, streaming}), chunks.count.fixed() * spans, threads);
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const Tiling row_tiles(gemm_.m, knobs.rows, knobs.rows);
    const Chunks chunks(row_tiles.count(), knobs.chunk_tiles);
    const Chunks spans = spans_for(knobs, chunks);
    const Coordinates block = b.parallel({chunks.count, spans.count});
    const Expr first = chunks.begin(block[0]);
    const Expr end = chunks.end(block[0]);

    BlockChunkWriter writer(access, gemm_, dot_, min(chunks.size * row_tiles.largest(), gemm_.m),
                            b.let("first_row", row_tiles.start_of(first)), knobs.prefetch);
    writer.copy_rows(row_tiles.start_of(end));
    b.loop("group", spans.begin(block[1]), spans.end(block[1]), [&](const Expr& number) {
      const Expr group = b.let_within("group", number, Range::below(gemm_.groups));
      row_tiles.for_tiles(b, first, end, [&](const Tile& rows) {
        Tiling(vectors_in_group(), width_for(rows.size, knobs))
            .for_tiles(b, [&](const Tile& vectors) { writer.compute_tile(rows, group, vectors); });
      });
    });
    return {{access.finish()}};
  }

 private:
  int64_t vectors_in_group() const { return kColumnsInGroup / dot_.lanes(); }

  /// Returns the vectors of a tile of `rows`: a power of two, within the knobs' registers.
  int64_t width_for(int64_t rows, const Knobs& knobs) const {
    int64_t width = vectors_in_group();
    while (width > 1 && rows * width > knobs.rows * knobs.vectors) width /= 2;
    return width;
  }

  /// Each span copies its rows anew, so there are only as many as the threads need.
  Chunks spans_for(const Knobs& knobs, const Chunks& chunks) const {
    const Extent wanted = max(ceil_div(knobs.blocks, max(chunks.count, 1)), 1);
    return {gemm_.groups, max(ceil_div(gemm_.groups, wanted), 1)};
  }

  /// Returns the cycles that one block along K takes, for `rows` and a whole group.
  double cycles_of_block(int64_t rows, int64_t width) const {
    constexpr double kToUnpackPlane = 1.5;
    constexpr double kToDecodeParameters = 5;
    constexpr double kToScaleSum = 5;
    const double planes = 1.0 * gemm_.weights.block / dot_.codes_in_word() * dot_.planes();
    const double instructions = width * (planes * (kToUnpackPlane + rows * dot_.instructions()) +
                                         kToDecodeParameters + rows * kToScaleSum);
    const double loads = rows * (planes + 2) + width * (planes / dot_.planes() + 2 + rows);
    // An x86 core has about twice as many pipes for vectors as can multiply.
    const double pipes = target_.multiply_adds_per_cycle * (target_.isa() == Isa::X86 ? 2 : 1);
    return overlapped({instructions / pipes, loads / target_.loads_per_cycle}) *
           vectors_in_group() / width;
  }

  const Task& task_;
  const Target& target_;
  BlockGemm gemm_;
  BlockDot dot_;
};

}  // namespace

KernelTemplate block_matmul() {
  return make_template_for_likely_sizes<BlockMatMul>("block_matmul", 1);
}

}  // namespace onnxc::cpu
