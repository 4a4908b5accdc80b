#include "quantizer/int8/calibrate.h"

#include <algorithm>
#include <cmath>

#include "ir/graph_builder.h"
#include "ir/sizes.h"
#include "passes/fold_batch_norm.h"
#include "passes/fold_constants.h"
#include "passes/fold_padding.h"
#include "passes/merge_common_subexpressions.h"
#include "passes/quantized/keep_weights_packed.h"
#include "passes/remove_dead_code.h"
#include "passes/widen_halves.h"
#include "quantizer/int8/bargains.h"
#include "quantizer/int8/judged_values.h"
#include "quantizer/int8/other_layers.h"
#include "quantizer/int8/segments.h"
#include "quantizer/int8/tensor_errors.h"
#include "quantizer/weight_blocks.h"
#include "support/parallel_for.h"

namespace onnxc {
namespace {

/// A product's moments come from about this many patches, which is 8 for each entry of a block.
constexpr int64_t kPatchesForMoments = 4096;
/// Biases are corrected on as many samples as these limits allow, since all are held at once.
constexpr size_t kMostCorrectingSamples = 48;
constexpr int64_t kMostHeldBytes = 384 << 20;
/// The layers' costs are measured on as many samples as about this many operations allow.
constexpr double kWorkForCosts = 2e12;
constexpr size_t kFewestProbes = 2;
constexpr size_t kMostProbes = 16;
/// Moving a byte to a segment and back takes as long as this many operations.
constexpr double kWorkPerByte = 100;
/// Other inputs fare worse than the fitted samples, so the quantiser aims at this share of the
/// limit.
constexpr double kShareOfLimit = 2.0 / 3;
constexpr int kMostAttempts = 3;

/// A Version of the whole model has this relative error in the tensor that suffers most.
struct Version {
  std::vector<QuantizedLayer> layers;
  double error = 0;
};

/// An Input is a tensor that products read.
struct Input {
  ChannelStatistics statistics;
  std::vector<size_t> readers;
};

/// A Layer is a product, and all that the calibration learns of it.
struct Layer {
  Product product;
  LayerCost cost;
  std::set<ValueId> judged;
  /// The samples that gave it the most rows had these sizes.
  SizeValues sizes;
  int64_t rows = 0;
  PatchMoments moments;
  /// This is the float model's, on the correcting samples.
  MeanPatch mean;
  std::optional<QuantizedLayer> quantized;
  /// `quantized` has the first form, and no sequential correction yet.
  bool is_as_fitted = true;
  bool shares_bytes = false;
  Bargain bargain;
  std::vector<Limits> limits;  ///< Each form of the bargain has these.

  bool is_candidate() const { return cost.kept_because.empty(); }
  Patches patches(const Graph& graph, const Tensor& input, const SizeValues& at) const {
    return {product, input, fixed(substitute(graph.shape(product.node.output()), at))};
  }
};

/// `widen_halves` lets a product read an input of the model as Float16, and the quantiser reads and
/// rounds only Float32.
void widen_inputs_of_products(Graph& graph) {
  GraphBuilder b(graph);
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (multiplies(node) && graph.type(node.inputs[0]).element == ElementType::Float16)
      node.inputs[0] = b.elementwise(
          {node.inputs[0]}, [](const auto& x) { return cast(x[0], ElementType::Float32); });
    graph.nodes.push_back(std::move(node));
  }
}

/// Segment number i + 1 of the model starts with the product of layer i.
class Calibrator {
 public:
  Calibrator(const Graph& graph, const Samples& samples, const std::vector<size_t>& fitted,
             const CalibrationOptions& options)
      : graph_(graph), samples_(samples), fitted_(fitted), options_(options) {
    std::vector<size_t> cuts;
    for (const Product& product : find_products(graph)) {
      Layer layer{product, {product.name()}, judged_values(graph, product.position)};
      if (options.precision.keeps(product.node))
        layer.cost.kept_because = "named by --keep-fp32";
      else
        inputs_[{product.input(), product.channel_axis}].readers.push_back(layers_.size());
      cuts.push_back(product.position);
      watched_.insert(layer.judged.begin(), layer.judged.end());
      layers_.push_back(std::move(layer));
    }
    segments_ = Segment::cut(graph, cuts, watched_);
  }

