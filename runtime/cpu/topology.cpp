#include "runtime/cpu/topology.h"

#include <sched.h>

#include <algorithm>

#include "runtime/support/system_file.h"

namespace onnxc::runtime {
namespace {

/// A mask for as many CPUs as Linux supports. One cpu_set_t holds only 1024.
struct CpuMask {
  static constexpr int kCpus = 8192;
  cpu_set_t sets[kCpus / CPU_SETSIZE] = {};
};

/// The CPUs whose value in `file` is near the highest; all of them if any lacks the file.
CpuList fastest_by(const std::string& file, const CpuList& cpus, const std::string& cpu_folder) {
  // Cores of one kind differ by a few percent, from binning. Little ones lie a fifth or more below.
  constexpr uint64_t kSameClassPercent = 85;
  std::vector<uint64_t> speeds;
  for (const int cpu : cpus) {
    std::string path = cpu_folder + "/cpu" + std::to_string(cpu);
    speeds.push_back(leading_number(read_system_file(path.append("/").append(file))));
    if (speeds.back() == 0) return cpus;
  }
  const uint64_t highest = *std::max_element(speeds.begin(), speeds.end());
  CpuList fastest;
  for (size_t i = 0; i < cpus.size(); ++i) {
    if (speeds[i] * 100 >= highest * kSameClassPercent) fastest.push_back(cpus[i]);
  }
  return fastest;
}

}  // namespace

CpuList allowed_cpus() {
  CpuMask mask;
  if (sched_getaffinity(0, sizeof mask, mask.sets) != 0) return {std::max(sched_getcpu(), 0)};
  CpuList cpus;
  for (int cpu = 0; cpu < CpuMask::kCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.sets)) cpus.push_back(cpu);
  }
  return cpus;
}

void confine_thread_to(const CpuList& cpus) {
  CpuMask mask;
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.sets);
  sched_setaffinity(0, sizeof mask, mask.sets);
}

void leave_cpu(int cpu) {
  CpuMask mask;
  if (cpu < 0 || sched_getcpu() != cpu || sched_getaffinity(0, sizeof mask, mask.sets) != 0) return;
  CpuMask others = mask;
  CPU_CLR_S(cpu, sizeof others, others.sets);
  if (sched_setaffinity(0, sizeof others, others.sets) == 0) {
    sched_setaffinity(0, sizeof mask, mask.sets);
  }
}

CpuList big_cpus(const CpuList& cpus, const std::string& cpu_folder) {
  if (cpus.size() < 2) return cpus;
  // Capacity comes first, as it also counts work per cycle: an Odroid N2's little cores have the
  // faster clock. Older kernels have only the frequency.
  CpuList by_capacity = fastest_by("cpu_capacity", cpus, cpu_folder);
  if (by_capacity.size() < cpus.size()) return by_capacity;
  return fastest_by("cpufreq/cpuinfo_max_freq", cpus, cpu_folder);
}

}  // namespace onnxc::runtime
