#include "frontend/ops/einsum.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "frontend/ops/elementwise.h"
#include "frontend/ops/products.h"
#include "frontend/ops/reducing.h"

namespace onnxc {
namespace {

/// A Subscript is a letter. An axis under the ellipsis gets a negative number instead, which counts
/// from the ellipsis's end.
using Subscript = int;
using Subscripts = std::vector<Subscript>;

constexpr std::string_view kEllipsis = "...";

struct Factor {
  ValueId value;
  Subscripts subscripts;
};

Subscripts chained(Subscripts first, const Subscripts& second, const Subscripts& third) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

/// Parses the subscripts of one operand. `rank_of_ellipsis` is called with the number of letters.
Subscripts parse_term(std::string_view term, const std::function<int(int)>& rank_of_ellipsis) {
  const size_t dots = term.find(kEllipsis);
  std::string letters(term);
  if (dots != std::string_view::npos) letters.erase(dots, kEllipsis.size());
  require(std::ranges::all_of(letters, [](unsigned char c) { return std::isalpha(c) != 0; }),
          "the equation's term {} must be letters, with at most one ellipsis", quote(term));
  Subscripts subscripts(letters.begin(), letters.end());
  if (dots == std::string_view::npos) return subscripts;
  const Subscripts unnamed = axes_between(-rank_of_ellipsis(std::ssize(letters)), 0);
  subscripts.insert(subscripts.begin() + static_cast<int>(dots), unnamed.begin(), unnamed.end());
  return subscripts;
}

class Contraction {
 public:
  Contraction(OpBuilder& builder, std::string equation, const std::vector<ValueId>& operands)
      : b_(builder) {
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    read_factors(std::string_view(equation).substr(0, arrow), operands);
    if (arrow == std::string::npos) {
      infer_output();
    } else {
      read_output(std::string_view(equation).substr(arrow + 2));
    }
  }

  ValueId run() {
    while (factors_.size() > 1) {
      bring_cheapest_partner_forward();
      const Factor left = factors_[0];
      const Factor right = factors_[1];
      factors_.erase(factors_.begin(), factors_.begin() + 2);
      factors_.insert(factors_.begin(), multiplied(left, right));
    }
    return arranged(factors_[0], output_);
  }

 private:
  void read_factors(std::string_view terms, const std::vector<ValueId>& operands) {
    require(std::ranges::count(terms, ',') + 1 == std::ssize(operands),
            "the equation must have one term for each of {} inputs", operands.size());
    for (ValueId operand : operands) {
      const std::string_view term = terms.substr(0, terms.find(','));
      terms.remove_prefix(std::min(term.size() + 1, terms.size()));
      const Shape shape = b_.shape(operand);
      const Subscripts subscripts =
          parse_term(term, [&](int letters) { return std::ssize(shape) - letters; });
      require(subscripts.size() == shape.size(), "the equation's term {} does not fit the shape {}",
              quote(term), to_string(shape));
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        Extent& extent = extents_.emplace(subscripts[axis], 1).first->second;
        extent = b_.broadcast({extent}, {shape[axis]})[0];
        ++mentions_[subscripts[axis]];
      }
      factors_.push_back({operand, subscripts});
    }
    for (Factor& factor : factors_)
      factor.value = b_.aligned(factor.value, shape_of(factor.subscripts));
  }

  /// The implicit output is the ellipsis, then the letters that appear once, in alphabetical order.
  void infer_output() {
    for (const auto& [subscript, count] : mentions_)
      if (subscript < 0 || count == 1) output_.push_back(subscript);
  }

  void read_output(std::string_view term) {
    output_ =
        parse_term(term, [&](int) { return extents_.empty() ? 0 : -extents_.begin()->first; });
    for (Subscript subscript : output_)
      require(extents_.contains(subscript) && std::ranges::count(output_, subscript) == 1,
              "the equation's output {} must name axes of the inputs, each once", quote(term));
  }

  Shape shape_of(const Subscripts& subscripts) const {
    Shape shape;
    for (Subscript subscript : subscripts) shape.push_back(extents_.at(subscript));
    return shape;
  }

