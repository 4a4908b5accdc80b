#pragma once

#include <map>
#include <string>

#include "runtime/cpu/kernel.h"
#include "runtime/support/bytes.h"
#include "runtime/support/memory.h"

namespace onnxc::runtime {

/// An ElfImage is a shared object that is loaded into anonymous memory, of which no page is both
/// writable and executable. Unlike `dlopen`, this needs no file, so it works where every writable
/// folder is `noexec`.
///
/// The object must be for this architecture and have a SysV hash table. It may have relative
/// relocations, but no imports, thread-local storage or constructors.
class ElfImage {
 public:
  /// Checks every offset in `file`, which need not outlive the image. Throws `Error`.
  explicit ElfImage(ByteView file);

  /// Throws `Error` if no such function is exported.
  Kernel kernel(const std::string& name) const;

 private:
  Pages memory_;
  std::map<std::string, Kernel> kernels_;
};

}  // namespace onnxc::runtime
