#pragma once

#include <string>
#include <vector>

#include "backends/common/module.h"
#include "ir/kernel.h"
#include "ir/target.h"

namespace onnxc {

/// Runs the target's emitter, in this process and on all of this machine's cores. The same kernels
/// and target give the same bytes.
Module compile_module(const std::vector<const Kernel*>& kernels, const Target& target,
                      bool with_listings = false);

/// A listing is a form of a module that people can read.
struct Listing {
  std::string file_name;
  std::string text;
};

/// Returns the listings in the order in which the emitter made them. The module must have been
/// compiled `with_listings`.
std::vector<Listing> listings_of(const Module& module, const Target& target);

/// An artifact states what its module needs of a device, and the runtime checks that at the load.
struct ModuleNeeds {
  std::string architecture;
  std::vector<std::string> features;
};

ModuleNeeds needs_of(const Module& module, const Target& target);

}  // namespace onnxc