  /// Returns the subscripts along which the factor varies, each once.
  Subscripts varying(const Factor& factor) const {
    Subscripts subscripts;
    const Shape shape = b_.shape(factor.value);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (shape[axis] != 1 && !contains(subscripts, factor.subscripts[axis]))
        subscripts.push_back(factor.subscripts[axis]);
    return subscripts;
  }

  /// Moves to second position the factor whose product with the first takes the fewest operations.
  void bring_cheapest_partner_forward() {
    const Subscripts first = varying(factors_[0]);
    const auto added_work = [&](const Factor& factor) {
      double work = 1;
      for (Subscript subscript : varying(factor))
        if (!contains(first, subscript))
          work *= static_cast<double>(extents_.at(subscript).typical());
      return work;
    };
    std::swap(factors_[1],
              *std::ranges::min_element(factors_.begin() + 1, factors_.end(), {}, added_work));
  }

  /// Arranges the factor with the axes `wanted`, and sums over its other axes.
  ValueId arranged(const Factor& factor, const Subscripts& wanted) {
    Subscripts all = wanted;
    for (Subscript subscript : varying(factor))
      if (!contains(all, subscript)) all.push_back(subscript);
    const Shape source = b_.shape(factor.value);
    const Shape shape = shape_of(all);
    const bool keeps_order =
        varying(factor) == varying_among(all) && element_count(shape) == element_count(source);
    if (keeps_order && all == wanted) return b_.reshape(factor.value, shape);

    const Reduction over{axes_between(std::ssize(wanted), std::ssize(all)), false};
    return reduce_formula(b_, Combiner::Sum, shape, over, [&](const Coordinates& at) {
      Coordinates from;
      for (size_t axis = 0; axis < source.size(); ++axis)
        from.push_back(source[axis] == 1
                           ? 0
                           : at[std::ranges::find(all, factor.subscripts[axis]) - all.begin()]);
      return b_.read(factor.value, from);
    });
  }

  Subscripts varying_among(Subscripts subscripts) const {
    std::erase_if(subscripts, [&](Subscript subscript) { return extents_.at(subscript) == 1; });
    return subscripts;
  }

  bool is_still_needed(Subscript subscript) const {
    return contains(output_, subscript) || std::ranges::any_of(factors_, [&](const Factor& factor) {
             return contains(varying(factor), subscript);
           });
  }

  /// Multiplies two factors as [batch, M, K] times [batch, K, N].
  Factor multiplied(const Factor& left, const Factor& right) {
    Subscripts batch;
    Subscripts rows;
    Subscripts depth;
    Subscripts columns;
    for (Subscript subscript : varying(left)) {
      if (contains(varying(right), subscript)) {
        (is_still_needed(subscript) ? batch : depth).push_back(subscript);
      } else if (is_still_needed(subscript)) {
        rows.push_back(subscript);
      }
    }
    for (Subscript subscript : varying(right))
      if (!contains(varying(left), subscript) && is_still_needed(subscript))
        columns.push_back(subscript);

    const auto matrices = [&](const Factor& factor, const Subscripts& outer,
                              const Subscripts& inner) {
      return b_.reshape(arranged(factor, chained(batch, outer, inner)),
                        {element_count(shape_of(batch)), element_count(shape_of(outer)),
                         element_count(shape_of(inner))});
    };
    const ValueId lhs = matrices(left, rows, depth);
    const ValueId rhs = matrices(right, depth, columns);
    const ValueId product =
        depth.empty() ? binary(b_, lhs, rhs, Op::Mul) : matrix_product(b_, lhs, rhs);
    const Subscripts subscripts = chained(batch, rows, columns);
    return {b_.reshape(product, shape_of(subscripts)), subscripts};
  }

  OpBuilder& b_;
  std::vector<Factor> factors_;
  Subscripts output_;
  std::map<Subscript, Extent> extents_;
  std::map<Subscript, int> mentions_;
};

}  // namespace

ValueId einstein_sum(OpBuilder& b, std::string_view equation,
                     const std::vector<ValueId>& operands) {
  constexpr size_t kMostOperands = 64;  // Ordering the operands takes cubic time.
  if (operands.size() > kMostOperands)
    throw Unsupported("at most {} operands are supported", kMostOperands);
  return Contraction(b, std::string(equation), operands).run();
}

}  // namespace onnxc
