#pragma once

#include <span>
#include <vector>

#include "ir/expr.h"
#include "ir/tensor.h"

namespace onnxc {

/// Evaluates a binary operation on two elements of `type`, without narrowing the result to `type`.
Scalar evaluate_binary(Op op, ElementType type, Scalar a, Scalar b);

/// The reference evaluator uses a ScalarEvaluator to evaluate one scalar expression many times.
class ScalarEvaluator {
 public:
  /// `inputs` are the tensors that the expression's Elements read; they must outlive this object.
  ScalarEvaluator(const Expr& root, std::span<const Tensor> inputs);

  /// Evaluates the expression with `symbols[i]` for the symbol whose id is `i`.
  Scalar operator()(std::span<const int64_t> symbols);

 private:
  struct Step {
    Expr::Kind kind;
    ElementType type;
    ElementType operand_type;   ///< The step's last operand has this type.
    std::vector<int> operands;  ///< The operands are indices of earlier steps.
  };

  Scalar read(const Tensor& tensor, const Step& step) const;
  Scalar compute(Op op, const Step& step) const;

  std::span<const Tensor> inputs_;
  std::vector<Step> steps_;
  std::vector<Scalar> results_;
};

}  // namespace onnxc
