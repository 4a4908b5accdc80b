#include "backends/llvm/link.h"

#include <lld/Common/Driver.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <mutex>

#include "ir/error.h"

LLD_HAS_DRIVER(elf)

namespace onnxc {
namespace {

/// LLD reads and writes only files. Nothing is executed from here, so any mount serves.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    const char* chosen = std::getenv("TMPDIR");
    const std::string parent = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
    path_ = parent + "/onnxc-link-XXXXXX";
    if (mkdtemp(path_.data()) == nullptr)
      throw UserError("cannot make a folder in {}: {}; set TMPDIR to a writable folder", parent,
                      std::strerror(errno));
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::string file(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

void write_object(const std::string& path, const std::string& object) {
  std::ofstream file(path, std::ios::binary);
  file << object;
  file.close();
  if (!file)
    throw UserError("cannot write {}: {}; free some space, or set TMPDIR to another folder", path,
                    std::strerror(errno));
}

}  // namespace

std::vector<uint8_t> link_shared_object(const std::vector<std::string>& objects) {
  const TemporaryFolder folder;
  const std::string output = folder.file("module.so");
  std::vector<std::string> words{"ld.lld",  "-shared",           "-z",          "defs",        "-z",
                                 "norelro", "--hash-style=sysv", "--strip-all", "--threads=1", "-o",
                                 output};
  for (size_t i = 0; i < objects.size(); ++i) {
    words.push_back(folder.file(fmt::format("{}.o", i)));
    write_object(words.back(), objects[i]);
  }
  std::vector<const char*> arguments;
  arguments.reserve(words.size());
  for (const std::string& word : words) arguments.push_back(word.c_str());

  std::string messages;
  llvm::raw_string_ostream stream(messages);
  static std::mutex lld_has_global_state;
  const std::scoped_lock lock(lld_has_global_state);
  const lld::Result result = lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0 || !result.canRunAgain)
    throw InternalError("linking failed: " + messages);

  std::ifstream file(output, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace onnxc
