#include "runtime/support/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "runtime/support/error.h"

namespace onnxc::runtime {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20;

std::shared_ptr<void> map(uint64_t size, int protection, int flags, int descriptor,
                          const std::string& action) {
  if (size > PTRDIFF_MAX) throw Error(ErrorKind::OutOfMemory, action + ": too large to address");
  void* start = mmap(nullptr, size, protection, flags, descriptor, 0);
  if (start == MAP_FAILED) throw_errno(ErrorKind::Io, action);
  return {start, [size](void* mapping) { munmap(mapping, size); }};
}

struct OpenFile {
  int descriptor;
  ~OpenFile() {
    if (descriptor >= 0) close(descriptor);
  }
};

SharedBytes read_to_pages(int descriptor, uint64_t size, const std::string& path) {
  const auto pages = std::make_shared<Pages>(size);
  size_t done = 0;
  while (done < size) {
    const ssize_t count = read(descriptor, pages->data() + done, size - done);
    if (count == 0) break;  // The file has shrunk since it was opened.
    if (count > 0) {
      done += count;
    } else if (errno != EINTR) {
      throw_errno(ErrorKind::Io, "cannot read " + path);
    }
  }
  return {pages->view().slice(0, done), pages};
}

}  // namespace

size_t page_bytes() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

Pages::Pages(uint64_t size) : size_(size) {
  if (size == 0) return;
  // Huge pages must be aligned. The slack that allows it is never touched, so it costs no memory.
  const bool huge = size >= kHugePageBytes && size <= PTRDIFF_MAX;
  mapping_ =
      map(huge ? size + kHugePageBytes : size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
          -1, "cannot allocate " + std::to_string(size) + " bytes");
  data_ = static_cast<uint8_t*>(mapping_.get());
  if (!huge) return;
  const auto address = reinterpret_cast<uintptr_t>(data_);
  data_ += round_up(address, kHugePageBytes) - address;
  madvise(data_, size_, MADV_HUGEPAGE);  // This is only advice, and small pages work too.
}

void Pages::fill(uint8_t value) { std::fill_n(data_, size_, value); }

void Pages::grow_to(uint64_t size) {
  if (size <= size_) return;
  *this = Pages();  // Free first: a board may lack room for the old and the new pages at once.
  *this = Pages(size);
}

SharedBytes copy_to_pages(ByteView bytes) {
  const auto pages = std::make_shared<Pages>(bytes.size());
  std::copy(bytes.begin(), bytes.end(), pages->data());
  return {pages->view(), pages};
}

SharedBytes file_bytes(const std::string& path, FileAccess access) {
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  const OpenFile file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status = {};
  if (file.descriptor < 0 || fstat(file.descriptor, &status) != 0) {
    throw_errno(ErrorKind::Io, "cannot open " + path);
  }
  if (!S_ISREG(status.st_mode)) throw Error(ErrorKind::Io, path + " is not a regular file");
  if (status.st_size == 0) return {};
  if (access == FileAccess::Copy) return read_to_pages(file.descriptor, status.st_size, path);
  const auto mapping =
      map(status.st_size, PROT_READ, MAP_PRIVATE, file.descriptor, "cannot map " + path);
  return {ByteView(mapping.get(), status.st_size), mapping};
}

}  // namespace onnxc::runtime
