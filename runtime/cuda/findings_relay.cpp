#include "runtime/cuda/findings_relay.h"

#include <algorithm>

#include "runtime/format/manifest.h"

namespace onnxc::runtime::cuda {

static_assert(kNoFinding == INT64_MIN, "the kernel compares with this");

// The kernel does, for each thread i below count: if (source[i] != kNoFinding) destination[i] =
// source[i].
const char* const FindingsRelay::kPtx = R"(
.visible .entry onnxc_relay_findings(.param .u64 source, .param .u64 destination, .param .u64 count)
{
  .reg .pred %skip;
  .reg .b32 %block, %threads, %thread;
  .reg .b64 %i, %count, %offset, %address, %finding;
  mov.u32 %block, %ctaid.x;
  mov.u32 %threads, %ntid.x;
  mov.u32 %thread, %tid.x;
  mad.lo.u32 %thread, %block, %threads, %thread;
  cvt.u64.u32 %i, %thread;
  ld.param.u64 %count, [count];
  setp.ge.u64 %skip, %i, %count;
  @%skip bra DONE;
  shl.b64 %offset, %i, 3;
  ld.param.u64 %address, [source];
  add.u64 %address, %address, %offset;
  ld.global.u64 %finding, [%address];
  setp.eq.u64 %skip, %finding, 0x8000000000000000;
  @%skip bra DONE;
  ld.param.u64 %address, [destination];
  add.u64 %address, %address, %offset;
  st.global.u64 [%address], %finding;
DONE:
  ret;
}
)";

FindingsRelay::FindingsRelay(const Context& context, FunctionHandle kernel, size_t count)
    : kernel_(kernel), count_(count), host_(context) {
  if (count == 0) return;
  constexpr std::string_view kAction = "allocate pinned memory for the checks of indices";
  check(api().allocate_host(host_.out(), count * sizeof kNoFinding), kAction);
  check(api().device_address(&host_on_device_, host_.get(), 0), kAction);
  std::fill_n(on_host(), count, kNoFinding);
}

void FindingsRelay::launch(DevicePointer findings, StreamHandle stream) {
  constexpr unsigned kThreads = 64;
  const auto blocks = static_cast<unsigned>((count_ + kThreads - 1) / kThreads);
  void* arguments[] = {&findings, &host_on_device_, &count_};
  check(api().launch_kernel(kernel_, blocks, 1, 1, kThreads, 1, 1, 0, stream, arguments, nullptr),
        "report the checks of indices");
}

}  // namespace onnxc::runtime::cuda
