#pragma once

// This file declares the part of OpenCL 1.1 that the runtime uses, so that building needs no SDK.
// tests/runtime/opencl_api_test.cpp checks every line against the Khronos headers.

#include <cstddef>
#include <cstdint>

namespace onnxc::runtime::opencl {

using PlatformHandle = struct OpaquePlatform*;
using DeviceHandle = struct OpaqueDevice*;
using ContextHandle = struct OpaqueClContext*;
using QueueHandle = struct OpaqueQueue*;
using BufferHandle = struct OpaqueBuffer*;
using ProgramHandle = struct OpaqueProgram*;
using KernelHandle = struct OpaqueKernel*;
using EventHandle = struct OpaqueClEvent*;

using ContextCallback = void (*)(const char*, const void*, size_t, void*);
using BuildCallback = void (*)(ProgramHandle, void*);

// Each entry is X(enumerator, the standard's name, value).
#define ONNXC_OPENCL_STATUSES(X)                                   \
  X(Success, CL_SUCCESS, 0)                                        \
  X(DeviceNotAvailable, CL_DEVICE_NOT_AVAILABLE, -2)               \
  X(CompilerNotAvailable, CL_COMPILER_NOT_AVAILABLE, -3)           \
  X(AllocationFailure, CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)       \
  X(OutOfResources, CL_OUT_OF_RESOURCES, -5)                       \
  X(OutOfHostMemory, CL_OUT_OF_HOST_MEMORY, -6)                    \
  X(BuildFailure, CL_BUILD_PROGRAM_FAILURE, -11)                   \
  X(MapFailure, CL_MAP_FAILURE, -12)                               \
  X(WaitFailed, CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, -14) \
  X(InvalidValue, CL_INVALID_VALUE, -30)                           \
  X(InvalidQueue, CL_INVALID_COMMAND_QUEUE, -36)                   \
  X(InvalidBuffer, CL_INVALID_MEM_OBJECT, -38)                     \
  X(InvalidBinary, CL_INVALID_BINARY, -42)                         \
  X(InvalidBuildOptions, CL_INVALID_BUILD_OPTIONS, -43)            \
  X(InvalidKernelName, CL_INVALID_KERNEL_NAME, -46)                \
  X(InvalidArgumentIndex, CL_INVALID_ARG_INDEX, -49)               \
  X(InvalidArgumentValue, CL_INVALID_ARG_VALUE, -50)               \
  X(InvalidArgumentSize, CL_INVALID_ARG_SIZE, -51)                 \
  X(InvalidArguments, CL_INVALID_KERNEL_ARGS, -52)                 \
  X(InvalidGroupSize, CL_INVALID_WORK_GROUP_SIZE, -54)             \
  X(InvalidItemSize, CL_INVALID_WORK_ITEM_SIZE, -55)               \
  X(InvalidBufferSize, CL_INVALID_BUFFER_SIZE, -61)

enum class Status : int32_t {
#define ONNXC_DECLARE(enumerator, name, value) enumerator = (value),
  ONNXC_OPENCL_STATUSES(ONNXC_DECLARE)
#undef ONNXC_DECLARE
};

enum class PlatformInfo : uint32_t { Name = 0x0902 };

enum class DeviceInfo : uint32_t {
  Type = 0x1000,
  ComputeUnits = 0x1002,
  MaxGroupSize = 0x1004,
  MaxItemSizes = 0x1005,
  FloatVectorWidth = 0x100A,
  ClockMegahertz = 0x100C,
  MaxAllocation = 0x1010,
  FloatAbilities = 0x101B,
  CacheBytes = 0x101E,
  MemoryBytes = 0x101F,
  LocalMemoryType = 0x1022,
  LocalMemoryBytes = 0x1023,
  Available = 0x1027,
  Name = 0x102B,
  Vendor = 0x102C,
  DriverVersion = 0x102D,
  Version = 0x102F,
  Extensions = 0x1030,
  SharesHostMemory = 0x1035,
};

enum class ProgramInfo : uint32_t { BinarySizes = 0x1165, Binaries = 0x1166 };
enum class BuildInfo : uint32_t { Log = 0x1183 };
enum class KernelGroupInfo : uint32_t { MaxGroupSize = 0x11B0, LocalMemoryBytes = 0x11B2 };
enum class EventInfo : uint32_t { ExecutionStatus = 0x11D3 };
enum class ProfilingInfo : uint32_t { Start = 0x1282, End = 0x1283 };

inline constexpr uint64_t kDeviceTypeCpu = 1 << 1;
inline constexpr uint64_t kDeviceTypeGpu = 1 << 2;
inline constexpr uint64_t kDeviceTypeAll = 0xFFFFFFFF;
inline constexpr uint32_t kDedicatedLocalMemory = 1;
/// This flag exists since OpenCL 1.2.
inline constexpr uint64_t kCorrectlyRoundedDivision = 1 << 7;
inline constexpr intptr_t kContextPlatform = 0x1084;
inline constexpr uint64_t kQueueProfiling = 1 << 1;
inline constexpr uint64_t kBufferReadWrite = 1 << 0;
inline constexpr uint64_t kBufferReadOnly = 1 << 2;
inline constexpr uint64_t kBufferHostVisible = 1 << 4;
inline constexpr uint64_t kMapRead = 1 << 0;
inline constexpr uint64_t kMapWrite = 1 << 1;
inline constexpr uint32_t kBlocking = 1;
inline constexpr uint32_t kNonBlocking = 0;

// Each entry is X(member, symbol, result, parameters...).
#define ONNXC_OPENCL_FUNCTIONS(X)                                                                  \
  X(platforms, clGetPlatformIDs, Status, uint32_t, PlatformHandle*, uint32_t*)                     \
  X(platform_info, clGetPlatformInfo, Status, PlatformHandle, PlatformInfo, size_t, void*,         \
    size_t*)                                                                                       \
  X(devices, clGetDeviceIDs, Status, PlatformHandle, uint64_t, uint32_t, DeviceHandle*, uint32_t*) \
  X(device_info, clGetDeviceInfo, Status, DeviceHandle, DeviceInfo, size_t, void*, size_t*)        \
  X(create_context, clCreateContext, ContextHandle, const intptr_t*, uint32_t,                     \
    const DeviceHandle*, ContextCallback, void*, Status*)                                          \
  X(create_queue, clCreateCommandQueue, QueueHandle, ContextHandle, DeviceHandle, uint64_t,        \
    Status*)                                                                                       \
  X(release_queue, clReleaseCommandQueue, Status, QueueHandle)                                     \
  X(flush, clFlush, Status, QueueHandle)                                                           \
  X(finish, clFinish, Status, QueueHandle)                                                         \
  X(create_buffer, clCreateBuffer, BufferHandle, ContextHandle, uint64_t, size_t, void*, Status*)  \
  X(release_buffer, clReleaseMemObject, Status, BufferHandle)                                      \
  X(read_buffer, clEnqueueReadBuffer, Status, QueueHandle, BufferHandle, uint32_t, size_t, size_t, \
    void*, uint32_t, const EventHandle*, EventHandle*)                                             \
  X(copy_buffer, clEnqueueCopyBuffer, Status, QueueHandle, BufferHandle, BufferHandle, size_t,     \
    size_t, size_t, uint32_t, const EventHandle*, EventHandle*)                                    \
  X(map, clEnqueueMapBuffer, void*, QueueHandle, BufferHandle, uint32_t, uint64_t, size_t, size_t, \
    uint32_t, const EventHandle*, EventHandle*, Status*)                                           \
  X(unmap, clEnqueueUnmapMemObject, Status, QueueHandle, BufferHandle, void*, uint32_t,            \
    const EventHandle*, EventHandle*)                                                              \
  X(program_from_source, clCreateProgramWithSource, ProgramHandle, ContextHandle, uint32_t,        \
    const char**, const size_t*, Status*)                                                          \
  X(program_from_binary, clCreateProgramWithBinary, ProgramHandle, ContextHandle, uint32_t,        \
    const DeviceHandle*, const size_t*, const unsigned char**, Status*, Status*)                   \
  X(build_program, clBuildProgram, Status, ProgramHandle, uint32_t, const DeviceHandle*,           \
    const char*, BuildCallback, void*)                                                             \
  X(program_info, clGetProgramInfo, Status, ProgramHandle, ProgramInfo, size_t, void*, size_t*)    \
  X(build_info, clGetProgramBuildInfo, Status, ProgramHandle, DeviceHandle, BuildInfo, size_t,     \
    void*, size_t*)                                                                                \
  X(release_program, clReleaseProgram, Status, ProgramHandle)                                      \
  X(create_kernel, clCreateKernel, KernelHandle, ProgramHandle, const char*, Status*)              \
  X(kernel_group_info, clGetKernelWorkGroupInfo, Status, KernelHandle, DeviceHandle,               \
    KernelGroupInfo, size_t, void*, size_t*)                                                       \
  X(set_argument, clSetKernelArg, Status, KernelHandle, uint32_t, size_t, const void*)             \
  X(release_kernel, clReleaseKernel, Status, KernelHandle)                                         \
  X(enqueue_kernel, clEnqueueNDRangeKernel, Status, QueueHandle, KernelHandle, uint32_t,           \
    const size_t*, const size_t*, const size_t*, uint32_t, const EventHandle*, EventHandle*)       \
  X(event_info, clGetEventInfo, Status, EventHandle, EventInfo, size_t, void*, size_t*)            \
  X(profiling_info, clGetEventProfilingInfo, Status, EventHandle, ProfilingInfo, size_t, void*,    \
    size_t*)                                                                                       \
  X(release_event, clReleaseEvent, Status, EventHandle)

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `member` is a declarator.
#define ONNXC_DECLARE(member, symbol, Result, ...) Result (*member)(__VA_ARGS__) = nullptr;
  ONNXC_OPENCL_FUNCTIONS(ONNXC_DECLARE)
#undef ONNXC_DECLARE
};

}  // namespace onnxc::runtime::opencl
