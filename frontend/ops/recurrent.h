#pragma once

#include "frontend/operators.h"

namespace onnxc {

/// These are the matrices that ONNX calls W and R.
struct RecurrentWeights {
  ValueId for_input;
  ValueId for_state;
};

/// Lowers an LSTM with these weights in the place of its inputs 1 and 2.
Results lstm_with(OpContext& op, const RecurrentWeights& weights);

}  // namespace onnxc
