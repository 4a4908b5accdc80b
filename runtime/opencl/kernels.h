#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "runtime/format/artifact.h"
#include "runtime/opencl/device.h"
#include "runtime/opencl/program_cache.h"

namespace onnxc::runtime::opencl {

/// Each holder has its own kernel object, since OpenCL stores the arguments in it.
struct Kernel {
  OwnedKernel handle;
  size_t group_size = 0;  ///< Each work-group must be launched with this many work-items.
};

/// Kernels builds each of a module's kernels for the largest work-group that the device grants it.
/// The source is built as it is, and for kernels that are granted less than their launch's block,
/// again with ONNXC_MAX_GROUP defined. Threads can share it. Failures throw `Error`.
class Kernels {
 public:
  Kernels(const Device& device, const LoadedArtifact& artifact, ProgramCache cache);

  /// Creates the launch's kernel, and builds the module if need be, so only the first call is slow.
  Kernel create(const Launch& launch);
  /// Makes `create` choose smaller groups than those of `refused`, which the driver would not
  /// enqueue.
  void narrow(const Launch& launch, const Kernel& refused);
  /// Caches what was built from source. Call it after `create`: only that makes a Mali's driver
  /// compile, and an earlier binary would spare the next start nothing.
  void save();

 private:
  /// A limit is the value of ONNXC_MAX_GROUP, or `kUnlimited`.
  using GroupLimit = uint32_t;
  static constexpr GroupLimit kUnlimited = UINT32_MAX;

  /// A Build is one attempt to build the module. With neither a program nor a failure, the driver
  /// has refused the size of the work-groups.
  struct Build {
    OwnedProgram program;
    std::optional<Error> failure;
    bool from_binary = false;
    bool cached = false;
  };

  /// Returns the limit to try first. It never exceeds what the device allows, since a driver may
  /// then refuse the whole module.
  GroupLimit first_limit() const;
  /// Returns the largest work-group that is still worth trying, once `create_within` has given
  /// null.
  uint32_t bound_after_refusal(GroupLimit limit, uint32_t group_size) const;
  /// Returns null if the driver refuses to build the module, or this kernel, for this limit.
  OwnedKernel create_within(GroupLimit limit, const std::string& name);
  Build& find_or_build(GroupLimit limit);
  std::optional<Build> build_from_cache(GroupLimit limit) const;
  Build build_from_source(GroupLimit limit);
  Status compile(ProgramHandle program, GroupLimit limit) const;
  Error build_failure(Status status, const std::string& log) const;
  void check_local_memory(const Launch& launch, KernelHandle kernel) const;
  std::string options_for(GroupLimit limit) const;
  std::string cache_key(GroupLimit limit) const;

  const Device& device_;
  std::string source_;
  uint32_t largest_block_;  ///< No launch of the module has a larger block.
  ProgramCache cache_;
  std::mutex mutex_;
  std::map<GroupLimit, Build> builds_;
  std::map<std::string, GroupLimit> limits_;  ///< Each kernel's name maps to its current limit.
  /// The first refused build is reported if no smaller group helps.
  std::optional<Error> first_refusal_;
};

}  // namespace onnxc::runtime::opencl
