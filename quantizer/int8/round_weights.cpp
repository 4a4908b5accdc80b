#include "quantizer/int8/round_weights.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <ranges>

#include "support/parallel_for.h"

namespace onnxc {
namespace {

/// The errors of this many filters stay in the cache while a block is rounded.
constexpr int64_t kFiltersInBatch = 64;

/// Returns the step for a filter that balances rounding all its weights against clipping a few.
float choose_step(std::span<const float> filter, std::span<const float> variances,
                  const Bundles& bundles) {
  struct Load {
    std::array<float, 2> of_sign{};
    float step = 0;      // A smaller step clips this bundle.
    float variance = 0;  // The inputs of the bundle's weights have at most this variance.
  };
  const float capacity = bundles.capacity();
  const bool joins_signs = bundles.joins_signs();
  std::vector<Load> loads(bundles.count());
  double total_variance = 0;
  for (size_t k = 0; k < filter.size(); ++k) {
    Load& load = loads[bundles.of(k)];
    const float magnitude = std::abs(filter[k]);
    const float sum = load.of_sign[filter[k] < 0 && !joins_signs ? 1 : 0] += magnitude;
    load.step = std::max({load.step, sum / capacity, magnitude / INT8_MAX});
    load.variance = std::max(load.variance, variances[k]);
    total_variance += variances[k];
  }
  const float widest = std::ranges::max(loads, {}, &Load::step).step;
  if (!std::isnormal(widest)) return std::numeric_limits<float>::min();
  constexpr int kCandidates = 12;
  const auto candidate = [&](int number) { return widest * (1 - 0.025F * number); };
  std::erase_if(loads, [&](const Load& load) { return load.step <= candidate(kCandidates); });
  return candidate(std::ranges::min(std::views::iota(0, kCandidates), {}, [&](int number) {
    const double step = candidate(number);
    double error = kRoundingVariance * total_variance * step * step;
    for (const Load& load : loads) {
      const double excess = std::max(load.step - step, 0.0) * capacity;
      error += load.variance * excess * excess;
    }
    return error;
  }));
}

}  // namespace

/// A Batch rounds some filters of one group side by side.
class WeightRounder::Batch {
 public:
  Batch(const WeightRounder& rounder, const Bundles& bundles, int64_t first, int64_t count,
        int64_t stride)
      : rounder_(rounder),
        bundles_(bundles),
        group_(first / rounder.product_.outputs_in_group()),
        weights_(count, rounder.product_.k()),
        steps_(count),
        errors_(Eigen::ArrayXf::Zero(count)) {
    const int64_t length = weights_.cols();
    for (int64_t n = 0; n < count; ++n) {
      std::vector<float> filter = rounder.product_.filter(first + n * stride);
      for (int64_t k = 0; k < length; ++k) filter[k] *= rounder.input_scale(group_, k);
      steps_[n] = choose_step(
          filter, std::span(rounder.variances_).subspan(group_ * length, length), bundles);
      weights_.row(n) = Eigen::Map<Eigen::RowVectorXf>(filter.data(), length) / steps_[n];
    }
    rooms_.fill(Eigen::ArrayXXf::Constant(count, bundles.count(), bundles.capacity()));
    const size_t blocks = rounder.factors_.size() / rounder.product_.groups;
    for (size_t number = group_ * blocks; number < (group_ + 1) * blocks; ++number)
      round_block(rounder.moments_.blocks()[number].first, rounder.factors_[number]);
  }

  int8_t code(int64_t n, int64_t k) const { return static_cast<int8_t>(weights_(n, k)); }
  float step(int64_t n) const { return steps_[n]; }
  /// Returns the squared error of all the filters' results.
  double error() const {
    const Eigen::ArrayXf of_input =
        static_cast<float>(kRoundingVariance) * weights_.rowwise().squaredNorm();
    return ((errors_ + of_input).cast<double>() * steps_.cast<double>().square()).sum();
  }

 private:
  void round_block(int64_t first, const Factors& factors) {
    const int64_t size = std::ssize(factors.diagonal);
    const Eigen::Map<const Eigen::MatrixXf> lower(factors.lower.data(), size, size);
    Eigen::MatrixXf residuals(weights_.rows(), size);
    Eigen::VectorXf wanted(weights_.rows());
    Eigen::ArrayXXf& above = rooms_[0];
    Eigen::ArrayXXf& below = rooms_[bundles_.joins_signs() ? 0 : 1];
    for (int64_t at = size - 1; at >= 0; --at) {
      const int64_t k = first + at;
      const int64_t bundle = bundles_.of(k);
      const int64_t done = size - 1 - at;
      std::copy_n(weights_.col(k).data(), wanted.size(), wanted.data());
      wanted.noalias() += residuals.rightCols(done) * lower.col(at).tail(done);
      for (int64_t n = 0; n < weights_.rows(); ++n) {
        const float code =
            std::clamp(std::rint(wanted[n]), -std::min<float>(below(n, bundle), INT8_MAX),
                       std::min<float>(above(n, bundle), INT8_MAX));
        (code < 0 ? below : above)(n, bundle) -= std::abs(code);
        residuals(n, at) = weights_(n, k) - code;
        weights_(n, k) = code;
      }
      errors_ += factors.diagonal[at] * (wanted - weights_.col(k)).array().square();
    }
  }

