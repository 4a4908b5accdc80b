#pragma once

// Seeded geometry and configs, for tests of templates.

#include "tests/support/graphs.h"
#include "tuner/workload.h"

namespace onnxc::test {

/// Of one to three axes.
Window random_window(Random& random);

/// Of one or two axes, with the strides, dilations and lengths that Winograd's tiles take apart.
Window overlapping_window(Random& random);

/// From the template `wanted` if it takes the task, else from any that does: half the time a
/// candidate, and otherwise any knobs within the limits, as a log might hold.
Config random_config(Random& random, const Workload& workload, const Target& target,
                     const std::string& wanted = "");

}  // namespace onnxc::test
