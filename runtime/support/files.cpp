#include "runtime/support/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <memory>

#include "runtime/support/error.h"

namespace onnxc::runtime {

Bytes read_whole_file(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  Bytes content;
  uint8_t chunk[4096];
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    const size_t count = std::fread(chunk, 1, sizeof chunk, file.get());
    content.insert(content.end(), chunk, chunk + count);
  }
  if (!file || std::ferror(file.get()) != 0) throw_errno(ErrorKind::Io, "cannot read " + path);
  return content;
}

void make_folders(const std::string& path, unsigned permissions) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string folder = path.substr(0, end);
    if (access(folder.c_str(), F_OK) != 0 && mkdir(folder.c_str(), permissions) != 0 &&
        errno != EEXIST) {
      throw_errno(ErrorKind::Io, "cannot make the folder " + folder);
    }
  }
}

PendingFile::PendingFile(std::string path, std::initializer_list<ByteView> pieces)
    : path_(std::move(path)),
      temporary_(path_ + "." + std::to_string(getpid()) + "-" +
                 std::to_string(std::chrono::steady_clock::now().time_since_epoch().count())) {
  if (struct stat status = {}; stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw Error(ErrorKind::Io, "cannot write " + path_ + ": it is not a regular file");
  }
  FILE* file = std::fopen(temporary_.c_str(), "wbxe");
  if (file == nullptr) throw_errno(ErrorKind::Io, "cannot write " + path_);
  bool whole = true;
  for (const ByteView piece : pieces) {
    whole = whole && (piece.empty() || std::fwrite(piece.data(), piece.size(), 1, file) == 1);
  }
  if (std::fclose(file) == 0 && whole) return;
  const int cause = errno;
  unlink(temporary_.c_str());
  errno = cause;
  throw_errno(ErrorKind::Io, "cannot write " + path_);
}

PendingFile::~PendingFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void PendingFile::commit() {
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0)
    throw_errno(ErrorKind::Io, "cannot write " + path_);
  temporary_.clear();
}

}  // namespace onnxc::runtime
