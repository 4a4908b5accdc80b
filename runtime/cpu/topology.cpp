#include "runtime/cpu/topology.h"

#include <sched.h>

#include <algorithm>
#include <iterator>

#include "runtime/support/cpu_quota.h"
#include "runtime/support/system_file.h"

namespace onnxc::runtime {
namespace {

/// A CpuMask has room for as many CPUs as Linux supports. One cpu_set_t holds only 1024.
struct CpuMask {
  static constexpr int kCpus = 8192;
  cpu_set_t sets[kCpus / CPU_SETSIZE] = {};
};

uint64_t read_number(const std::string& file, int cpu, const std::string& cpu_folder) {
  return leading_number(read_system_file(cpu_folder + "/cpu" + std::to_string(cpu) + "/" + file));
}

/// Tells whether the value of a Main ID Register names a core that is designed as the little one of
/// a big.LITTLE pair.
bool is_little_design(uint64_t midr) {
  constexpr uint64_t kImplementerAndPart = 0xff00fff0;
  constexpr uint64_t kLittleDesigns[] = {
      0x4100d030, 0x4100d040, 0x4100d050,  // Cortex-A53, A35 and A55
      0x4100d460, 0x4100d800,              // Cortex-A510 and A520
      0x51008010, 0x51008030, 0x51008050,  // Kryo 2xx, 3xx and 4xx Silver
  };
  return std::count(std::begin(kLittleDesigns), std::end(kLittleDesigns),
                    midr & kImplementerAndPart) != 0;
}

/// Returns the CPUs that are not little by design. Returns all if none would be left, or if the
/// register of any is unreadable.
CpuList big_by_design(const CpuList& cpus, const std::string& cpu_folder) {
  CpuList big;
  for (const int cpu : cpus) {
    const uint64_t midr = read_number("regs/identification/midr_el1", cpu, cpu_folder);
    if (midr == 0) return cpus;
    if (!is_little_design(midr)) big.push_back(cpu);
  }
  return big.empty() ? cpus : big;
}

/// Returns the CPUs whose value in `file` is near the highest, or all of them if any lacks the
/// file.
CpuList fastest_by(const std::string& file, const CpuList& cpus, const std::string& cpu_folder) {
  // Cores of one kind differ by a few percent, from binning. Little ones lie a fifth or more below.
  constexpr uint64_t kSameClassPercent = 85;
  std::vector<uint64_t> speeds;
  for (const int cpu : cpus) {
    speeds.push_back(read_number(file, cpu, cpu_folder));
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
  // The core's design is the first test, because an Odroid N2's little cores have the faster clock,
  // and its Linux 4.9 predates capacities. Also, a single prime core must not leave out the other
  // big ones.
  CpuList by_design = big_by_design(cpus, cpu_folder);
  if (by_design.size() < cpus.size()) return by_design;
  // Unlike the frequency, Linux's cpu_capacity also counts work per cycle.
  CpuList by_capacity = fastest_by("cpu_capacity", cpus, cpu_folder);
  if (by_capacity.size() < cpus.size()) return by_capacity;
  return fastest_by("cpufreq/cpuinfo_max_freq", cpus, cpu_folder);
}

size_t default_thread_count() {
  return std::min<uint64_t>(big_cpus(allowed_cpus()).size(), cpu_quota());
}

CpuList cpus_for(size_t threads, const CpuList& cpus) {
  CpuList big = big_cpus(cpus);
  if (threads <= big.size()) return big;
  return cpus;
}

}  // namespace onnxc::runtime
