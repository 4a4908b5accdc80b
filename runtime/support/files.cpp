#include "runtime/support/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <memory>
#include <utility>

#include "runtime/support/checksum.h"
#include "runtime/support/error.h"

namespace onnxc::runtime {
namespace {

constexpr std::string_view kPartialPrefix = ".onnxc-";
constexpr size_t kPartialDigits = 8;
constexpr std::string_view kPartialSuffix = ".partial";

std::string new_partial_name() {
  static std::atomic<int> count = 0;
  const int64_t seed[] = {getpid(), ++count,
                          std::chrono::steady_clock::now().time_since_epoch().count()};
  const std::string digits = to_hex(checksum({seed, sizeof seed})).substr(0, kPartialDigits);
  return std::string(kPartialPrefix).append(digits).append(kPartialSuffix);
}

bool is_partial_name(std::string_view name) {
  const size_t end = kPartialPrefix.size() + kPartialDigits;
  return name.size() > end && name.substr(0, kPartialPrefix.size()) == kPartialPrefix &&
         name.substr(end) == kPartialSuffix;
}

/// Gives a new file the owner, group and mode of the `older` one. Only root may give a file away,
/// and others may choose only among their own groups. What the older file allowed its group is not
/// passed on to another one.
void take_rights(int descriptor, const struct stat& older) {
  const bool same_group = fchown(descriptor, older.st_uid, older.st_gid) == 0 ||
                          fchown(descriptor, static_cast<uid_t>(-1), older.st_gid) == 0;
  fchmod(descriptor, older.st_mode & (same_group ? 0777 : 0707));
}

}  // namespace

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

PendingFile::PendingFile(std::string path, std::string rights_from)
    : path_(std::move(path)), rights_from_(std::move(rights_from)) {
  struct stat status = {};
  if (stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode))
    throw Error(ErrorKind::Io, "cannot write " + path_ + ": it is not a regular file");
  // The older file may be private, so its successor is too until it has that file's mode.
  const mode_t mode = stat(rights_from_.c_str(), &status) == 0 ? 0600 : 0666;
  for (;;) {
    partial_ = path_.substr(0, path_.rfind('/') + 1) + new_partial_name();
    descriptor_ = open(partial_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor_ < 0) fail();
    flock(descriptor_, LOCK_EX);
    // Before we locked the file, another process may have removed it as stale.
    if (access(partial_.c_str(), F_OK) == 0) return;
    ::close(descriptor_);
  }
}

PendingFile::~PendingFile() {
  if (!partial_.empty()) unlink(partial_.c_str());
  if (descriptor_ >= 0) ::close(descriptor_);
}

void PendingFile::append(ByteView bytes) {
  if (!write_all(descriptor_, bytes)) fail();
}

void PendingFile::close() {
  finish_writing();
  ::close(std::exchange(descriptor_, -1));
}

void PendingFile::commit() {
  if (descriptor_ >= 0) finish_writing();
  if (std::rename(partial_.c_str(), path_.c_str()) != 0) fail();
  partial_.clear();
}

void PendingFile::finish_writing() {
  if (struct stat older = {}; stat(rights_from_.c_str(), &older) == 0)
    take_rights(descriptor_, older);
  // A network disk may report a failed write only on closing. Closing a copy keeps the lock.
  if (::close(fcntl(descriptor_, F_DUPFD_CLOEXEC, 0)) != 0) fail();
}

void PendingFile::fail() const {
  if (errno != ENOENT) throw_errno(ErrorKind::Io, "cannot write " + path_);
  throw Error(ErrorKind::Io,
              "cannot write " + path_ + ": its folder does not exist; create it first");
}

void remove_stale_partials(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) return;
  while (const dirent* entry = readdir(listing.get())) {
    if (!is_partial_name(entry->d_name)) continue;
    const int parent = dirfd(listing.get());
    const int file = openat(parent, entry->d_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) continue;
    if (flock(file, LOCK_SH | LOCK_NB) == 0) unlinkat(parent, entry->d_name, 0);
    close(file);
  }
}

bool write_all(int descriptor, ByteView bytes) {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t written = write(descriptor, bytes.data() + done, bytes.size() - done);
    if (written < 0) return false;
    done += written;
  }
  return true;
}

}  // namespace onnxc::runtime