  Calibration run() {
    Calibration result;
    if (!inputs_.empty()) {
      build_segments();
      observe();
      estimate_speeds();
      fit();
      measure_costs();
      result.layers = settle();
    }
    for (const Layer& layer : layers_) result.costs.push_back(layer.cost);
    std::ranges::move(list_other_layers(graph_), std::back_inserter(result.costs));
    return result;
  }

 private:
  /// Calls `step` with each number below `total`, and reports the progress.
  void phase(std::string_view name, size_t total, const std::function<void(size_t)>& step) const {
    for (size_t done = 0; done < total; ++done) {
      options_.on_progress(name, done, total);
      step(done);
    }
    options_.on_progress(name, total, total);
  }

  Program build(Graph graph) const {
    return graph.outputs.empty() ? Program() : options_.build(std::move(graph));
  }

  void build_segments() {
    phase("compiling the float model", segments_.size(),
          [&](size_t number) { programs_.push_back(build(segments_[number].graph())); });
  }

  /// Returns a sample's activations before the first layer.
  Activations start(size_t sample) const {
    Activations activations = Activations::at_start(graph_, samples_.read(fitted_[sample]));
    segments_[0].run(programs_[0], activations);
    return activations;
  }

  void run_in_float(size_t layer, Activations& activations) const {
    segments_[layer + 1].run(programs_[layer + 1], activations);
  }

  /// Returns the watched tensors of a sample.
  Activations run_in_float(size_t sample) const {
    Activations activations = start(sample);
    for (size_t layer = 0; layer < layers_.size(); ++layer) run_in_float(layer, activations);
    return activations;
  }

  Program build_quantized(size_t layer) const {
    Graph graph = segments_[layer + 1].graph();
    QuantizedLayer alone = layers_[layer].quantized.value();
    alone.repetition = 0;  // The segment has no other product.
    apply_layers(graph, {&alone, 1}, options_.target, false);
    return build(std::move(graph));
  }

  /// Lets the later readers of a layer's input see it rounded, if they will.
  void run_quantized(size_t number, const Program& program, Activations& activations) const {
    const Layer& layer = layers_[number];
    Tensor& input = activations.tensors.at(layer.product.input());
    if (layer.shares_bytes) input = layer.quantized.value().ranges->rounded(input);
    segments_[number + 1].run(program, activations);
  }

  /// Runs the float model on every sample, and sums up what the products read.
  void observe() {
    const int64_t patches_of_sample = ceil_div(kPatchesForMoments, std::ssize(fitted_));
    int64_t held_bytes = 0;
    phase("observing the samples", fitted_.size(), [&](size_t sample) {
      const bool is_correcting = sample < kMostCorrectingSamples && held_bytes < kMostHeldBytes;
      int64_t peak_bytes = 0;
      Activations activations = start(sample);
      for (size_t number = 0; number < layers_.size(); ++number) {
        peak_bytes = std::max(peak_bytes, activations.bytes());
        if (layers_[number].is_candidate())
          observe(number, activations, patches_of_sample, is_correcting);
        run_in_float(number, activations);
      }
      if (is_correcting) correcting_samples_ = sample + 1;
      held_bytes += peak_bytes;
    });
  }

