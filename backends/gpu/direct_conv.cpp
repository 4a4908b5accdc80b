// Convolution without shared memory, for layers with too few channels or filters to fill the tiles
// of an implicit GEMM, such as a network's first. A thread keeps a few pixels by a few filters in
// registers. A block has one tile of filters, so its threads all read the same weights:
//
//     pixel     0 1 2 3 4 5 6 7
//     thread    0 1 2 3 0 1 2 3       pixels = 2, in a block of 4

#include <array>

#include "backends/common/anchor.h"
#include "backends/common/task_access.h"
#include "backends/common/weight_matrices.h"
#include "backends/gpu/gpu_templates.h"
#include "backends/gpu/make_gpu_template.h"
#include "backends/gpu/thread_sums.h"
#include "backends/gpu/threads.h"
#include "ir/coordinates.h"

namespace onnxc::gpu {
namespace {

constexpr int64_t kMostChannels = 8;
constexpr int64_t kMostUnrolledTerms = 24;
static_assert(kMostUnrolledTerms <= kLongestHalfRun);

class DirectConv {
 public:
  struct Knobs {
    int64_t pixels;   ///< Of a thread.
    int64_t filters;  ///< Of a thread; counted in quads if the output is blocked.
    int64_t warps;    ///< Of a block.
  };
  static constexpr std::array<Knob<Knobs>, 3> kKnobs{{{&Knobs::pixels, {"pixels", 1, 8}},
                                                      {&Knobs::filters, {"filters", 1, 8}},
                                                      {&Knobs::warps, {"warps", 1, 8}}}};

  static bool accepts(const Task& task) {
    if (!can_tile<Conv>(task)) return false;
    return !has_blocked_anchor(task) ||
           (is_dense_conv(task) && ConvGeometry(task).channels <= kMostChannels);
  }

  DirectConv(const Task& task, const Target& target)
      : task_(task),
        target_(target),
        conv_(task),
        window_(window_of(task)),
        taps_(element_count(taps_of(window_))),
        pixels_(pixel_shape(task)),
        lanes_(has_blocked_anchor(task) ? kQuad : 1),
        filters_(ceil_div(conv_.filters, lanes_)),
        terms_(taps_of(window_)) {
    terms_.push_back(conv_.channels);
  }

  std::vector<Knobs> candidates() const {
    // The weights of more, for all the terms that are unrolled, would not fit the registers.
    const int64_t most_filters = std::min<int64_t>(filters_, 16 / lanes_);
    std::vector<Knobs> all;
    for (const int64_t pixels : {1, 2, 4})
      for (const int64_t filters : {1, 2, 3, 4, 8})
        for (const int64_t warps : {2, 4})
          all.push_back({pixels, std::min(filters, most_filters), warps});
    return all;
  }

  std::vector<LaunchCost> costs(const Knobs& knobs) const {
    const int64_t sums = knobs.pixels * knobs.filters * lanes_;
    const auto terms = static_cast<double>(conv_.channels * taps_);
    const int64_t loads = knobs.pixels + knobs.filters;
    const Arithmetic math = arithmetic();
    const ProductTypes stored = product_types(task_);
    const int64_t conversions = (stored.left != math.left ? knobs.pixels : 0) +
                                (stored.right != math.right ? knobs.filters * lanes_ : 0);
    const double term_instructions = math.method == Arithmetic::Method::HalfPairs
                                         ? math.instructions(sums, run()) / run()
                                         : sums;
    return {{.blocks = element_count(grid_of(knobs)),
             .threads = 32 * knobs.warps,
             .registers = 40 + math.registers(sums) + 6 * knobs.pixels + 3 * lanes_ * knobs.filters,
             .instructions = 30.0 * knobs.pixels +
                             terms * (term_instructions + 2 * loads + conversions) +
                             6.0 * taps_ * knobs.pixels + 5 * sums,
             .memory_instructions = terms * (knobs.pixels * window_.back().stride + knobs.filters),
             .waits = 1 + terms / kMostUnrolledTerms,
             .memory_bytes = task_bytes(task_)}};
  }

