#pragma once

#include <map>
#include <set>

#include "ir/graph.h"

namespace onnxc {

/// TensorErrors sum up, over samples, how far some tensors are from those of the float model.
class TensorErrors {
 public:
  /// The tensors are Float32, or they are masks, whose error is the share of wrong elements. A
  /// result that cannot be compared counts as wholly wrong.
  void add(ValueId value, const Tensor& actual, const Tensor& expected);

  /// Returns each tensor's squared relative error, which is at most 1.
  std::map<ValueId, double> squared() const;
  /// Returns the relative error of the tensor that suffers most.
  double largest() const;

 private:
  std::map<ValueId, double> distances_;
  std::map<ValueId, double> lengths_;
  std::set<ValueId> masks_;
};

}  // namespace onnxc
