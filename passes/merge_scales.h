#pragma once

#include "ir/graph.h"
#include "passes/error_margins.h"

namespace onnxc {

/// Merges two or more scalings by constants of one element, and a shift after them, into one
/// multiply-add. PP-OCR has such a chain after every hard-swish:
///
///     x / 6 * scale + shift    ->    x * (scale / 6) + shift
///
/// That takes fewer roundings, but not the same ones. So a chain stays as it is if its result
/// reaches a jump or a pole, if a factor is extreme, or if a step could overflow where the whole
/// would not.
void merge_scales(Graph& graph, ResultsGo results = ResultsGo::ToCaller);

}  // namespace onnxc
