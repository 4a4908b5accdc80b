#include "runtime/cpu/cpu_features.h"

#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace onnxc::runtime {
namespace {

struct Feature {
  const char* name;
  bool present;
};

bool bit(uint64_t word, int index) { return (word >> index & 1) != 0; }

#if defined(__x86_64__)

struct Leaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;

  /// Reads a CPUID leaf. All registers stay zero if the CPU lacks it.
  explicit Leaf(unsigned number, unsigned part = 0) {
    __get_cpuid_count(number, part, &eax, &ebx, &ecx, &edx);
  }
};

/// Reads XCR0, which tells the registers that the operating system saves. The system may leave out
/// some that the CPU has.
uint32_t saved_registers(const Leaf& basic) {
  if (!bit(basic.ecx, 27)) return 0;  // Bit 27 is OSXSAVE, without which xgetbv faults.
  uint32_t low = 0;
  __asm__ volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}

std::vector<Feature> probe() {
  constexpr uint32_t kYmmState = 0x06;
  constexpr uint32_t kZmmState = 0xe6;
  const Leaf basic(1);
  const Leaf structured(7);
  const Leaf extended(0x80000001);
  const uint32_t saved = saved_registers(basic);
  const bool ymm = (saved & kYmmState) == kYmmState;
  const bool zmm = (saved & kZmmState) == kZmmState;
  return {{"sse4.2", bit(basic.ecx, 20)},
          {"popcnt", bit(basic.ecx, 23)},
          {"avx", ymm && bit(basic.ecx, 28)},
          {"avx2", ymm && bit(structured.ebx, 5)},
          {"fma", ymm && bit(basic.ecx, 12)},
          {"f16c", ymm && bit(basic.ecx, 29)},
          {"bmi", bit(structured.ebx, 3)},
          {"bmi2", bit(structured.ebx, 8)},
          {"lzcnt", bit(extended.ecx, 5)},
          {"movbe", bit(basic.ecx, 22)},
          {"avx512f", zmm && bit(structured.ebx, 16)},
          {"avx512bw", zmm && bit(structured.ebx, 30)},
          {"avx512cd", zmm && bit(structured.ebx, 28)},
          {"avx512dq", zmm && bit(structured.ebx, 17)},
          {"avx512vl", zmm && bit(structured.ebx, 31)},
          {"avx512vnni", zmm && bit(structured.ecx, 11)},
          {"avxvnni", ymm && structured.eax >= 1 && bit(Leaf(7, 1).eax, 4)}};
}

#elif defined(__aarch64__)

// The bits are Linux's HWCAP_* and HWCAP2_*, which old system headers lack.
std::vector<Feature> probe() {
  const uint64_t capabilities = getauxval(AT_HWCAP);
  return {{"neon", bit(capabilities, 1)},
          {"fullfp16", bit(capabilities, 9) && bit(capabilities, 10)},
          {"dotprod", bit(capabilities, 20)},
          {"i8mm", bit(getauxval(AT_HWCAP2), 13)}};
}

#else

std::vector<Feature> probe() {
  const uint64_t capabilities = getauxval(AT_HWCAP);
  return {{"neon", bit(capabilities, 12)},
          {"vfp4", bit(capabilities, 16)},
          {"hwdiv-arm", bit(capabilities, 17)}};
}

#endif

}  // namespace

std::vector<std::string> cpu_features() {
  std::vector<std::string> names;
  for (const Feature& feature : probe()) {
    if (feature.present) names.emplace_back(feature.name);
  }
  return names;
}

}  // namespace onnxc::runtime
