// Holds runtime/opencl/api.h against the Khronos headers. A wrong prototype or value does not
// compile. With this version, they declare nothing newer than OpenCL 1.1.

#define CL_TARGET_OPENCL_VERSION 110
#include <CL/cl.h>

#include <type_traits>

#include "runtime/opencl/api.h"

namespace onnxc::runtime::opencl {
namespace {

/// The standard's spelling of one of our types.
template <typename Ours>
struct Standard : std::type_identity<Ours> {};
template <typename Ours>
using Theirs = typename Standard<Ours>::type;

template <typename Enumeration>
  requires(std::is_enum_v<Enumeration> && !std::is_const_v<Enumeration>)
struct Standard<Enumeration> : std::underlying_type<Enumeration> {};
template <typename Pointee>
struct Standard<Pointee*> : std::type_identity<Theirs<Pointee>*> {};
template <typename Value>
struct Standard<const Value> : std::type_identity<const Theirs<Value>> {};
template <typename Result, typename... Parameters>
struct Standard<Result(Parameters...)> : std::type_identity<Theirs<Result>(Theirs<Parameters>...)> {
};

#define SPELLED(ours, theirs) \
  template <>                 \
  struct Standard<ours> : std::type_identity<theirs> {}
SPELLED(PlatformHandle, cl_platform_id);
SPELLED(DeviceHandle, cl_device_id);
SPELLED(ContextHandle, cl_context);
SPELLED(QueueHandle, cl_command_queue);
SPELLED(BufferHandle, cl_mem);
SPELLED(ProgramHandle, cl_program);
SPELLED(KernelHandle, cl_kernel);
SPELLED(EventHandle, cl_event);

#define SAME_PROTOTYPE(member, symbol, ...) \
  static_assert(std::is_same_v<Theirs<decltype(Api::member)>, decltype(&::symbol)>, #symbol);
ONNXC_OPENCL_FUNCTIONS(SAME_PROTOTYPE)

#define SAME(ours, theirs) static_assert(static_cast<int64_t>(ours) == (theirs))
#define SAME_STATUS(enumerator, name, value) SAME(Status::enumerator, name);
ONNXC_OPENCL_STATUSES(SAME_STATUS)
SAME(PlatformInfo::Name, CL_PLATFORM_NAME);
SAME(DeviceInfo::Type, CL_DEVICE_TYPE);
SAME(DeviceInfo::ComputeUnits, CL_DEVICE_MAX_COMPUTE_UNITS);
SAME(DeviceInfo::MaxGroupSize, CL_DEVICE_MAX_WORK_GROUP_SIZE);
SAME(DeviceInfo::MaxItemSizes, CL_DEVICE_MAX_WORK_ITEM_SIZES);
SAME(DeviceInfo::FloatVectorWidth, CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT);
SAME(DeviceInfo::ClockMegahertz, CL_DEVICE_MAX_CLOCK_FREQUENCY);
SAME(DeviceInfo::MaxAllocation, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
SAME(DeviceInfo::FloatAbilities, CL_DEVICE_SINGLE_FP_CONFIG);
SAME(DeviceInfo::CacheBytes, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE);
SAME(DeviceInfo::MemoryBytes, CL_DEVICE_GLOBAL_MEM_SIZE);
SAME(DeviceInfo::LocalMemoryType, CL_DEVICE_LOCAL_MEM_TYPE);
SAME(DeviceInfo::LocalMemoryBytes, CL_DEVICE_LOCAL_MEM_SIZE);
SAME(DeviceInfo::Available, CL_DEVICE_AVAILABLE);
SAME(DeviceInfo::Name, CL_DEVICE_NAME);
SAME(DeviceInfo::Vendor, CL_DEVICE_VENDOR);
SAME(DeviceInfo::DriverVersion, CL_DRIVER_VERSION);
SAME(DeviceInfo::Version, CL_DEVICE_VERSION);
SAME(DeviceInfo::Extensions, CL_DEVICE_EXTENSIONS);
SAME(DeviceInfo::SharesHostMemory, CL_DEVICE_HOST_UNIFIED_MEMORY);
SAME(ProgramInfo::BinarySizes, CL_PROGRAM_BINARY_SIZES);
SAME(ProgramInfo::Binaries, CL_PROGRAM_BINARIES);
SAME(BuildInfo::Log, CL_PROGRAM_BUILD_LOG);
SAME(KernelGroupInfo::MaxGroupSize, CL_KERNEL_WORK_GROUP_SIZE);
SAME(KernelGroupInfo::LocalMemoryBytes, CL_KERNEL_LOCAL_MEM_SIZE);
SAME(EventInfo::ExecutionStatus, CL_EVENT_COMMAND_EXECUTION_STATUS);
SAME(ProfilingInfo::Start, CL_PROFILING_COMMAND_START);
SAME(ProfilingInfo::End, CL_PROFILING_COMMAND_END);
SAME(kDeviceTypeCpu, CL_DEVICE_TYPE_CPU);
SAME(kDeviceTypeGpu, CL_DEVICE_TYPE_GPU);
SAME(kDeviceTypeAll, CL_DEVICE_TYPE_ALL);
SAME(kDedicatedLocalMemory, CL_LOCAL);
SAME(kContextPlatform, CL_CONTEXT_PLATFORM);
SAME(kQueueProfiling, CL_QUEUE_PROFILING_ENABLE);
SAME(kBufferReadWrite, CL_MEM_READ_WRITE);
SAME(kBufferReadOnly, CL_MEM_READ_ONLY);
SAME(kBufferHostVisible, CL_MEM_ALLOC_HOST_PTR);
SAME(kMapRead, CL_MAP_READ);
SAME(kMapWrite, CL_MAP_WRITE);
SAME(kBlocking, CL_TRUE);

}  // namespace
}  // namespace onnxc::runtime::opencl
