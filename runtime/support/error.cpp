#include "runtime/support/error.h"

#include <cerrno>
#include <system_error>

namespace onnxc::runtime {

void throw_errno(ErrorKind kind, const std::string& action) {
  const int code = errno;
  throw Error(code == ENOMEM ? ErrorKind::OutOfMemory : kind,
              action + ": " + std::generic_category().message(code));
}

}  // namespace onnxc::runtime
