#include "tuner/ptxas.h"

#include <unistd.h>

#include <cstdlib>
#include <sstream>

#include "backends/module.h"
#include "ir/printer.h"
#include "support/child_process.h"
#include "support/temporary_folder.h"

namespace onnxc {
namespace {

constexpr double kSecondsToAssemble = 300;

std::vector<std::string> folders_to_search() {
  std::vector<std::string> folders;
  const char* path = std::getenv("PATH");
  std::istringstream entries(path != nullptr ? path : "");
  for (std::string folder; std::getline(entries, folder, ':');) folders.push_back(folder);
  if (const char* home = std::getenv("CUDA_HOME")) folders.push_back(std::string(home) + "/bin");
  folders.emplace_back("/usr/local/cuda/bin");
  return folders;
}

/// Finds `words` in the report, searching from the offset `from`, and returns the number before
/// them.
int number_before(const std::string& report, size_t from, std::string_view words) {
  const size_t end = report.find(words, from);
  if (end == std::string::npos) throw UserError("its report has no {}", quote(words));
  const size_t start = report.find_last_not_of("0123456789", end - 1) + 1;
  return static_cast<int>(std::strtol(report.c_str() + start, nullptr, 10));
}

}  // namespace

std::optional<Ptxas> Ptxas::find(const Target& target) {
  for (const std::string& folder : folders_to_search()) {
    Ptxas found(folder + "/ptxas", target);
    if (access(found.path().c_str(), X_OK) != 0) continue;
    try {
      found.assemble({});
      return found;
    } catch (const UserError&) {
      continue;  // This ptxas does not know the target, but a later one may.
    }
  }
  return std::nullopt;
}

std::vector<KernelResources> Ptxas::assemble(const std::vector<const Kernel*>& kernels) const {
  const std::vector<uint8_t> ptx = compile_module(kernels, target_).bytes;
  const TemporaryFolder folder;
  const std::string source =
      folder.write("module.ptx", {reinterpret_cast<const char*>(ptx.data()), ptx.size()});
  const ProgramResult result =
      run_program({path_, "-v", fmt::format("-arch=sm_{}", target_.gpu->compute_capability), source,
                   "-o", folder.file("module.cubin")},
                  "", kSecondsToAssemble);
  const std::string& report = result.errors;
  if (!result.is_success()) throw UserError("{} failed: {}", path_, quote(report.substr(0, 300)));

  std::vector<KernelResources> resources;
  for (const Kernel* kernel : kernels) {
    const size_t start = report.find(fmt::format("'{}'", kernel->name));
    resources.push_back({number_before(report, start, " registers"),
                         number_before(report, start, " bytes spill stores")});
  }
  return resources;
}

}  // namespace onnxc