  const WeightRounder& rounder_;
  const Bundles& bundles_;
  int64_t group_;
  Eigen::MatrixXf weights_;  ///< These are in steps, and become the codes.
  Eigen::ArrayXf steps_;
  Eigen::ArrayXf errors_;
  /// These tell how much each bundle of each filter may still take of either sign.
  std::array<Eigen::ArrayXXf, 2> rooms_;
};

WeightRounder::WeightRounder(const Product& product, const InputRanges& ranges,
                             const PatchMoments& moments)
    : product_(product),
      ranges_(ranges),
      moments_(moments),
      factors_(moments.blocks().size()),
      variances_(product.groups * product.k()) {
  parallel_for(factors_.size(),
               [&](size_t number) { factors_[number] = factorise(moments.blocks()[number]); });
}

WeightRounder::Factors WeightRounder::factorise(const PatchMoments::Block& block) {
  const int64_t size = block.size;
  const auto rows = static_cast<float>(moments_.count());
  Eigen::ArrayXf scales(size);
  for (int64_t at = 0; at < size; ++at) scales[at] = input_scale(block.group, block.first + at);
  Eigen::MatrixXf moments =
      Eigen::Map<const Eigen::MatrixXf>(block.products.data(), size, size) / rows;
  moments.array().colwise() /= scales;
  moments.array().rowwise() /= scales.transpose();
  const Eigen::ArrayXf means =
      Eigen::Map<const Eigen::ArrayXf>(block.sums.data(), size) / rows / scales;
  const Eigen::ArrayXf variances = (moments.diagonal().array() - means.square()).max(0.0F) +
                                   static_cast<float>(kRoundingVariance);
  std::ranges::copy(variances, variances_.begin() + block.group * product_.k() + block.first);

  // Few patches show correlations that other data will not have, so the diagonal is raised the more
  // the fewer they are. A little of the means keeps the matrix well conditioned.
  constexpr float kDoubt = 0.3;
  constexpr float kDamping = 0.01;
  constexpr float kConditioning = 1e-3;
  const float doubt = kDoubt * size / rows;
  moments.diagonal().array() += (doubt + kConditioning) * variances +
                                (doubt + 1) * kDamping * variances.mean() +
                                kConditioning * means.square();
  Eigen::MatrixXf lower = moments.llt().matrixL();
  const Eigen::ArrayXf roots = lower.diagonal();
  lower.array().rowwise() /= roots.transpose();
  const Eigen::ArrayXf diagonal = roots.square();
  return {{lower.data(), lower.data() + lower.size()}, {diagonal.begin(), diagonal.end()}};
}

RoundedWeights WeightRounder::round(const Limits& limits) const {
  const Bundles bundles(product_, limits);
  std::vector<int8_t> codes(product_.weights.size());
  std::vector<float> scales(product_.outputs);
  const int64_t in_group = product_.outputs_in_group();
  const int64_t batches = ceil_div(in_group, kFiltersInBatch);
  parallel_for(product_.groups * batches, [&](int64_t number) {
    const int64_t done = number % batches * kFiltersInBatch;
    const int64_t first = number / batches * in_group + done;
    const int64_t count = std::min(kFiltersInBatch, in_group - done);
    const Batch batch(*this, bundles, first, count, 1);
    for (int64_t n = 0; n < count; ++n) scales[first + n] = batch.step(n);
    for (int64_t k = 0; k < product_.k(); ++k)
      for (int64_t n = 0; n < count; ++n) codes[product_.offset(first + n, k)] = batch.code(n, k);
  });
  return {Tensor::from({ElementType::Int8, product_.weights.type().shape}, codes), scales};
}

double WeightRounder::estimate_error(const Limits& limits) const {
  constexpr int64_t kMostFilters = 32;
  const Bundles bundles(product_, limits);
  const int64_t in_group = product_.outputs_in_group();
  const int64_t count = std::min(in_group, kMostFilters);
  double error = 0;
  for (int64_t group = 0; group < product_.groups; ++group)
    error += Batch(*this, bundles, group * in_group, count, in_group / count).error();
  return error * in_group / count;
}

}  // namespace onnxc
