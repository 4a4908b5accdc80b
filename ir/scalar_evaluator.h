#pragma once

#include <span>
#include <vector>

#include "ir/expr.h"
#include "ir/tensor.h"

namespace onnxc {

/// The value of a binary operation on two elements of `type`, before it is narrowed to that type.
Scalar evaluate_binary(Op op, ElementType type, Scalar a, Scalar b);

/// Evaluates a scalar expression again and again, for the reference evaluator.
class ScalarEvaluator {
 public:
  /// `inputs` are the tensors that the expression's Elements read; they must outlive this object.
  ScalarEvaluator(const Expr& root, std::span<const Tensor> inputs);

  /// The value when the symbol with id `i` is `symbols[i]`.
  Scalar operator()(std::span<const int64_t> symbols);

 private:
  struct Step {
    Expr::Kind kind;
    ElementType type;
    ElementType operand_type;   ///< Of the last operand.
    std::vector<int> operands;  ///< Earlier steps.
  };

  Scalar read(const Tensor& tensor, const Step& step) const;
  Scalar compute(Op op, const Step& step) const;

  std::span<const Tensor> inputs_;
  std::vector<Step> steps_;
  std::vector<Scalar> results_;
};

}  // namespace onnxc