  LoweredTask lower(const Knobs& knobs) const {
    KernelBuilder b;
    TaskAccess access(b, task_);
    const int64_t threads = 32 * knobs.warps;
    const Coordinates block = b.parallel(grid_of(knobs), threads);
    const Expr& group = block[0];
    const Weight weight = make_weight(access, knobs, group, block[2]);
    const auto pixel_number = [&](const Expr& pixel) {
      return (block[1] * knobs.pixels + pixel) * threads + b.thread_index();
    };
    const auto output_at = [&](const Expr& pixel) {
      const Expr number = b.let("pixel", min(pixel_number(pixel), element_count(pixels_) - 1));
      return pixel_coordinates(number, pixels_, 0);
    };
    std::vector<Coordinates> outputs;
    outputs.reserve(knobs.pixels);
    for (int64_t pixel = 0; pixel < knobs.pixels; ++pixel) outputs.push_back(output_at(pixel));

    ThreadSums sums = multiply(access, group, outputs, knobs.filters, weight);
    sums.mend_overflows([&](const Expr& number) {
      const Coordinates output = output_at(number / knobs.filters);
      return sum_widened(b, terms_, lanes_, [&](const Coordinates& term) {
        return std::array{load_input(access, group, output, term),
                          weight(number % knobs.filters, term)};
      });
    });
    for (int64_t filter = 0; filter < knobs.filters; ++filter) {
      const Expr number = block[2] * knobs.filters + filter;
      for (int64_t pixel = 0; pixel < knobs.pixels; ++pixel) {
        outputs[pixel][kChannelAxis] =
            ramp(group * conv_.filters + min(number, filters_ - 1) * lanes_, lanes_);
        access.store(outputs[pixel], sums.read(pixel * knobs.filters + filter),
                     (number < filters_) & (pixel_number(pixel) < element_count(pixels_)));
      }
    }
    return {{access.finish()}};
  }

 private:
  using Weight = std::function<Expr(const Expr& filter, const Coordinates& term)>;

  /// The sums of each of the `outputs` in turn, for the thread's filters.
  ThreadSums multiply(TaskAccess& access, const Expr& group,
                      const std::vector<Coordinates>& outputs, int64_t filters,
                      const Weight& weight) const {
    KernelBuilder& b = access.builder();
    ThreadSums sums(b, arithmetic(), std::ssize(outputs) * filters, lanes_);
    const auto add_term = [&](const Coordinates& term) {
      std::vector<Expr> inputs;
      inputs.reserve(outputs.size());
      for (const Coordinates& output : outputs)
        inputs.push_back(load_input(access, group, output, term));
      for (int64_t filter = 0; filter < filters; ++filter) {
        const Expr factor = weight(filter, term);
        for (int64_t pixel = 0; pixel < std::ssize(inputs); ++pixel)
          sums.add(pixel * filters + filter, inputs[pixel], factor);
      }
    };
    for_points(b, "term", terms_, kMostUnrolledTerms, add_term, [&] { sums.end_run(); });
    return sums;
  }

  Expr load_input(TaskAccess& access, const Expr& group, const Coordinates& output,
                  const Coordinates& term) const {
    return access.load(conv_.image,
                       window_source(window_, output, group * conv_.channels + term.back(),
                                     std::span(term).first(window_.size())));
  }

  int64_t run() const { return unrolled_points(terms_, kMostUnrolledTerms); }
  /// A single filter has no other to share an instruction with.
  Arithmetic arithmetic() const {
    return termwise_arithmetic(product_types(task_), target_, lanes_ > 1 ? run() : 1);
  }

  /// Groups, tiles of pixels, tiles of filters.
  Shape grid_of(const Knobs& knobs) const {
    return {conv_.groups, ceil_div(element_count(pixels_), 32 * knobs.warps * knobs.pixels),
            ceil_div(filters_, knobs.filters)};
  }

  /// Weights are packed for a blocked output, and otherwise read where they are.
  Weight make_weight(TaskAccess& access, const Knobs& knobs, const Expr& group,
                     const Expr& tile) const {
    if (lanes_ == 1) {
      return [=, this, &access](const Expr& filter, const Coordinates& term) {
        const Expr number =
            group * conv_.filters + min(tile * knobs.filters + filter, filters_ - 1);
        return access.load(conv_.weights, joined({number, term.back()},
                                                 Coordinates(term.begin(), term.end() - 1)));
      };
    }
    const Shape panels(ceil_div(filters_, knobs.filters), knobs.filters * kQuad);
    const Shape packed_shape{conv_.groups, std::ssize(panels), element_count(terms_),
                             knobs.filters};
    const BufferId packed =
        add_panels(access, filter_matrices_by_tap(task_, conv_.channels), panels);
    return [=, this, &access](const Expr& filter, const Coordinates& term) {
      const Coordinates at{group, tile, flatten(term, terms_), filter};
      return access.builder().load(packed, ramp(flatten(at, packed_shape) * kQuad, kQuad));
    };
  }

  const Task& task_;
  const Target& target_;
  ConvGeometry conv_;
  const Window& window_;
  int64_t taps_;
  Shape pixels_;
  int lanes_;
  int64_t filters_;  ///< Of one group, counted in vectors of `lanes_`.
  Shape terms_;      ///< The taps, then the channels.
};

}  // namespace

KernelTemplate direct_conv() { return make_gpu_template<DirectConv>("gpu_direct_conv", 1); }

}  // namespace onnxc::gpu
