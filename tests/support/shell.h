#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "support/temporary_folder.h"

namespace onnxc::test {

struct Outcome {
  int status = 0;  ///< As a shell gives it: 128 + N after signal N.
  std::string output;
  std::string errors;
};

/// A temporary folder in which to run commands as a user would, with onnxc on the PATH.
class Workspace {
 public:
  Workspace();

  std::filesystem::path operator/(const std::string& name) const {
    return folder_.file("work") / std::filesystem::path(name);
  }

  Outcome shell(const std::string& script) const;
  Outcome onnxc(const std::vector<std::string>& words) const;

  std::string read(const std::string& name) const;
  void write(const std::string& name, const std::string& content) const;
  /// Sorted.
  std::vector<std::string> files() const;

 private:
  TemporaryFolder folder_;
};

/// The path of a file under models/.
inline std::string bundled(const std::string& name) { return SOURCE_FOLDER "/models/" + name; }

size_t count_of(const std::string& text, const std::string& part);

}  // namespace onnxc::test
