#include "driver/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>
#include <random>
#include <utility>

#include "ir/error.h"
#include "tuner/interruption.h"

namespace onnxc {
namespace {

namespace fs = std::filesystem;

/// A file beside its destination, which it replaces only when it is complete.
class PendingFile {
 public:
  explicit PendingFile(const fs::path& path) : name_(path) {
    std::error_code ignored;  // Opening the file tells the cause.
    const fs::file_status status = fs::status(path, ignored);
    if (fs::exists(status) && !fs::is_regular_file(status)) {
      // A device or a pipe must be written to, not replaced.
      file_ = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    } else {
      destination_ = fs::exists(status) ? fs::canonical(path) : path;
      temporary_ =
          destination_.parent_path() / fmt::format(".onnxc-{:08x}.partial", std::random_device()());
      file_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    }
    if (file_ < 0) fail();
  }
  ~PendingFile() {
    if (file_ >= 0) close(file_);
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;

  void append(runtime::ByteView bytes) {
    for (size_t done = 0; done < bytes.size();) {
      const ssize_t written = write(file_, bytes.data() + done, bytes.size() - done);
      if (written < 0) fail();
      done += written;
    }
  }

  void commit() {
    if (close(std::exchange(file_, -1)) != 0) fail();
    if (!temporary_.empty() && rename(temporary_.c_str(), destination_.c_str()) != 0) fail();
    temporary_.clear();
  }

 private:
  [[noreturn]] void fail() const {
    if (errno == ENOENT)
      throw UserError("cannot write {}: its folder does not exist; create it first",
                      name_.string());
    throw UserError("cannot write {}: {}", name_.string(), std::strerror(errno));
  }

  fs::path name_;
  fs::path destination_;
  fs::path temporary_;
  int file_ = -1;
};

}  // namespace

std::string read_file(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  std::string content;
  std::array<char, 1 << 16> chunk{};
  ssize_t count = -1;
  while (file >= 0 && (count = read(file, chunk.data(), chunk.size())) > 0)
    content.append(chunk.data(), count);
  const int error = errno;
  close(file);
  if (count < 0) throw UserError("cannot read {}: {}", path.string(), std::strerror(error));
  return content;
}

bool is_tar_archive(const std::filesystem::path& path) {
  constexpr int kOffsetOfMagic = 257;
  std::string magic(5, '\0');
  std::ifstream(path, std::ios::binary).seekg(kOffsetOfMagic).read(magic.data(), std::ssize(magic));
  return magic == "ustar";
}

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw UserError("cannot make the folder {}: {}", path.string(), error.message());
}

void write_file(const fs::path& path,
                const std::function<void(const runtime::ByteSink&)>& produce) {
  const InterruptionScope interruptions;
  PendingFile file(path);
  produce([&](runtime::ByteView bytes) { file.append(bytes); });
  throw_if_interrupted();
  file.commit();
}

void write_file(const fs::path& path, const std::string& content) {
  write_file(path, [&](const runtime::ByteSink& sink) { sink(content); });
}

void check_writable(const fs::path& path) {
  std::error_code ignored;
  // Closing a pipe would tell its reader that nothing comes.
  if (!fs::is_fifo(path, ignored)) const PendingFile trial(path);
}

}  // namespace onnxc
