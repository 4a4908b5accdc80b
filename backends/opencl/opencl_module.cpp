#include "backends/opencl/opencl_module.h"

#include <algorithm>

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

Module write_module(const std::vector<const Kernel*>& kernels) {
  std::vector<KernelText> texts(kernels.size());
  parallel_for(kernels.size(), [&](size_t i) { texts[i] = write_kernel(*kernels[i]); });

  Module module;
  std::string program(kPrelude);
  if (std::ranges::any_of(texts, &KernelText::uses_double)) {
    module.extensions.emplace_back("cl_khr_fp64");
    program += "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n";
  }
  for (const KernelText& kernel : texts) program += "\n" + kernel.text;
  module.bytes.assign(program.begin(), program.end());
  return module;
}

}  // namespace onnxc::opencl
