#include "devices/device_address.h"

#include "support/error.h"
#include "support/quote.h"

namespace onnxc {

DeviceAddress parse_device_address(const std::string& text,
                                   const std::filesystem::path& local_runner) {
  constexpr std::string_view kExec = "exec:";
  DeviceAddress address{.name = text, .local_runner = local_runner};
  try {
    if (text.starts_with(kSshScheme)) address.ssh = parse_ssh_address(text);
  } catch (const UserError& error) {
    throw UserError("cannot use the device {}: {}", quote(text), error.what());
  }
  if (text.starts_with(kExec))
    address.command = text.substr(0, text.find_last_not_of(" \t\r\n") + 1).substr(kExec.size());
  if (address.is_local() && text != "local")
    throw UserError(
        "cannot use the device {}: a device is `local`, `ssh://[USER@]HOST[:PORT][/FOLDER]`, or "
        "`exec:COMMAND` where COMMAND starts onnxc-runner",
        quote(text));
  return address;
}

}  // namespace onnxc
