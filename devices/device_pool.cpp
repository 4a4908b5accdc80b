#include "devices/device_pool.h"

#include <future>

#include "support/quote.h"

namespace onnxc {

void keep_working_devices(DevicePool& devices, const std::function<void(Device&)>& check,
                          Console& console) {
  std::vector<std::future<void>> checks;
  for (const std::unique_ptr<Device>& device : devices)
    checks.push_back(std::async(std::launch::async, check, std::ref(*device)));

  size_t left = devices.size();
  for (size_t i = 0; i < devices.size(); ++i) {
    try {
      checks[i].get();
    } catch (const DeviceFailure& failure) {
      if (--left == 0) throw;
      console.warn(fmt::format("going on without {}: {}", quote(devices[i]->address().name),
                               failure.what()));
      devices[i].reset();
    }
  }
  std::erase(devices, nullptr);
}

}  // namespace onnxc
