#pragma once

// These functions choose the shapes at which a command runs or describes a variant. A list of
// shapes has those of the inputs, and then those of the states.

#include <map>
#include <string>
#include <vector>

#include "driver/artifact/variants.h"

namespace onnxc {

using RunShapes = std::vector<FixedShape>;

/// A SizeRequest holds the `--dim` and `--shape` flags of a command that takes an artifact.
struct SizeRequest {
  Dimensions dimensions;
  std::map<std::string, FixedShape> shapes;

  bool empty() const { return dimensions.empty() && shapes.empty(); }
};

/// Returns the variants that the request allows. Throws UserError if there is none.
std::vector<uint32_t> variants_for(const runtime::Manifest& manifest, const SizeRequest& request);

/// Tells whether the request does more than pick a variant.
bool sets_open_extents(const SizeRequest& request, const runtime::Variant& variant);

/// Returns the typical shapes, with the extents that the request gives. An extent goes to every
/// axis that has the same label. Throws UserError if the variant refuses the result.
RunShapes shapes_for(const runtime::Variant& variant, const SizeRequest& request);

/// Returns the extents that `--dim` fixed and those of the open axes. An axis without a label, or
/// with one that stands for several extents, is named as in "image[2]".
Dimensions dimensions_at(const runtime::Variant& variant, const RunShapes& shapes);

/// Returns the size of all the arenas at the typical shapes, without those that only a run can
/// size.
uint64_t typical_arena_bytes(const runtime::Variant& variant);

/// Returns a text such as "batch=4, length=128".
std::string describe(const Dimensions& dimensions);

}  // namespace onnxc
