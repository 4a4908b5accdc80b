#include "frontend/operators.h"

#include <cctype>
#include <unordered_map>

namespace onnxc {

const std::vector<OperatorFamily>& operator_families() {
  static const std::vector<OperatorFamily> families = {
      convolution_operators(), matrix_operators(),     pooling_operators(),   norm_operators(),
      activation_operators(),  arithmetic_operators(), reduction_operators(), shape_operators(),
      movement_operators(),    gather_operators(),     resize_operators(),    scatter_operators(),
      sorting_operators(),     recurrent_operators()};
  return families;
}

const Operator* find_operator(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Operator*> operators;
    for (const OperatorFamily& family : operator_families())
      for (const Operator& op : family.operators)
        check(operators.emplace(op.name, &op).second, "an operator is listed once");
    return operators;
  }();
  const auto entry = by_name.find(name);
  return entry == by_name.end() ? nullptr : entry->second;
}

std::string default_label(const Operator& op) {
  std::string label;
  for (char previous = 'A'; const char letter : op.name) {
    if (std::islower(previous) != 0 && std::isupper(letter) != 0) label += '_';
    label += static_cast<char>(std::tolower(letter));
    previous = letter;
  }
  return label;
}

}  // namespace onnxc
