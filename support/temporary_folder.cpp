#include "support/temporary_folder.h"

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "support/error.h"

namespace onnxc {

TemporaryFolder::TemporaryFolder() {
  const char* chosen = std::getenv("TMPDIR");
  const std::string parent = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  path_ = parent + "/onnxc-XXXXXX";
  if (mkdtemp(path_.data()) == nullptr)
    throw UserError("cannot make a folder in {}: {}; set TMPDIR to a writable folder", parent,
                    std::strerror(errno));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(const std::string& name, std::string_view content) const {
  std::string path = file(name);
  std::ofstream stream(path, std::ios::binary);
  stream << content;
  stream.close();
  if (!stream)
    throw UserError("cannot write {}: {}; free some space, or set TMPDIR to another folder", path,
                    std::strerror(errno));
  return path;
}

}  // namespace onnxc
