#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace onnxc::runtime {

inline constexpr const char* kSystemCpuFolder = "/sys/devices/system/cpu";

/// A CpuList holds Linux's numbers of some CPUs, in ascending order.
using CpuList = std::vector<int>;

/// Returns the CPUs in the calling thread's affinity mask. The list is never empty.
CpuList allowed_cpus();

/// Asks to run the calling thread only on `cpus`. The system may decline.
void confine_thread_to(const CpuList& cpus);

/// If the calling thread is on `cpu`, moves it to another one in its mask. The mask stays the same.
void leave_cpu(int cpu);

/// Returns those of `cpus` that are not little cores, or all if the system does not tell them
/// apart.
CpuList big_cpus(const CpuList& cpus, const std::string& cpu_folder = kSystemCpuFolder);

/// Returns one thread for each big core that the calling thread may use, but no more than the CPU
/// quota pays for: threads beyond it would spend the quota on spinning, and then all be stopped
/// together.
size_t default_thread_count();

/// Returns where `threads` threads should run: on the big ones of `cpus` if there are enough, else
/// on all.
CpuList cpus_for(size_t threads, const CpuList& cpus);

}  // namespace onnxc::runtime
