#pragma once

#include <string>
#include <vector>

namespace onnxc::runtime {

inline constexpr const char* kSystemCpuFolder = "/sys/devices/system/cpu";

/// Linux's numbers of some CPUs, ascending.
using CpuList = std::vector<int>;

/// The calling thread's affinity mask. Never empty.
CpuList allowed_cpus();

/// Asks to run the calling thread only on `cpus`. The system may decline.
void confine_thread_to(const CpuList& cpus);

/// If the calling thread is on `cpu`, moves it to another one in its mask. The mask stays the same.
void leave_cpu(int cpu);

/// Those of `cpus` that are not little cores; all of them if the system does not tell them apart.
CpuList big_cpus(const CpuList& cpus, const std::string& cpu_folder = kSystemCpuFolder);

}  // namespace onnxc::runtime
