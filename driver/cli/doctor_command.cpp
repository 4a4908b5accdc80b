#include <fmt/format.h>

#include <algorithm>

#include "driver/cli/commands.h"
#include "driver/cli/output.h"
#include "driver/tuning/resolve_target.h"
#include "driver/tuning/smoke_test.h"
#include "ir/printer.h"
#include "targets/opencl_targets.h"
#include "targets/presets.h"

namespace onnxc {
namespace {

/// A Checkup is the outcome of the smoke test for one target.
struct Checkup {
  std::string backend;  ///< The back end has the name that artifacts use.
  /// The status is "works", "broken", or "unavailable" if the device has no such processor or
  /// driver.
  std::string status;
  std::string target;
  Device::Processor processor;
  /// This describes the processor, or says why it does not work and what to do.
  std::string detail;
};

std::string describe_cpu(const runtime::DeviceDescription& cpu) {
  uint32_t big = 0;
  uint32_t little = 0;
  for (const runtime::CoreCluster& cluster : cpu.clusters)
    (cluster.big ? big : little) += cluster.cores;
  std::string text =
      little == 0 ? counted(big, "core") : fmt::format("{} big and {} little cores", big, little);
  if (cpu.default_threads < big) text += ", with a quota of " + counted(cpu.default_threads, "CPU");
  return text;
}

std::string describe_cuda(const runtime::CudaDescription& gpu) {
  return fmt::format("{}, {:.0f} MB, a driver for CUDA {}.{}",
                     counted(gpu.multiprocessors, "multiprocessor"), megabytes(gpu.memory_bytes),
                     gpu.driver_version / 1000, gpu.driver_version % 1000 / 10);
}

std::string describe_opencl(Device& device) {
  const runtime::OpenClDescription& chosen = device.opencl();
  std::string text =
      fmt::format("a {} with {}, {}", chosen.is_gpu ? "GPU" : "CPU",
                  counted(chosen.compute_units, "compute unit"), quote(chosen.version));
  const std::vector<std::string>& names = device.opencl_names();
  for (size_t i = 0; i < names.size() && names.size() > 1; ++i)
    text += fmt::format("\n--gpu {} is {}", i, quote(names[i]));
  return text;
}

std::string describe_processor(Device& device, Backend backend) {
  switch (backend) {
    case Backend::Cpu: return describe_cpu(device.description());
    case Backend::Cuda: return describe_cuda(device.cuda());
    case Backend::OpenCl: return describe_opencl(device);
  }
  throw InternalError("unknown back end");
}

Checkup check_target(const Target& wanted, Naming naming, Device& device) {
  const Backend backend = wanted.backend();
  Checkup checkup{std::string(traits_of(backend).name)};
  try {
    const Fit fit = fit_device(wanted, naming, device);
    if (fit.mismatch) {
      checkup.status = "unavailable";
      checkup.detail = *fit.mismatch + (fit.best ? "; use --target " + fit.best->name() : "");
      return checkup;
    }
    const Target& target = is_left_to_device(naming) ? *fit.best : wanted;
    checkup.target = target.name();
    checkup.processor = device.processor(backend);
    SmokeTest(target).run_on(device);
    checkup.status = "works";
    checkup.detail = describe_processor(device, backend);
  } catch (const UserError& error) {
    checkup.status = "broken";
    checkup.detail = error.what();
  }
  return checkup;
}

bool has_mali(Device& device) {
  try {
    return is_mali(device.opencl().name);
  } catch (const DeviceFailure&) {
    return false;  // The checkup of OpenCL reports this failure.
  }
}

std::vector<Checkup> check_backends(Device& device) {
  std::vector<Checkup> checkups;
  for (const std::string& kind :
       Words{device.description().architecture, "cuda", has_mali(device) ? "mali" : "opencl"})
    checkups.push_back(check_target(named_target(kind), Naming::Kind, device));
  return checkups;
}

void print_checkups(Device& device, const std::vector<Checkup>& checkups) {
  const runtime::DeviceDescription& system = device.description();
  print_text("{}: {}, Linux {}, {}, {:.0f} of {:.0f} MB free\n", device.address().name,
             system.runner_build, system.kernel_version,
             system.glibc_version.empty() ? "no glibc" : "glibc " + system.glibc_version,
             megabytes(system.free_memory_bytes), megabytes(system.memory_bytes));
  for (const Checkup& checkup : checkups) {
    std::string text = checkup.detail;
    if (checkup.status == "works")
      text = fmt::format("--target {}\n{}{}: {}", checkup.target, quote(checkup.processor.name),
                         checkup.processor.is_simulated ? " (simulated)" : "", text);
    constexpr size_t kIndent = 23;
    for (size_t at = text.find('\n'); at != std::string::npos; at = text.find('\n', at + 1))
      text.insert(at + 1, kIndent, ' ');
    print_text("  {:<8}{:<13}{}\n", checkup.backend, checkup.status, text);
  }
}

OutputJson checkups_as_json(Device& device, const std::vector<Checkup>& checkups) {
  const runtime::DeviceDescription& system = device.description();
  OutputJson report{
      {"device", device.address().name},     {"reachable", true},
      {"architecture", system.architecture}, {"platform", system.runner_build},
      {"features", system.features},         {"clusters", OutputJson::array()},
      {"memory_bytes", system.memory_bytes}, {"free_memory_bytes", system.free_memory_bytes},
      {"kernel", system.kernel_version},     {"glibc", system.glibc_version}};
  for (const runtime::CoreCluster& cluster : system.clusters)
    report["clusters"].push_back(
        {{"cores", cluster.cores}, {"big", cluster.big}, {"max_khz", cluster.max_khz}});
  for (const Checkup& checkup : checkups)
    report["backends"].push_back({{"backend", checkup.backend},
                                  {"status", checkup.status},
                                  {"target", checkup.target},
                                  {"processor", checkup.processor.name},
                                  {"simulated", checkup.processor.is_simulated},
                                  {"detail", checkup.detail}});
  return report;
}

}  // namespace

void doctor_command(const Invocation& invocation) {
  std::optional<std::string> wanted;
  bool json = false;
  Flags flags("onnxc doctor",
              "Runs a tiny kernel on each back end of a device, and tells what works.",
              {"--device ssh://pi@board"});
  DeviceFlags devices(flags, invocation);
  flags.add({"--target", "T", "Checks only this target, and fails unless it works"}, wanted);
  flags.add_switch("--json", "Prints one JSON object", json);
  if (!flags.parse(invocation.words)) return;
  if (wanted == "host") wanted = Device(devices.local()).description().architecture;
  std::optional<Target> target;
  if (wanted) target = named_target(*wanted);

  Device device(devices.only());
  try {
    device.description();
  } catch (const DeviceFailure& failure) {
    if (json)
      print_json(
          {{"device", device.address().name}, {"reachable", false}, {"error", failure.what()}});
    throw;
  }

  const std::vector<Checkup> checkups =
      target ? std::vector{check_target(*target, naming_of(*wanted, *target), device)}
             : check_backends(device);
  if (json) {
    print_json(checkups_as_json(device, checkups));
  } else {
    print_checkups(device, checkups);
  }

  std::fflush(stdout);  // Flushing puts the report before the error, also in a pipe.
  for (const Checkup& checkup : checkups)
    if (checkup.status == "broken" || (wanted && checkup.status != "works"))
      throw UserError("{} does not work on {}; the report says why",
                      wanted.value_or(checkup.backend), quote(device.address().name));
}

}  // namespace onnxc