  void observe(size_t number, const Activations& activations, int64_t most_patches,
               bool is_correcting) {
    Layer& layer = layers_[number];
    const Product& product = layer.product;
    const Tensor& tensor = activations.tensors.at(product.input());
    Input& input = inputs_.at({product.input(), product.channel_axis});
    const Patches patches = layer.patches(graph_, tensor, activations.sizes);
    // The input's statistics and the patches' are independent, so two threads gather them.
    parallel_for(2, [&](size_t job) {
      if (job == 0 && input.readers.front() == number)
        input.statistics.observe(tensor, product.channel_axis);
      if (job == 1 && is_correcting) layer.mean.observe(patches);
      if (job == 1) layer.moments.observe(product, patches, most_patches);
    });
    if (patches.count() > layer.rows)
      std::tie(layer.rows, layer.sizes) = std::pair(patches.count(), activations.sizes);
  }

  void estimate_speeds() {
    SpeedEstimator estimator(options_.target, options_.product_seconds);
    phase("estimating speeds", layers_.size(), [&](size_t number) {
      Layer& layer = layers_[number];
      if (!layer.is_candidate()) return;
      const Product& product = layer.product;
      const ChannelStatistics& statistics =
          inputs_.at({product.input(), product.channel_axis}).statistics;
      if (layer.rows == 0 || statistics.is_zero()) {
        layer.cost.kept_because = "no sample gives it an input";
        return;
      }
      if (!statistics.is_finite()) {
        layer.cost.kept_because = "its input is huge or not finite on the samples";
        return;
      }
      const LayerSpeeds& speeds = estimator.estimate(graph_, product, layer.sizes);
      layer.bargain.float_seconds = speeds.in_float;
      for (const auto& [limits, seconds] : speeds.in_int8) {
        layer.limits.push_back(limits);
        layer.bargain.forms.push_back({seconds});
      }
      if (layer.limits.empty()) layer.cost.kept_because = "no faster in int8";
    });
  }

  std::vector<const Product*> candidates_reading(const Input& input) const {
    std::vector<const Product*> products;
    for (const size_t reader : input.readers)
      if (layers_[reader].is_candidate()) products.push_back(&layers_[reader].product);
    return products;
  }

  /// Chooses the ranges, and rounds the weights.
  void fit() {
    auto next = inputs_.begin();
    phase("rounding the weights", inputs_.size(), [&](size_t) {
      const Input& input = next++->second;
      const std::vector<const Product*> products = candidates_reading(input);
      if (products.empty()) return;
      const auto ranges =
          std::make_shared<const InputRanges>(choose_ranges(input.statistics, products));
      for (const size_t reader : input.readers) {
        Layer& layer = layers_[reader];
        if (!layer.is_candidate()) continue;
        const Product& product = layer.product;
        const WeightRounder rounder(product, *ranges, layer.moments);
        layer.quantized = {product.name(), product.weights, product.repetition, ranges,
                           rounder.round(layer.limits.front())};
        std::vector<double> errors(layer.limits.size());
        if (errors.size() > 1)
          parallel_for(errors.size(), [&](size_t form) {
            errors[form] = rounder.estimate_error(layer.limits[form]);
          });
        for (size_t form = 1; form < errors.size() && errors[0] > 0; ++form)
          layer.bargain.forms[form].error_factor = errors[form] / errors[0];
        layer.quantized->correct_bias(product, layer.mean, layer.mean);
      }
    });
    find_sharing();
  }

  /// The first of an input's readers rounds it for the others.
  void find_sharing() {
    const Uses uses(graph_);
    for (const auto& [key, input] : inputs_) {
      const std::vector<const Product*> products = candidates_reading(input);
      for (const size_t reader : input.readers)
        layers_[reader].shares_bytes = !products.empty() &&
                                       products.front() == &layers_[reader].product &&
                                       shares_bytes(graph_, uses, products);
    }
  }

