#pragma once

#include "frontend/op_context.h"

namespace onnxc {

/// A ModelType is an element type as the model sees it, which may be narrow.
struct ModelType {
  /// Takes ONNX's code for the type.
  explicit ModelType(int64_t data_type);
  ModelType(const OpBuilder& b, ValueId like);

  const NarrowType* narrow;
  ElementType element;  ///< For a narrow type, this is its carrier.
};

/// Converts `x` as a Cast does, to be the operator's result.
ValueId converted_result(OpContext& op, ValueId x, const ModelType& type,
                         NarrowRounding rounding = {});

}  // namespace onnxc
