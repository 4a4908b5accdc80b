#include "backends/opencl/opencl_module.h"

#include <algorithm>

#include "backends/opencl/half_prelude.h"
#include "backends/opencl/kernel_writer.h"
#include "backends/parallel_for.h"

namespace onnxc::opencl {
namespace {

constexpr std::string_view kPrelude = R"(// Written by onnxc.

// Where a driver grants only ONNXC_MAX_GROUP work-items, they take turns at a block's threads.
enum { turn = 0 };
#ifdef ONNXC_MAX_GROUP
#define GROUP(threads) (threads < ONNXC_MAX_GROUP ? threads : ONNXC_MAX_GROUP)
#define EACH_THREAD(threads) \
  for (int turn = 0, thread = get_local_id(0); thread < threads; ++turn, thread += GROUP(threads))
#else
#define GROUP(threads) threads
#define EACH_THREAD(threads)
#endif
#define TURNS(threads) ((threads + GROUP(threads) - 1) / GROUP(threads))

// Of indices that are not negative, which costs less.
#define QUOTIENT(a, b) ((int)((uint)(a) / (b)))
#define REMAINDER(a, b) ((int)((uint)(a) % (b)))

#define ALIGNED __attribute__((aligned(16)))
)";

}  // namespace

Module write_module(const std::vector<const Kernel*>& kernels, const Target& target) {
  std::vector<KernelText> texts(kernels.size());
  parallel_for(kernels.size(), [&](size_t i) { texts[i] = write_kernel(*kernels[i]); });

  Module module;
  std::string program(kPrelude);
  const auto is_used = [&](ElementType type) {
    return std::ranges::any_of(texts,
                               [&](const KernelText& one) { return one.types.contains(type); });
  };
  if (is_used(ElementType::Float16)) program += half_prelude(target.computes_halves());
  if (is_used(ElementType::Float64)) {
    module.extensions.emplace_back("cl_khr_fp64");
    program += "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n";
  }
  for (const KernelText& kernel : texts) program += "\n" + kernel.text;
  module.bytes.assign(program.begin(), program.end());
  return module;
}

}  // namespace onnxc::opencl
