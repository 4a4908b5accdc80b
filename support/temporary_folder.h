#pragma once

#include <string>
#include <string_view>

namespace onnxc {

/// A TemporaryFolder serves tools that read and write only files, and is removed with its content.
/// Nothing is executed from it, so any mount serves. All functions throw UserError.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::string& path() const { return path_; }
  std::string file(const std::string& name) const { return path_ + "/" + name; }
  /// Writes a file into the folder, and returns its path.
  std::string write(const std::string& name, std::string_view content) const;

 private:
  std::string path_;
};

}  // namespace onnxc