  size_t count_probes() const {
    double work = 0;
    for (size_t number = 0; number < layers_.size(); ++number) {
      const Layer& layer = layers_[number];
      const Product& product = layer.product;
      const double bytes = sizeof(float) * (product.groups * product.channels + product.outputs);
      // A layer runs once for itself, and once for each layer before it.
      work += (number + 1.0) * layer.rows *
              (2.0 * product.outputs * product.k() + kWorkPerByte * bytes);
    }
    const auto affordable =
        static_cast<size_t>(std::min<double>(kWorkForCosts / work, kMostProbes));
    return std::min(std::max(affordable, kFewestProbes), fitted_.size());
  }

  /// Runs the model once for each layer, with only that one quantised.
  void measure_costs() {
    std::vector<Activations> before(count_probes());
    std::vector<Activations> expected(before.size());
    for (size_t probe = 0; probe < before.size(); ++probe) {
      before[probe] = start(probe);
      expected[probe] = run_in_float(probe);
    }
    phase("measuring each layer's cost", layers_.size(), [&](size_t number) {
      if (layers_[number].is_candidate()) measure_cost(number, before, expected);
      for (Activations& activations : before) run_in_float(number, activations);
    });
  }

  void measure_cost(size_t number, const std::vector<Activations>& before,
                    const std::vector<Activations>& expected) {
    Layer& layer = layers_[number];
    const Program program = build_quantized(number);
    TensorErrors errors;
    for (size_t probe = 0; probe < before.size(); ++probe) {
      Activations activations = before[probe];
      const auto is_at_hand = [&](ValueId value) { return activations.tensors.contains(value); };
      run_quantized(number, program, activations);
      for (size_t later = number + 1; !std::ranges::all_of(layer.judged, is_at_hand); ++later)
        run_in_float(later, activations);
      for (const ValueId value : layer.judged)
        errors.add(value, activations.tensors.at(value), expected[probe].tensors.at(value));
    }
    layer.bargain.squared_errors = errors.squared();
  }

  /// Chooses and corrects the layers. Their errors may add up to more than foreseen, so it measures
  /// the whole, and tries again with a lower aim if need be.
  std::vector<QuantizedLayer> settle() {
    double aim = kShareOfLimit * options_.max_error;
    for (int attempt = 1;; ++attempt) {
      choose_forms(aim);
      // Both corrections are tried, since a model can be unstable under the sequential one.
      std::vector<QuantizedLayer> corrected_alone = quantized_layers();
      correct_in_sequence();
      Version best = the_more_exact({quantized_layers(), std::move(corrected_alone)});
      if (best.error <= options_.max_error || attempt == kMostAttempts)
        return std::move(best.layers);
      double foreseen = 0;
      for (const Layer& layer : layers_)
        if (layer.is_candidate()) foreseen = std::hypot(foreseen, layer.cost.error);
      aim = kShareOfLimit * std::min(aim, foreseen) * options_.max_error / best.error;
    }
  }

  void choose_forms(double max_error) {
    std::vector<Bargain> bargains(layers_.size());
    std::ranges::transform(layers_, bargains.begin(), &Layer::bargain);
    const std::vector<std::optional<size_t>> forms = strike_bargains(bargains, max_error);
    phase("choosing each layer's form", layers_.size(), [&](size_t number) {
      Layer& layer = layers_[number];
      if (!layer.is_candidate()) return;
      const std::optional<size_t> form = forms[number];
      layer.cost.error = layer.bargain.error(form.value_or(0));
      if (!form) {
        layer.cost.kept_because = "too inexact in int8";
        layer.bargain.forms.clear();
        return;
      }
      if (*form == 0 && layer.is_as_fitted) return;
      QuantizedLayer& quantized = layer.quantized.value();
      quantized.weights =
          WeightRounder(layer.product, *quantized.ranges, layer.moments).round(layer.limits[*form]);
      quantized.correct_bias(layer.product, layer.mean, layer.mean);
    });
    find_sharing();
  }

