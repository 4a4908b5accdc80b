#include "runtime/opencl/kernels.h"

#include <cctype>
#include <utility>

#include "runtime/support/checksum.h"
#include "runtime/support/text.h"

namespace onnxc::runtime::opencl {
namespace {

/// Returns the largest power of two up to `bound`, which must not be 0.
uint32_t power_of_two_within(uint64_t bound) {
  uint32_t power = 1U << 31;
  while (power > bound) power /= 2;
  return power;
}

/// Guesses from a build log whether the work-group size was at fault. OpenCL has no status for
/// that, and each driver has its own words. A false alarm only costs time.
bool blames_work_groups(const std::string& log) {
  std::string letters;
  for (const unsigned char character : log) {
    if (std::isalpha(character) != 0) letters += static_cast<char>(std::tolower(character));
  }
  return letters.find("workgroup") != std::string::npos ||
         letters.find("localsize") != std::string::npos;
}

/// Returns the program's binary, which is empty if the driver gives none.
Bytes binary_of(ProgramHandle program) {
  Bytes binary(query_number<size_t>(api().program_info, program, ProgramInfo::BinarySizes));
  uint8_t* destinations[] = {binary.data()};
  if (binary.empty() ||
      api().program_info(program, ProgramInfo::Binaries, sizeof destinations,
                         static_cast<void*>(destinations), nullptr) != Status::Success) {
    return {};
  }
  return binary;
}

uint32_t largest_block_of(const Manifest& manifest) {
  uint32_t largest = 1;
  for (const Variant& variant : manifest.variants) {
    for (const Launch& launch : variant.launches) largest = std::max(largest, launch.block[0]);
  }
  return largest;
}

}  // namespace

Kernels::Kernels(const Device& device, const LoadedArtifact& artifact, ProgramCache cache)
    : device_(device),
      source_(artifact.module.view.text()),
      largest_block_(largest_block_of(artifact.manifest)),
      cache_(std::move(cache)) {}

Kernel Kernels::create(const Launch& launch) {
  const std::lock_guard lock(mutex_);
  GroupLimit& limit = limits_.try_emplace(launch.kernel, first_limit()).first->second;
  for (;;) {
    const uint32_t size = std::min(launch.block[0], limit);
    Kernel kernel = {create_within(limit, launch.kernel), size};
    const size_t granted =
        kernel.handle ? query_number<size_t>(api().kernel_group_info, kernel.handle.get(),
                                             device_.handle(), KernelGroupInfo::MaxGroupSize)
                      : bound_after_refusal(limit, size);
    if (kernel.handle && granted >= size) {
      check_local_memory(launch, kernel.handle.get());
      return kernel;
    }
    if (granted == 0) {
      throw Error(first_refusal_.value_or(failure(
          Status::InvalidGroupSize, "fit kernel '" + launch.kernel + "' into any work-group")));
    }
    limit = power_of_two_within(granted);
  }
}

void Kernels::narrow(const Launch& launch, const Kernel& refused) {
  const std::lock_guard lock(mutex_);
  GroupLimit& limit = limits_.at(launch.kernel);
  limit = std::min(limit, power_of_two_within(refused.group_size - 1));
}

void Kernels::save() {
  const std::lock_guard lock(mutex_);
  const bool any_built = std::any_of(builds_.begin(), builds_.end(), [](const auto& entry) {
    return entry.second.program != nullptr;
  });
  if (!cache_.enabled() || !any_built) return;
  for (auto& [limit, build] : builds_) {
    if (build.failure || std::exchange(build.cached, true)) continue;
    // An empty binary records that the driver refused the build, which takes as long to learn as a
    // build.
    const Bytes binary = build.program ? binary_of(build.program.get()) : Bytes();
    if (!build.program || !binary.empty()) cache_.store(cache_key(limit), binary);
  }
}

Kernels::GroupLimit Kernels::first_limit() const {
  const uint32_t allowed = std::max(device_.description().max_work_group_size, 1U);
  return largest_block_ <= allowed ? kUnlimited : power_of_two_within(allowed);
}

// When the driver refuses a whole build, it names no kernel. So we halve only the module's largest
// work-groups, and leave smaller ones as they are.
uint32_t Kernels::bound_after_refusal(GroupLimit limit, uint32_t group_size) const {
  const bool module_was_built = builds_.at(limit).program != nullptr;
  return (module_was_built ? group_size : std::min(largest_block_, limit)) - 1;
}

OwnedKernel Kernels::create_within(GroupLimit limit, const std::string& name) {
  for (Build& build = find_or_build(limit);; build = build_from_source(limit)) {
    if (build.failure) throw Error(*build.failure);
    if (!build.program) return nullptr;
    Status status = Status::Success;
    OwnedKernel kernel(api().create_kernel(build.program.get(), name.c_str(), &status));
    if (status == Status::Success) return kernel;
    // Some drivers compile only in clCreateKernel, and so find only here that the registers do not
    // suffice.
    if (status == Status::OutOfResources) return nullptr;
    if (build.from_binary) continue;
    if (status == Status::InvalidKernelName) {
      throw Error(ErrorKind::InvalidArtifact, "the module has no kernel '" + name + "'");
    }
    throw failure(status, "load kernel '" + name + "'");
  }
}

Kernels::Build& Kernels::find_or_build(GroupLimit limit) {
  if (const auto found = builds_.find(limit); found != builds_.end()) return found->second;
  std::optional<Build> cached = build_from_cache(limit);
  return builds_.emplace(limit, cached ? std::move(*cached) : build_from_source(limit))
      .first->second;
}

std::optional<Kernels::Build> Kernels::build_from_cache(GroupLimit limit) const {
  if (!cache_.enabled()) return std::nullopt;
  const std::optional<Bytes> binary = cache_.load(cache_key(limit));
  if (!binary) return std::nullopt;
  Build build;
  build.from_binary = build.cached = true;
  if (binary->empty()) return build;
  DeviceHandle device = device_.handle();
  const size_t size = binary->size();
  const unsigned char* data = binary->data();
  Status status = Status::Success;
  build.program.reset(
      api().program_from_binary(device_.context(), 1, &device, &size, &data, nullptr, &status));
  if (status != Status::Success || compile(build.program.get(), limit) != Status::Success)
    return std::nullopt;
  return build;
}

Kernels::Build Kernels::build_from_source(GroupLimit limit) {
  // To OpenCL, a size of 0 means a text that ends in NUL.
  const char* text = source_.c_str();
  const size_t size = source_.size();
  Status status = Status::Success;
  OwnedProgram program(api().program_from_source(device_.context(), 1, &text, &size, &status));
  check(status, "give the module to the OpenCL driver");
  status = compile(program.get(), limit);
  Build build;
  if (status == Status::Success) {
    build.program = std::move(program);
    return build;
  }
  const std::string log =
      query_text(api().build_info, program.get(), device_.handle(), BuildInfo::Log);
  if (status != Status::OutOfResources && !blames_work_groups(log)) {
    build.failure = build_failure(status, log);
  } else if (!first_refusal_) {
    first_refusal_ = build_failure(status, log);
  }
  return build;
}

Status Kernels::compile(ProgramHandle program, GroupLimit limit) const {
  DeviceHandle device = device_.handle();
  return api().build_program(program, 1, &device, options_for(limit).c_str(), nullptr, nullptr);
}

Error Kernels::build_failure(Status status, const std::string& log) const {
  // The start of the log suffices, since the first error matters.
  constexpr size_t kLogBytes = 3000;
  const OpenClDescription& device = device_.description();
  const Error error =
      failure(status, "build the module on '" + device.name + "' (" + device.version + ")");
  const bool rejected = status == Status::BuildFailure || status == Status::InvalidBinary ||
                        status == Status::InvalidBuildOptions;
  std::string message = error.what();
  if (rejected) {
    message +=
        "; update the driver, or compile the model with another --target or --precision, and "
        "please report this";
  }
  if (!log.empty()) message += "\nThe driver's log:\n" + log.substr(0, kLogBytes);
  return {rejected ? ErrorKind::Unsupported : error.kind(), message};
}

void Kernels::check_local_memory(const Launch& launch, KernelHandle kernel) const {
  const OpenClDescription& device = device_.description();
  const auto bytes = query_number<uint64_t>(api().kernel_group_info, kernel, device_.handle(),
                                            KernelGroupInfo::LocalMemoryBytes);
  if (bytes <= device.local_memory_bytes) return;
  throw Error(ErrorKind::Unsupported,
              "kernel '" + launch.kernel + "' needs " + std::to_string(bytes) +
                  " bytes of local memory, but '" + device.name + "' has " +
                  std::to_string(device.local_memory_bytes) +
                  "; compile the model with a --target for this device, or tune it there");
}

std::string Kernels::options_for(GroupLimit limit) const {
  // Without -w, some drivers print their warnings to the caller's stderr.
  std::string options = "-cl-std=CL1.1 -w";
  const auto abilities =
      query_number<uint64_t>(api().device_info, device_.handle(), DeviceInfo::FloatAbilities);
  if ((abilities & kCorrectlyRoundedDivision) != 0)
    options += " -cl-fp32-correctly-rounded-divide-sqrt";
  if (limit != kUnlimited) options += " -D ONNXC_MAX_GROUP=" + std::to_string(limit);
  return options;
}

std::string Kernels::cache_key(GroupLimit limit) const {
  const OpenClDescription& device = device_.description();
  return join({to_hex(checksum(source_)), std::to_string(source_.size()), options_for(limit),
               device.platform, device.name, device.version, device.driver_version,
               std::to_string(8 * sizeof(void*))},
              "\n");
}

}  // namespace onnxc::runtime::opencl
