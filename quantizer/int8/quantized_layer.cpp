#include "quantizer/int8/quantized_layer.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "ir/coordinates.h"
#include "passes/quantized/rewriter.h"
#include "passes/remove_dead_code.h"

namespace onnxc {
namespace {

/// Returns what the output channel `n` makes of a patch of codes.
double weighted_sum(const Product& product, const RoundedWeights& weights, int64_t n,
                    const std::vector<double>& patch) {
  const std::span<const int8_t> codes = weights.codes.elements<int8_t>();
  const int64_t first = product.offset(n, 0);
  const int64_t stride = product.offset(n, 1) - first;
  const int64_t first_k = product.first_channel(n) * product.taps;
  double sum = 0;
  for (int64_t k = 0, end = product.k(); k < end; ++k)
    sum += codes[first + k * stride] * patch[first_k + k];
  return sum * weights.scales[n];
}

class LayerWriter {
 public:
  LayerWriter(Graph& graph, const Target& target)
      : graph_(graph),
        r_(graph),
        byte_(target.isa() == Isa::X86 ? ElementType::UInt8 : ElementType::Int8),
        lowest_code_(byte_ == ElementType::UInt8 ? 0 : INT8_MIN) {}

  void run(std::span<const QuantizedLayer> layers, bool may_share) {
    const std::vector<Product> products = find_products(graph_);
    plan(products, layers, may_share);
    r_.run([&](const Node& node) -> std::optional<ValueId> {
      const auto job = jobs_.find(node.outputs.front());
      if (job != jobs_.end()) return multiply(node, job->second);
      if (!node.is<Map>()) return std::nullopt;
      const std::optional<ValueId> biased = merge_bias(node);
      return biased ? biased : read_shared_bytes(node);
    });
  }

 private:
  struct Job {
    const Product* product = nullptr;
    const QuantizedLayer* layer = nullptr;
    bool shares_bytes = false;
    /// Nothing but quantised products reads the input.
    bool owns_input = false;
  };
  struct Biased {
    ValueId product;
    Expr bias;
  };

  void plan(const std::vector<Product>& products, std::span<const QuantizedLayer> layers,
            bool may_share) {
    std::multimap<std::string, const QuantizedLayer*> by_name;
    for (const QuantizedLayer& layer : layers) by_name.emplace(layer.name, &layer);
    std::map<std::pair<ValueId, const InputRanges*>, std::vector<const Product*>> readers;
    for (const Product& product : products) {
      const auto [begin, end] = by_name.equal_range(product.name());
      const auto found = std::find_if(begin, end, [&](const auto& entry) {
        const QuantizedLayer& layer = *entry.second;
        return layer.repetition == product.repetition &&
               layer.original_weights == product.weights &&
               (!product.has_padding || has_one_zero(*layer.ranges));
      });
      if (found == end) continue;
      jobs_[product.node.output()] = {&product, found->second};
      readers[{product.input(), found->second->ranges.get()}].push_back(&product);
    }
    const Uses uses(graph_);
    for (const auto& [key, all] : readers) {
      for (const Product* product : all) {
        Job& job = jobs_.at(product->node.output());
        job.shares_bytes = may_share && shares_bytes(graph_, uses, all);
        job.owns_input = !uses.is_output(key.first) && uses.readers(key.first).size() == all.size();
      }
    }
  }

  static bool has_one_zero(const InputRanges& ranges) {
    return std::ranges::count(ranges.zeros, ranges.zeros.front()) == std::ssize(ranges.zeros);
  }

  /// Returns a constant that broadcasts along `axis` of a tensor of that rank.
  template <typename Entry>
  ValueId per_channel(ElementType type, size_t rank, int axis, int64_t count, const Entry& entry) {
    Shape shape(rank, 1);
    shape[axis] = count;
    return r_.b.constant(Tensor::generate({type, shape}, entry));
  }

