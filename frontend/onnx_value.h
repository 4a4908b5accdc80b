#pragma once

#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "ir/graph.h"

namespace onnxc {

/// Sequences and optionals exist only at compile time. An optional that is not empty is represented
/// by its content.
using Sequence = std::vector<ValueId>;
struct EmptyOptional {};
using OnnxValue = std::variant<ValueId, Sequence, EmptyOptional>;
using OnnxValues = std::vector<OnnxValue>;

/// Lists the tensors of the values, those of sequences included.
std::vector<ValueId> tensors_in(std::span<const OnnxValue> values);

/// Operands has one entry for each input of a node. The entry of an omitted input is empty.
using Operands = std::vector<std::optional<OnnxValue>>;

}  // namespace onnxc
