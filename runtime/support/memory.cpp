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

uint8_t* map(uint64_t size, int protection, int flags, int descriptor, const std::string& action) {
  if (size > PTRDIFF_MAX) throw Error(ErrorKind::OutOfMemory, action + ": too large to address");
  void* start = mmap(nullptr, size, protection, flags, descriptor, 0);
  if (start == MAP_FAILED) throw_errno(ErrorKind::Io, action);
  return static_cast<uint8_t*>(start);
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
  // Huge pages must be aligned, so a larger range is mapped, and then trimmed.
  const size_t slack = size >= kHugePageBytes && size <= PTRDIFF_MAX ? kHugePageBytes : 0;
  data_ = map(size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
              "cannot allocate " + std::to_string(size) + " bytes");
  if (slack == 0) return;
  const auto address = reinterpret_cast<uintptr_t>(data_);
  const size_t before = round_up(address, kHugePageBytes) - address;
  if (before != 0) munmap(data_, before);
  data_ += before;
  munmap(data_ + round_up(size_, page_bytes()), slack - before);
  madvise(data_, size_, MADV_HUGEPAGE);  // This is only advice, and small pages work too.
}

Pages& Pages::operator=(Pages&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

Pages::~Pages() {
  if (data_ != nullptr) munmap(data_, size_);
}

void Pages::fill(uint8_t value) { std::fill_n(data_, size_, value); }

void Pages::grow_to(uint64_t size) {
  if (size <= size_) return;
  *this = Pages();  // Free first: a board may lack room for the old and the new pages at once.
  *this = Pages(size);
}

void Pages::extend_to(uint64_t size) {
  if (size <= size_) return;
  Pages larger(size);
  if (data_ != nullptr) {
    // The old pages move to the new range, whose alignment suits huge pages.
    if (mremap(data_, size_, size, MREMAP_MAYMOVE | MREMAP_FIXED, larger.data_) == MAP_FAILED) {
      // A failed move may have unmapped its destination, which may be another thread's by now.
      larger.data_ = nullptr;
      larger = Pages(size);
      std::copy_n(data_, size_, larger.data_);
    } else {
      data_ = nullptr;
      if (size >= kHugePageBytes) madvise(larger.data_, size, MADV_HUGEPAGE);
    }
  }
  *this = std::move(larger);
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
  const std::shared_ptr<void> mapping(
      map(status.st_size, PROT_READ, MAP_PRIVATE, file.descriptor, "cannot map " + path),
      [size = status.st_size](void* start) { munmap(start, size); });
  return {ByteView(mapping.get(), status.st_size), mapping};
}

}  // namespace onnxc::runtime