  Expr read_broadcast(ValueId parameter, ValueId like) const {
    return r_.b.read(parameter, broadcast_coordinates(axis_symbols(graph_.shape(like)),
                                                      graph_.shape(parameter)));
  }

  ValueId scalar_code(int code) {
    return r_.b.constant(Tensor::generate(
        {byte_, {}}, [&](int64_t) { return Scalar::from_integer(code + lowest_code_); }));
  }

  /// Quantises `value`, which holds the channels from `first` on. If nothing else needs it, that is
  /// done before a Concat or max pool, where it joins the epilogue of a layer.
  ValueId quantize(ValueId value, const InputRanges& ranges, int64_t first, bool is_owned) {
    const Shape shape = graph_.shape(value);
    const int axis = ranges.channel_axis;
    std::optional<Node> node = is_owned ? r_.producer(value) : std::nullopt;
    const bool takes_maxima = node && node->is<Pool>() &&
                              node->as<Pool>()->combiner == Combiner::Max && axis == kChannelAxis;
    const auto can_be_quantized = [&](ValueId part) {
      return graph_.type(part).element == ElementType::Float32 &&
             graph_.shape(part)[axis].is_fixed();
    };
    if (node && (takes_maxima || node->is<Concat>()) &&
        std::ranges::all_of(node->inputs, can_be_quantized)) {
      for (ValueId& input : node->inputs) {
        const int64_t channels = graph_.shape(input)[axis].fixed();
        input = quantize(input, ranges, first, !r_.is_shared(input));
        if (!takes_maxima && node->as<Concat>()->axis == axis) first += channels;
      }
      r_.b.set_origin(node->origin);
      return r_.b.add(node->primitive, node->inputs, {byte_, shape});
    }

    r_.b.set_origin({});
    const int64_t count = shape[axis].fixed();
    const auto parameter = [&](const auto& entry) {
      return read_broadcast(
          per_channel(ElementType::Float32, shape.size(), axis, count,
                      [&](int64_t c) { return Scalar::from_float(entry(first + c)); }),
          value);
    };
    // A Quantize with parameters would divide, and add after rounding, which both take longer.
    Expr codes = r_.read(value) * parameter([&](int64_t c) { return 1 / ranges.scales[c]; });
    if (!has_one_zero(ranges) || ranges.zeros.front() != -lowest_code_)
      codes = codes + parameter([&](int64_t c) { return ranges.zeros[c] + lowest_code_; });
    const ValueId scaled = r_.materialize(shape, codes);
    r_.b.set_label("quantize");
    return r_.b.quantize(scaled, {.zero_point = scalar_code(-lowest_code_)});
  }

  /// Returns the code that a product takes for zero. Where there is no padding, that is the one
  /// which needs no correction in integers.
  int zero_of_product(const Job& job) const {
    return job.product->has_padding ? job.layer->ranges->zeros.front() : -lowest_code_;
  }

