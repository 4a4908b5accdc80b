#include "frontend/operators.h"

#include <cctype>
#include <map>

namespace onnxc {

const std::vector<OperatorFamily>& operator_families() {
  static const std::vector<OperatorFamily> families = {convolution_operators(),
                                                       matrix_operators(),
                                                       attention_operators(),
                                                       pooling_operators(),
                                                       norm_operators(),
                                                       activation_operators(),
                                                       arithmetic_operators(),
                                                       trigonometric_operators(),
                                                       conversion_operators(),
                                                       reduction_operators(),
                                                       loss_operators(),
                                                       shape_operators(),
                                                       movement_operators(),
                                                       gather_operators(),
                                                       resize_operators(),
                                                       sampling_operators(),
                                                       region_operators(),
                                                       signal_operators(),
                                                       scatter_operators(),
                                                       ordered_operators(),
                                                       filter_operators(),
                                                       recurrent_operators(),
                                                       control_flow_operators(),
                                                       sequence_operators(),
                                                       ngram_operators(),
                                                       packing_operators(),
                                                       quantized_operators(),
                                                       random_operators(),
                                                       microsoft_fused_operators(),
                                                       microsoft_norm_operators(),
                                                       microsoft_attention_operators(),
                                                       microsoft_quantized_operators(),
                                                       microsoft_block_operators()};
  return families;
}

const Operator* find_operator(std::string_view domain, std::string_view name) {
  static const auto by_name = [] {
    std::map<std::pair<std::string_view, std::string_view>, const Operator*> operators;
    for (const OperatorFamily& family : operator_families())
      for (const Operator& op : family.operators)
        check(operators.emplace(std::pair(family.domain, op.name), &op).second,
              "an operator is listed once");
    return operators;
  }();
  const auto entry = by_name.find({domain, name});
  return entry == by_name.end() ? nullptr : entry->second;
}

std::string default_label(std::string_view op_type) {
  std::string label;
  for (char previous = 'A'; const char letter : op_type) {
    if (std::islower(previous) != 0 && std::isupper(letter) != 0) label += '_';
    label += static_cast<char>(std::tolower(letter));
    previous = letter;
  }
  return label;
}

}  // namespace onnxc
