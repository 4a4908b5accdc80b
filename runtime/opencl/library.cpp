#include "runtime/opencl/library.h"

#include <dlfcn.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <tuple>

#include "runtime/support/error.h"
#include "runtime/support/text.h"

namespace onnxc::runtime::opencl {
namespace {

constexpr const char* kLibraryVariable = "ONNXC_OPENCL_LIBRARY";

/// The ICD loader comes first. Many boards have none, or no ICD file that leads it to the driver.
constexpr const char* kLibraryNames[] = {
    "libOpenCL.so.1",
    "libOpenCL.so",
    "libmali.so.1",
    "libmali.so",
    "libMali.so",
    "libGLES_mali.so",
#if defined(__arm__)
    "/usr/lib/arm-linux-gnueabihf/mali-egl/libOpenCL.so",
    "/usr/lib/arm-linux-gnueabihf/mali-egl/libmali.so",
    "/usr/lib/arm-linux-gnueabihf/mali/libmali.so",
    "/usr/lib/driver/libmali.so",
#elif defined(__aarch64__)
    "/usr/lib/aarch64-linux-gnu/mali-egl/libmali.so",
    "/usr/lib/aarch64-linux-gnu/mali/libmali.so",
    "/usr/lib/aarch64-linux-gnu/mali/libOpenCL.so.1",
#endif
};

struct Library {
  Api api;
  std::vector<FoundDevice> devices;
};

OpenClDescription describe(const Api& driver, PlatformHandle platform, DeviceHandle device) {
  const auto text = [&](DeviceInfo info) { return query_text(driver.device_info, device, info); };
  const auto narrow = [&](DeviceInfo info) {
    return query_number<uint32_t>(driver.device_info, device, info);
  };
  const auto wide = [&](DeviceInfo info) {
    return query_number<uint64_t>(driver.device_info, device, info);
  };
  OpenClDescription found;
  found.name = text(DeviceInfo::Name);
  found.vendor = text(DeviceInfo::Vendor);
  found.platform = query_text(driver.platform_info, platform, PlatformInfo::Name);
  found.version = text(DeviceInfo::Version);
  found.driver_version = text(DeviceInfo::DriverVersion);
  // A device that also claims to be a CPU is no GPU, since a simulator claims every type at once.
  found.is_gpu = (wide(DeviceInfo::Type) & (kDeviceTypeGpu | kDeviceTypeCpu)) == kDeviceTypeGpu;
  found.compute_units = narrow(DeviceInfo::ComputeUnits);
  found.clock_khz = narrow(DeviceInfo::ClockMegahertz) * 1000;
  found.max_work_group_size =
      query_number<size_t>(driver.device_info, device, DeviceInfo::MaxGroupSize);
  size_t item_sizes[16] = {};
  driver.device_info(device, DeviceInfo::MaxItemSizes, sizeof item_sizes, item_sizes, nullptr);
  if (item_sizes[0] != 0 && item_sizes[0] < found.max_work_group_size) {
    found.max_work_group_size = item_sizes[0];
  }
  found.local_memory_bytes = wide(DeviceInfo::LocalMemoryBytes);
  found.dedicated_local_memory = narrow(DeviceInfo::LocalMemoryType) == kDedicatedLocalMemory;
  found.memory_bytes = wide(DeviceInfo::MemoryBytes);
  found.max_allocation_bytes = wide(DeviceInfo::MaxAllocation);
  found.cache_bytes = wide(DeviceInfo::CacheBytes);
  found.float_vector_width = narrow(DeviceInfo::FloatVectorWidth);
  found.extensions = split(text(DeviceInfo::Extensions), ' ');
  found.simulated = found.platform == "Oclgrind";
  return found;
}

/// Returns what clGetPlatformIDs or clGetDeviceIDs lists. Both report an empty list as a failure.
template <typename Handle, typename Query, typename... Subject>
std::vector<Handle> query_list(Query query, Subject... subject) {
  uint32_t count = 0;
  if (query(subject..., 0, nullptr, &count) != Status::Success || count == 0) return {};
  std::vector<Handle> handles(count);
  if (query(subject..., count, handles.data(), nullptr) != Status::Success) return {};
  return handles;
}

/// Ranks a device for the default choice. The T628 is two devices of one name, so only their sizes
/// tell which is better. Between vendors, sizes mislead: an integrated GPU may count more units
/// than the graphics card beside it.
auto merit(const FoundDevice& found) {
  const OpenClDescription& device = found.description;
  return std::tuple(!device.simulated, device.is_gpu, found.has_own_memory,
                    uint64_t{device.compute_units} * std::max(device.clock_khz, 1U));
}

std::vector<FoundDevice> list_devices(const Api& driver) {
  std::vector<FoundDevice> devices;
  for (PlatformHandle platform : query_list<PlatformHandle>(driver.platforms)) {
    for (DeviceHandle handle : query_list<DeviceHandle>(driver.devices, platform, kDeviceTypeAll)) {
      if (query_number<uint32_t>(driver.device_info, handle, DeviceInfo::Available) == 0) continue;
      FoundDevice device = {platform, handle, describe(driver, platform, handle)};
      device.has_own_memory =
          query_number<uint32_t>(driver.device_info, handle, DeviceInfo::SharesHostMemory) == 0;
      const auto worse =
          std::find_if(devices.begin(), devices.end(),
                       [&](const FoundDevice& other) { return merit(other) < merit(device); });
      devices.insert(worse, std::move(device));
    }
  }
  return devices;
}

/// A Search tries libraries in turn. It keeps the best one, or else the reasons why none served.
class Search {
 public:
  /// A null name stands for what the process has loaded already, such as a preloaded Oclgrind.
  void try_library(const char* name) {
    void* handle = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
      const char* complaint = dlerror();
      if (name != nullptr && complaint != nullptr) note_complaint(name, complaint);
      return;
    }
    Library library;
    if (const char* missing = bind(handle, library.api)) {
      if (name != nullptr) unusable_.push_back(std::string(name) + " lacks " + missing);
      dlclose(handle);
      return;
    }
    library.devices = list_devices(library.api);
    if (library.devices.empty()) {
      if (name != nullptr) without_devices_.emplace_back(name);
    } else if (!best_ || library.devices[0].description.is_gpu) {
      best_ = std::move(library);
    }
  }