  ValueId multiply(const Node& node, const Job& job) {
    const Product& product = *job.product;
    const QuantizedLayer& layer = *job.layer;
    const InputRanges& ranges = *layer.ranges;
    const auto [entry, is_new] = bytes_.try_emplace({node.inputs[0], &ranges});
    if (is_new) entry->second = quantize(node.inputs[0], ranges, 0, job.owns_input);
    if (job.shares_bytes) shared_.try_emplace(node.inputs[0], job);

    r_.b.set_origin({});
    const int zero = zero_of_product(job);
    const ValueId one = r_.b.constant(Tensor::from<float>({ElementType::Float32, {}}, {1}));
    const ValueId input =
        r_.b.dequantize(entry->second, {.scale = one, .zero_point = scalar_code(zero)});
    const size_t weights_rank = layer.weights.codes.shape().size();
    const ValueId scales =
        per_channel(ElementType::Float32, weights_rank,
                    node.is<Conv>() ? 0 : static_cast<int>(weights_rank) - 1, product.outputs,
                    [&](int64_t n) { return Scalar::from_float(layer.weights.scales[n]); });
    const ValueId weights = r_.b.dequantize(r_.b.constant(layer.weights.codes), {.scale = scales});
    r_.b.set_origin(node.origin);
    const TensorType type = graph_.type(node.output());
    const ValueId sums = r_.b.add(node.primitive, {input, weights}, type);

    std::vector<double> offsets;
    for (const int own : ranges.zeros) offsets.insert(offsets.end(), product.taps, zero - own);
    const ValueId biases = per_channel(
        ElementType::Float32, type.rank(), node.is<Conv>() ? kChannelAxis : type.rank() - 1,
        product.outputs, [&](int64_t n) {
          return Scalar::from_float(layer.correction[n] +
                                    weighted_sum(product, layer.weights, n, offsets));
        });
    r_.b.set_label("");
    const Biased biased{sums, read_broadcast(biases, sums)};
    const ValueId result = r_.materialize(type.shape, r_.read(sums) + biased.bias);
    biased_.emplace(result, biased);
    return result;
  }

  /// Adds the model's own bias and the layer's in one step.
  std::optional<ValueId> merge_bias(const Node& node) {
    const Expr sum = r_.formula(node);
    for (int side = 0; side < 2 && sum.is(Op::Add); ++side) {
      const Expr& term = sum.operand(side);
      const Expr& other = sum.operand(1 - side);
      const auto found =
          term.as<Element>() != nullptr ? biased_.find(source_of(term)) : biased_.end();
      if (found == biased_.end() || r_.is_shared(found->first) || !r_.is_known(other) ||
          !reads_pointwise(graph_, node, found->first))
        continue;
      const auto& [product, bias] = found->second;
      return r_.materialize(graph_.shape(node.output()),
                            r_.read(product) + r_.precomputed(bias + other));
    }
    return std::nullopt;
  }

  std::optional<ValueId> read_shared_bytes(Node node) {
    if (std::ranges::none_of(node.inputs, [&](ValueId input) { return shared_.contains(input); }))
      return std::nullopt;
    for (ValueId& input : node.inputs)
      if (const auto found = shared_.find(input); found != shared_.end())
        input = restored(input, found->second);
    r_.b.set_origin(node.origin);
    return r_.b.add(node.primitive, node.inputs, graph_.type(node.output()));
  }

  /// Returns the floats that the bytes of `value` stand for. It takes the zero that the job's
  /// product takes, so that the bytes are stored in only one form.
  ValueId restored(ValueId value, const Job& job) {
    const InputRanges& ranges = *job.layer->ranges;
    const Shape shape = graph_.shape(value);
    const auto floats = [&](const auto& entry) {
      return per_channel(ElementType::Float32, shape.size(), ranges.channel_axis,
                         std::ssize(ranges.scales),
                         [&](int64_t c) { return Scalar::from_float(entry(c)); });
    };
    r_.b.set_origin({});
    const int zero = zero_of_product(job);
    const ValueId scales = floats([&](int64_t c) { return ranges.scales[c]; });
    const ValueId scaled = r_.b.dequantize(bytes_.at({value, &ranges}),
                                           {.scale = scales, .zero_point = scalar_code(zero)});
    if (has_one_zero(ranges) && ranges.zeros.front() == zero) return scaled;
    const ValueId offsets =
        floats([&](int64_t c) { return (zero - ranges.zeros[c]) * ranges.scales[c]; });
    return r_.materialize(shape, r_.read(scaled) + read_broadcast(offsets, scaled));
  }