  /// Corrects each layer on what the quantised and corrected layers before it give.
  void correct_in_sequence() {
    std::vector<Activations> all;
    for (size_t sample = 0; sample < correcting_samples_; ++sample) all.push_back(start(sample));
    phase("correcting the biases", layers_.size(), [&](size_t number) {
      Layer& layer = layers_[number];
      if (!layer.is_candidate()) {
        for (Activations& activations : all) run_in_float(number, activations);
        return;
      }
      QuantizedLayer& quantized = layer.quantized.value();
      MeanPatch mean;
      for (const Activations& activations : all) {
        const Tensor input =
            quantized.ranges->rounded(activations.tensors.at(layer.product.input()));
        mean.observe(layer.patches(graph_, input, activations.sizes));
      }
      layer.is_as_fitted = false;
      quantized.correct_gain(layer.product, layer.mean, mean);
      quantized.correct_bias(layer.product, layer.mean, mean);
      if (number + 1 == layers_.size()) return;
      const Program program = build_quantized(number);
      for (Activations& activations : all) run_quantized(number, program, activations);
    });
  }

  std::vector<QuantizedLayer> quantized_layers() const {
    std::vector<QuantizedLayer> all;
    for (const Layer& layer : layers_)
      if (layer.is_candidate()) all.push_back(layer.quantized.value());
    return all;
  }

  /// Compares two versions of the whole model on the last fitted samples, which have corrected no
  /// bias unless there are few.
  Version the_more_exact(std::array<std::vector<QuantizedLayer>, 2> versions) const {
    if (versions[0].empty()) return {};
    Graph watched = graph_;
    watched.outputs.clear();
    for (const ValueId value : watched_)
      watched.outputs.push_back({fmt::format("output_{}", watched.outputs.size()), value});
    std::vector<Program> programs;
    for (const std::vector<QuantizedLayer>& layers : versions) {
      Graph graph = watched;
      apply_layers(graph, layers, options_.target);
      programs.push_back(build(std::move(graph)));
    }
    std::array<TensorErrors, 2> errors;
    phase("comparing corrections", watched_.empty() ? 0 : std::min(fitted_.size(), kMostProbes),
          [&](size_t done) {
            const size_t sample = fitted_.size() - 1 - done;
            const Activations expected = run_in_float(sample);
            for (size_t version = 0; version < errors.size(); ++version) {
              const std::vector<Tensor> outputs = programs[version](samples_.read(fitted_[sample]));
              for (size_t i = 0; const ValueId value : watched_)
                errors[version].add(value, outputs[i++], expected.tensors.at(value));
            }
          });
    const size_t best = errors[1].largest() < errors[0].largest() ? 1 : 0;
    return {std::move(versions[best]), errors[best].largest()};
  }

  const Graph& graph_;
  const Samples& samples_;
  const std::vector<size_t>& fitted_;
  const CalibrationOptions& options_;
  std::vector<Layer> layers_;
  /// The key is the tensor, and the axis that its readers take for channels.
  std::map<std::pair<ValueId, int>, Input> inputs_;
  /// Some layer is judged by each of these.
  std::set<ValueId> watched_;
  std::vector<Segment> segments_;
  std::vector<Program> programs_;  ///< These run the segments in floating point.
  /// The first this many of the fitted samples correct the biases.
  size_t correcting_samples_ = 0;
};

}  // namespace

void prepare_for_int8(Graph& graph, const PrecisionOptions& precision) {
  remove_dead_code(graph);
  quantize_tables(graph, precision);
  for (const auto pass :
       {remove_dead_code, widen_halves, keep_weights_packed, fold_constants, fold_padding,
        widen_inputs_of_products, merge_common_subexpressions, fold_batch_norm}) {
    pass(graph);
    remove_dead_code(graph);
  }
}

Calibration calibrate(const Graph& graph, const Samples& samples, const std::vector<size_t>& fitted,
                      const CalibrationOptions& options) {
  return Calibrator(graph, samples, fitted, options).run();
}

}  // namespace onnxc
