#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "frontend/op_context.h"

namespace onnxc {

/// Results holds a node's outputs in order. Trailing outputs that nothing uses may be left out.
struct Results {
  Results(ValueId value) : values{value} {}
  Results(const std::vector<ValueId>& tensors) : values(tensors.begin(), tensors.end()) {}
  Results(OnnxValue value) : values{std::move(value)} {}
  Results(std::vector<OnnxValue> all) : values(std::move(all)) {}

  std::vector<OnnxValue> values;
};

struct Operator {
  std::string_view name;
  /// `lower` implements the operator from this opset on, with all changes up to `newest_opset`.
  int since;
  Results (*lower)(OpContext& op);
  /// The manual prints this text, which says what onnxc refuses although ONNX allows it.
  std::string_view limits;
};

/// ONNX Runtime's tools write operators of this domain.
constexpr std::string_view kMicrosoftDomain = "com.microsoft";

struct OperatorFamily {
  std::string_view title;
  std::vector<Operator> operators;

  std::string_view domain;  ///< The domain is empty for ONNX's own operators.
};

// Each of these functions returns the table at the end of its file in ops/.
OperatorFamily activation_operators();
OperatorFamily arithmetic_operators();
OperatorFamily attention_operators();
OperatorFamily control_flow_operators();
OperatorFamily conversion_operators();
OperatorFamily convolution_operators();
OperatorFamily filter_operators();
OperatorFamily gather_operators();
OperatorFamily loss_operators();
OperatorFamily matrix_operators();
OperatorFamily microsoft_attention_operators();
OperatorFamily microsoft_block_operators();
OperatorFamily microsoft_fused_operators();
OperatorFamily microsoft_norm_operators();
OperatorFamily microsoft_quantized_operators();
OperatorFamily movement_operators();
OperatorFamily ngram_operators();
OperatorFamily norm_operators();
OperatorFamily ordered_operators();
OperatorFamily packing_operators();
OperatorFamily pooling_operators();
OperatorFamily quantized_operators();
OperatorFamily random_operators();
OperatorFamily recurrent_operators();
OperatorFamily reduction_operators();
OperatorFamily region_operators();
OperatorFamily resize_operators();
OperatorFamily sampling_operators();
OperatorFamily scatter_operators();
OperatorFamily sequence_operators();
OperatorFamily shape_operators();
OperatorFamily signal_operators();
OperatorFamily trigonometric_operators();

const std::vector<OperatorFamily>& operator_families();

/// Returns the newest opset of a domain that the operators implement. Before raising it, compare
/// each operator's schema in the new opset with its previous one.
constexpr int64_t newest_opset(std::string_view domain) { return domain.empty() ? 29 : 1; }

/// Returns the supported operator with this domain and name, or null.
const Operator* find_operator(std::string_view domain, std::string_view name);

/// Returns the label that an operator's nodes get by default, such as "leaky_relu" for LeakyRelu.
std::string default_label(std::string_view op_type);

}  // namespace onnxc
