#include "support/files.h"

#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>

#include "runtime/support/error.h"
#include "runtime/support/files.h"
#include "support/descriptor.h"
#include "support/error.h"
#include "support/interruption.h"

namespace onnxc {
namespace {

namespace fs = std::filesystem;

/// A device or a pipe must be written to, not replaced. A folder is refused on opening.
bool is_special_file(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored) && !fs::is_regular_file(path, ignored);
}

void write_in_place(const fs::path& path, const FileContent& produce) {
  const auto fail = [&] {
    throw UserError("cannot write {}: {}", path.string(), std::strerror(errno));
  };
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (file.get() < 0) fail();
  produce([&](runtime::ByteView bytes) {
    if (!runtime::write_all(file.get(), bytes)) fail();
  });
}

/// Calls `use` with a file that is to take the place of `path`, or of what that is a link to.
void with_pending_file(const fs::path& path,
                       const std::function<void(runtime::PendingFile&)>& use) {
  std::error_code ignored;
  const bool is_link = fs::is_symlink(path, ignored) && fs::exists(path, ignored);
  const fs::path destination = is_link ? fs::canonical(path) : path;
  runtime::remove_stale_partials(fs::absolute(destination).parent_path());
  try {
    runtime::PendingFile file(destination);
    use(file);
  } catch (const runtime::Error& error) {
    throw UserError("{}", error.what());
  }
}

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

std::string read_start(const fs::path& path, size_t bytes) {
  // Reading a pipe would take its bytes away, or wait for them.
  if (is_special_file(path)) return "";
  std::string start(bytes, '\0');
  start.resize(
      std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start)).gcount());
  return start;
}

bool has_extension(const fs::path& path, const char* extension) {
  return strcasecmp(path.extension().c_str(), extension) == 0;
}

bool is_same_file(const fs::path& one, const fs::path& other) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(one), ignored) ==
             fs::weakly_canonical(fs::absolute(other), ignored) ||
         fs::equivalent(one, other, ignored);
}

bool holds_data(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && fs::file_size(path, ignored) > 0;
}

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw UserError("cannot make the folder {}: {}", path.string(), error.message());
}

void write_file(const fs::path& path, const FileContent& produce) {
  const InterruptionScope interruptions;
  if (is_special_file(path)) {
    write_in_place(path, produce);
    return throw_if_interrupted();
  }
  with_pending_file(path, [&](runtime::PendingFile& file) {
    produce([&](runtime::ByteView bytes) { file.append(bytes); });
    throw_if_interrupted();
    file.commit();
  });
}

void write_file(const fs::path& path, const std::string& content) {
  write_file(path, [&](const runtime::ByteSink& sink) { sink(content); });
}

void check_writable(const fs::path& path) {
  std::error_code ignored;
  // A pipe is not opened, because closing it would tell its reader that nothing comes.
  if (fs::is_fifo(path, ignored)) return;
  if (is_special_file(path)) return write_in_place(path, [](const runtime::ByteSink&) {});
  with_pending_file(path, [](runtime::PendingFile&) {});
}

}  // namespace onnxc