  bool has_device() const { return best_.has_value(); }
  bool has_gpu() const { return best_ && best_->devices[0].description.is_gpu; }

  Library result() {
    if (best_) return std::move(*best_);
    const std::string name_it = std::string("name the driver's library in ") + kLibraryVariable;
    const std::string unusable = join(unusable_, "; ");
    if (without_devices_.empty()) {
      throw Error(ErrorKind::Unsupported,
                  "found no OpenCL library: " + (unusable.empty() ? first_absence_ : unusable) +
                      "; install the GPU's OpenCL driver (on a Mali board, the vendor's libmali) "
                      "and the ICD loader (ocl-icd-libopencl1), or " +
                      name_it);
    }
    throw Error(ErrorKind::Unsupported,
                "found no OpenCL platform with a device through " + join(without_devices_) +
                    (unusable.empty() ? "" : ", and " + unusable) +
                    "; install the GPU's OpenCL driver and list it in /etc/OpenCL/vendors, or " +
                    name_it +
                    "; check that this user may open the GPU (/dev/mali0 usually needs the group "
                    "'video'); Mesa's driver also needs RUSTICL_ENABLE set");
  }

 private:
  /// Most of the libraries that we try do not exist. A library that is there and does not load is
  /// the one worth naming: a vendor's may need Wayland's or X11's, or be for another word size.
  void note_complaint(const std::string& name, const std::string& complaint) {
    const bool is_absent = complaint.find(name + ": ") != std::string::npos &&
                           complaint.find(std::strerror(ENOENT)) != std::string::npos;
    if (!is_absent) {
      unusable_.push_back(name + " does not load (" + complaint + ")");
    } else if (first_absence_.empty()) {
      first_absence_ = complaint;
    }
  }

  /// Returns the first symbol that the library lacks, or null.
  static const char* bind(void* handle, Api& driver) {
#define ONNXC_BIND(member, symbol, ...)                                              \
  driver.member = reinterpret_cast<decltype(driver.member)>(dlsym(handle, #symbol)); \
  if (driver.member == nullptr) return #symbol;
    ONNXC_OPENCL_FUNCTIONS(ONNXC_BIND)
#undef ONNXC_BIND
    return nullptr;
  }

  std::optional<Library> best_;
  std::string first_absence_;
  std::vector<std::string> unusable_;
  std::vector<std::string> without_devices_;
};

Library find_library() {
  Search search;
  // The variable names code to load, so a set-user-ID program must not obey it.
  if (const char* named = secure_getenv(kLibraryVariable); named != nullptr && *named != '\0') {
    search.try_library(named);
    return search.result();
  }
  search.try_library(nullptr);
  if (search.has_device()) return search.result();
  // We go on until a GPU is found, since the ICD loader may know only a CPU driver while the GPU's
  // driver has no ICD file.
  for (const char* name : kLibraryNames) {
    if (!search.has_gpu()) search.try_library(name);
  }
  return search.result();
}

const Library& library() {
  // The library is never destroyed, since a caller's static objects may release their modules after
  // ours are gone.
  static const Library* const loaded = new Library(find_library());
  return *loaded;
}

}  // namespace

const Api& api() { return library().api; }

const std::vector<FoundDevice>& found_devices() { return library().devices; }

const FoundDevice& found_device(size_t ordinal) {
  const std::vector<FoundDevice>& devices = found_devices();
  if (ordinal < devices.size()) return devices[ordinal];
  std::vector<std::string> names;
  names.reserve(devices.size());
  for (const FoundDevice& device : devices) {
    names.push_back(std::to_string(names.size()) + " ('" + device.description.name + "')");
  }
  throw Error(ErrorKind::InvalidArgument, "there is no OpenCL device " + std::to_string(ordinal) +
                                              ": this machine has " + join(names));
}

}  // namespace onnxc::runtime::opencl
