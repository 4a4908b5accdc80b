#pragma once

// These functions are the reference evaluator for the irregular primitives. `type` is the output's.

#include <vector>

#include "ir/graph.h"

namespace onnxc {

Tensor evaluate_scan(const Scan& scan, const Tensor& input);
std::vector<Tensor> evaluate_sort(const Sort& sort, const Tensor& input, const Shape& shape);
Tensor evaluate_scatter(const Scatter& scatter, const std::vector<Tensor>& inputs,
                        const TensorType& type);
Tensor evaluate_compact(const Tensor& mask, const TensorType& type);
Tensor evaluate_suppress(const std::vector<Tensor>& inputs, const TensorType& type);
Tensor evaluate_recurrence(const Recurrence& recurrence, const std::vector<Tensor>& inputs,
                           const TensorType& type);

}  // namespace onnxc
