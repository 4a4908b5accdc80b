#pragma once

#include <vector>

#include "tuner/workload.h"

namespace onnxc {

/// Returns the valid configs that differ from `config` by one step in one knob, of its own or of a
/// stage. A template lists only what its cost model finds likely, and a core that the model does
/// not know may prefer something else.
///
/// All of them have weights of the same size as `config` has. So they fit the weight budget, and
/// keep the tiles of Winograd's method, whose size decides how much it rounds.
std::vector<Config> neighbours_of(const Config& config, const Workload& workload,
                                  const Target& target);

}  // namespace onnxc
