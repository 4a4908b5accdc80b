#include "runtime/runner/describe_device.h"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <tuple>

#if defined(__GLIBC__)
#include <gnu/libc-version.h>
#endif

#include "runtime/cpu/cpu_features.h"
#include "runtime/cpu/topology.h"
#include "runtime/support/system_file.h"

namespace onnxc::runtime {
namespace {

std::string link_target(const std::string& path) {
  char target[PATH_MAX];
  const ssize_t length = readlink(path.c_str(), target, sizeof target);
  return length > 0 ? std::string(target, length) : std::string();
}

/// qemu-user fakes `uname` and some of /proc, each release a little more, so this looks in three
/// places for a trace of the real machine.
bool is_emulated(const std::string& cpuinfo) {
  // qemu makes /proc/self/exe name the guest program, but a thread's own link still names qemu.
  // This also finds a qemu whose host has the guest's architecture.
  const std::string program = link_target("/proc/self/exe");
  const std::string thread_program =
      link_target("/proc/self/task/" + std::to_string(syscall(SYS_gettid)) + "/exe");
  if (!program.empty() && !thread_program.empty() && program != thread_program) return true;

  // Only the architecture's family is compared with Linux's, since an aarch64 kernel runs armv7
  // programs natively.
  const bool built_for_x86 = std::string_view(kArchitecture) == "x86-64";
  const std::string kernel = read_system_file("/proc/sys/kernel/arch");
  const bool arm_kernel = kernel == "aarch64" || kernel.substr(0, 3) == "arm";
  if (!kernel.empty() && (built_for_x86 ? kernel != "x86_64" : !arm_kernel)) return true;
  return !value_of_key(cpuinfo, built_for_x86 ? "CPU implementer" : "vendor_id").empty();
}

/// Returns /proc/cpuinfo from the paragraph of `cpu` on. Old kernels describe all CPUs once, at the
/// end.
std::string_view cpuinfo_from(std::string_view cpuinfo, int cpu) {
  const size_t start = cpuinfo.find("processor\t: " + std::to_string(cpu) + "\n");
  return start == std::string_view::npos ? cpuinfo : cpuinfo.substr(start);
}

void read_identity(std::string_view cpuinfo, DeviceDescription& device) {
  device.cpu_name = value_of_key(cpuinfo, "model name");
  device.midr_implementer = leading_number(value_of_key(cpuinfo, "CPU implementer"));
  device.midr_part = leading_number(value_of_key(cpuinfo, "CPU part"));
  // Linux gives no model name on 64-bit ARM, so we make one from the MIDR.
  if (device.cpu_name.empty() && device.midr_implementer != 0) {
    device.cpu_name = "CPU part " + value_of_key(cpuinfo, "CPU part") + " of implementer " +
                      value_of_key(cpuinfo, "CPU implementer");
  }
}

/// An emulator's files describe its host, but the MIDR register tells which CPU it poses as.
void read_emulated_identity(DeviceDescription& device) {
  device.cpu_name = "emulated " + device.architecture;
#if defined(__aarch64__)
  constexpr unsigned long kReadableIdRegisters = 1 << 11;  // Linux calls this HWCAP_CPUID.
  if ((getauxval(AT_HWCAP) & kReadableIdRegisters) == 0) return;
  uint64_t midr = 0;
  __asm__ volatile("mrs %0, midr_el1" : "=r"(midr));
  device.midr_implementer = midr >> 24 & 0xff;
  device.midr_part = midr >> 4 & 0xfff;
#endif
}

void read_caches(int cpu, DeviceDescription& device) {
  const std::string caches = kSystemCpuFolder + ("/cpu" + std::to_string(cpu)) + "/cache/index";
  for (int index = 0;; ++index) {
    const std::string folder = caches + std::to_string(index);
    const uint64_t level = leading_number(read_system_file(folder + "/level"));
    if (level == 0) return;
    if (read_system_file(folder + "/type") == "Instruction") continue;
    // The file holds a text such as "32K".
    const uint64_t bytes = leading_number(read_system_file(folder + "/size")) * 1024;
    if (level == 1) device.l1d_bytes = bytes;
    if (level == 2) device.l2_bytes = bytes;
  }
}

void read_system(DeviceDescription& device) {
  const std::string memory = read_system_file("/proc/meminfo");
  const auto bytes = [&](const char* key) {
    return leading_number(value_of_key(memory, key)) * 1024;
  };
  device.memory_bytes = bytes("MemTotal");
  device.free_memory_bytes = bytes("MemAvailable");  // This key exists since Linux 3.14.
  if (device.free_memory_bytes == 0) device.free_memory_bytes = bytes("MemFree") + bytes("Cached");
  if (utsname names = {}; uname(&names) == 0) device.kernel_version = names.release;
#if defined(__GLIBC__)
  device.glibc_version = gnu_get_libc_version();
#endif
}

}  // namespace

std::vector<CoreCluster> find_clusters(const CpuList& cpus, const std::string& cpuinfo,
                                       const std::string& cpu_folder) {
  const CpuList big = big_cpus(cpus, cpu_folder);
  std::vector<CoreCluster> clusters;
  for (const int cpu : cpus) {
    CoreCluster kind;
    kind.midr_part = leading_number(value_of_key(cpuinfo_from(cpuinfo, cpu), "CPU part"));
    kind.max_khz = leading_number(
        read_system_file(cpu_folder + "/cpu" + std::to_string(cpu) + "/cpufreq/cpuinfo_max_freq"));
    kind.big = std::binary_search(big.begin(), big.end(), cpu);
    const auto rank = [](const CoreCluster& cluster) {
      return std::tie(cluster.big, cluster.max_khz, cluster.midr_part);
    };
    auto position = std::find_if(clusters.begin(), clusters.end(), [&](const CoreCluster& cluster) {
      return rank(cluster) <= rank(kind);
    });
    if (position == clusters.end() || rank(*position) != rank(kind))
      position = clusters.insert(position, kind);
    ++position->cores;
  }
  return clusters;
}

DeviceDescription describe_device() {
  const CpuList cpus = allowed_cpus();
  const CpuList big = big_cpus(cpus);
  const std::string cpuinfo = read_system_file("/proc/cpuinfo");
  DeviceDescription device;
  device.architecture = kArchitecture;
  device.features = cpu_features();
  device.default_threads = default_thread_count();
  device.emulated = is_emulated(cpuinfo);
  device.runner_build = kRunnerBuild;
  read_system(device);
  if (device.emulated) {
    read_emulated_identity(device);
    device.clusters = {{static_cast<uint32_t>(big.size()), device.midr_part, 0, true}};
  } else {
    read_identity(cpuinfo_from(cpuinfo, big.front()), device);
    read_caches(big.front(), device);
    device.clusters = find_clusters(cpus, cpuinfo, kSystemCpuFolder);
  }
  return device;
}

}  // namespace onnxc::runtime