  Graph& graph_;
  Rewriter r_;
  /// The target's products take bytes of this type, in which the code 0 is `lowest_code_`.
  ElementType byte_;
  int lowest_code_;
  /// The key is the product's output.
  std::map<ValueId, Job> jobs_;
  std::map<std::pair<ValueId, const InputRanges*>, ValueId> bytes_;
  /// The later readers of these values take the bytes that the job has made.
  std::map<ValueId, Job> shared_;
  std::map<ValueId, Biased> biased_;
};

}  // namespace

QuantizedLayer QuantizedLayer::blank(const Product& product, const Limits& limits) {
  const int largest = limits ? -limits->overshoot(0, 0) / limits->products : INT8_MAX;
  const size_t channels = product.groups * product.channels;
  const Tensor codes =
      Tensor::from({ElementType::Int8, product.weights.type().shape},
                   std::vector<int8_t>(product.weights.size(), static_cast<int8_t>(largest)));
  return {product.name(),
          product.weights,
          /*repetition=*/0,
          std::make_shared<const InputRanges>(InputRanges{
              product.channel_axis, std::vector<float>(channels, 1), std::vector<int>(channels)}),
          {codes, std::vector<float>(product.outputs, 1)},
          std::vector<double>(product.outputs)};
}

void QuantizedLayer::correct_gain(const Product& product, const MeanPatch& exact,
                                  const MeanPatch& rounded) {
  if (exact.is_empty() || rounded.is_empty()) return;
  std::vector<double> exact_variances(product.groups * product.k());
  std::vector<double> rounded_variances(exact_variances.size());
  for (int64_t k = 0; k < std::ssize(exact_variances); ++k) {
    exact_variances[k] = exact.variance(k);
    rounded_variances[k] = rounded.variance(k);
  }
  for (int64_t n = 0; n < product.outputs; ++n) {
    double wanted = 0;
    double actual = 0;
    for (int64_t k = product.first_channel(n) * product.taps;
         const double weight : product.filter(n)) {
      wanted += weight * weight * exact_variances[k];
      actual += weight * weight * rounded_variances[k++];
    }
    // A larger ratio is no loss of signal, but a sign of too few samples.
    constexpr double kMostChange = 0.05;
    if (wanted > 0 && actual > 0)
      weights.scales[n] *= static_cast<float>(
          std::clamp(std::sqrt(wanted / actual), 1 - kMostChange, 1 + kMostChange));
  }
}

void QuantizedLayer::correct_bias(const Product& product, const MeanPatch& exact,
                                  const MeanPatch& rounded) {
  correction.assign(product.outputs, 0);
  if (exact.is_empty() || rounded.is_empty()) return;
  std::vector<double> means(product.groups * product.k());
  std::vector<double> mean_codes(means.size());
  for (int64_t k = 0; k < std::ssize(means); ++k) {
    means[k] = exact[k];
    mean_codes[k] = rounded[k] / ranges->scales[k / product.taps];
  }
  for (int64_t n = 0; n < product.outputs; ++n) {
    const std::vector<float> filter = product.filter(n);
    const auto own_means = means.begin() + product.first_channel(n) * product.taps;
    correction[n] = std::inner_product(filter.begin(), filter.end(), own_means, 0.0) -
                    weighted_sum(product, weights, n, mean_codes);
  }
}

bool shares_bytes(const Graph& graph, const Uses& uses,
                  const std::vector<const Product*>& products) {
  // The residual stream of a transformer has outliers, and costs little beside its products.
  const Product& first = *products.front();
  if (!first.node.is<Conv>() || uses.is_output(first.input())) return false;
  return std::ranges::all_of(uses.readers(first.input()), [&](const Node* reader) {
    const size_t position = reader - graph.nodes.data();
    return std::ranges::count(products, position, &Product::position) > 0 ||
           (position > first.position && reader->is<Map>() &&
            reads_pointwise(graph, *reader, first.input()));
  });
}

void apply_layers(Graph& graph, std::span<const QuantizedLayer> layers, const Target& target,
                  bool may_share) {
  LayerWriter(graph, target).run(layers, may_share);
  remove_dead_code(graph);
}

}  // namespace onnxc
