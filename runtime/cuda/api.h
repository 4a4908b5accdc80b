#pragma once

// The part of the CUDA driver API that the runtime uses, declared here so that building needs no
// Toolkit. tests/runtime/cuda_api_test.cpp holds every line against the Toolkit's headers.

#include <cstddef>

namespace onnxc::runtime::cuda {

using DevicePointer = unsigned long long;
using DeviceHandle = int;
using ContextHandle = struct OpaqueContext*;
using ModuleHandle = struct OpaqueModule*;
using FunctionHandle = struct OpaqueFunction*;
using StreamHandle = struct OpaqueStream*;
using EventHandle = struct OpaqueEvent*;
using GraphHandle = struct OpaqueGraph*;
using GraphNodeHandle = struct OpaqueGraphNode*;
using GraphExecHandle = struct OpaqueGraphExec*;

enum class Status {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  StubLibrary = 34,
  NoDevice = 100,
  NoBinaryForGpu = 209,
  EccUncorrectable = 214,
  InvalidPtx = 218,
  JitCompilerNotFound = 221,
  UnsupportedPtxVersion = 222,
  NotFound = 500,
  IllegalAddress = 700,
  LaunchOutOfResources = 701,
  LaunchTimeout = 702,
  Assert = 710,
  HardwareStackError = 714,
  IllegalInstruction = 715,
  MisalignedAddress = 716,
  InvalidAddressSpace = 717,
  InvalidPc = 718,
  LaunchFailed = 719,
  SystemDriverMismatch = 803,
};

enum class DeviceAttribute {
  ClockRate = 13,
  MultiprocessorCount = 16,
  ComputeCapabilityMajor = 75,
  ComputeCapabilityMinor = 76,
};

enum class FunctionAttribute {
  MaxThreadsPerBlock = 0,
  SharedSizeBytes = 1,
  NumRegs = 4,
  MaxDynamicSharedSizeBytes = 8,
};

enum class PointerAttribute { MemoryType = 2 };
enum class JitOption { ErrorLogBuffer = 5, ErrorLogBufferSizeBytes = 6 };
enum class CaptureMode { ThreadLocal = 1 };
enum class CaptureStatus { None = 0 };

inline constexpr unsigned kStreamDefault = 0;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDefault = 0;
inline constexpr unsigned kEventDisableTiming = 2;

// Each entry is X(member, symbol, parameters...). `dlsym` bypasses cuda.h's renaming, so a symbol
// is spelled as CUDA 10.2 exports it: a later version of the same name may take other arguments.
#define ONNXC_CUDA_CORE_FUNCTIONS(X)                                                           \
  X(init, cuInit, unsigned)                                                                    \
  X(driver_version, cuDriverGetVersion, int*)                                                  \
  X(error_string, cuGetErrorString, Status, const char**)                                      \
  X(device_count, cuDeviceGetCount, int*)                                                      \
  X(device_at, cuDeviceGet, DeviceHandle*, int)                                                \
  X(device_name, cuDeviceGetName, char*, int, DeviceHandle)                                    \
  X(device_attribute, cuDeviceGetAttribute, int*, DeviceAttribute, DeviceHandle)               \
  X(device_memory, cuDeviceTotalMem_v2, size_t*, DeviceHandle)                                 \
  X(retain_context, cuDevicePrimaryCtxRetain, ContextHandle*, DeviceHandle)                    \
  X(release_context, cuDevicePrimaryCtxRelease, DeviceHandle)                                  \
  X(push_context, cuCtxPushCurrent_v2, ContextHandle)                                          \
  X(pop_context, cuCtxPopCurrent_v2, ContextHandle*)                                           \
  X(load_module, cuModuleLoadDataEx, ModuleHandle*, const void*, unsigned, JitOption*, void**) \
  X(unload_module, cuModuleUnload, ModuleHandle)                                               \
  X(find_function, cuModuleGetFunction, FunctionHandle*, ModuleHandle, const char*)            \
  X(function_attribute, cuFuncGetAttribute, int*, FunctionAttribute, FunctionHandle)           \
  X(set_function_attribute, cuFuncSetAttribute, FunctionHandle, FunctionAttribute, int)        \
  X(allocate, cuMemAlloc_v2, DevicePointer*, size_t)                                           \
  X(free, cuMemFree_v2, DevicePointer)                                                         \
  X(pointer_attribute, cuPointerGetAttribute, void*, PointerAttribute, DevicePointer)          \
  X(fill, cuMemsetD8_v2, DevicePointer, unsigned char, size_t)                                 \
  X(upload, cuMemcpyHtoDAsync_v2, DevicePointer, const void*, size_t, StreamHandle)            \
  X(download, cuMemcpyDtoHAsync_v2, void*, DevicePointer, size_t, StreamHandle)                \
  X(create_stream, cuStreamCreate, StreamHandle*, unsigned)                                    \
  X(destroy_stream, cuStreamDestroy_v2, StreamHandle)                                          \
  X(synchronize_stream, cuStreamSynchronize, StreamHandle)                                     \
  X(stream_wait_event, cuStreamWaitEvent, StreamHandle, EventHandle, unsigned)                 \
  X(create_event, cuEventCreate, EventHandle*, unsigned)                                       \
  X(destroy_event, cuEventDestroy_v2, EventHandle)                                             \
  X(record_event, cuEventRecord, EventHandle, StreamHandle)                                    \
  X(synchronize_event, cuEventSynchronize, EventHandle)                                        \
  X(elapsed_milliseconds, cuEventElapsedTime, float*, EventHandle, EventHandle)                \
  X(launch_kernel, cuLaunchKernel, FunctionHandle, unsigned, unsigned, unsigned, unsigned,     \
    unsigned, unsigned, unsigned, StreamHandle, void**, void**)

// The runtime does without these on a driver before CUDA 10.1.
#define ONNXC_CUDA_GRAPH_FUNCTIONS(X)                                                              \
  X(begin_capture, cuStreamBeginCapture_v2, StreamHandle, CaptureMode)                             \
  X(end_capture, cuStreamEndCapture, StreamHandle, GraphHandle*)                                   \
  X(capture_status, cuStreamIsCapturing, StreamHandle, CaptureStatus*)                             \
  X(destroy_graph, cuGraphDestroy, GraphHandle)                                                    \
  X(instantiate_graph, cuGraphInstantiate, GraphExecHandle*, GraphHandle, GraphNodeHandle*, char*, \
    size_t)                                                                                        \
  X(destroy_graph_exec, cuGraphExecDestroy, GraphExecHandle)                                       \
  X(launch_graph, cuGraphLaunch, GraphExecHandle, StreamHandle)

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `member` is a declarator.
#define ONNXC_DECLARE(member, symbol, ...) Status (*member)(__VA_ARGS__) = nullptr;
  ONNXC_CUDA_CORE_FUNCTIONS(ONNXC_DECLARE)
  ONNXC_CUDA_GRAPH_FUNCTIONS(ONNXC_DECLARE)
#undef ONNXC_DECLARE

  bool has_graphs = true;
};

}  // namespace onnxc::runtime::cuda
