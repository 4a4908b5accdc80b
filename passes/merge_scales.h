#pragma once

#include "ir/graph.h"

namespace onnxc {

/// Merges two or more scalings by constants of one element, and a shift after them, into one
/// multiply-add. PP-OCR has such a chain after every hard-swish:
///
///     x / 6 * scale + shift    ->    x * (scale / 6) + shift
///
/// That takes fewer roundings, but not the same ones. So a chain stays as it is if its result
/// reaches a jump or a pole, or if a factor is so extreme that a step could overflow.
void merge_scales(Graph& graph);

}  // namespace onnxc
