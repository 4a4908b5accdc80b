#include "runtime/opencl/program_cache.h"

#include <dirent.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <memory>

#include "runtime/support/checksum.h"
#include "runtime/support/code_file.h"
#include "runtime/support/error.h"
#include "runtime/support/files.h"

namespace onnxc::runtime::opencl {
namespace {

constexpr size_t kChecksumDigits = 16;
constexpr std::string_view kSuffix = ".onnxc-program";

/// Tells a cache entry by its name, since the folder may hold other programs' files too.
bool is_entry(std::string_view name) { return name.find(kSuffix) == kChecksumDigits; }

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

std::string ProgramCache::default_folder() {
  const std::string named = variable("ONNXC_OPENCL_CACHE");
  if (!named.empty()) return named == "off" ? "" : named;
  const std::string caches = variable("XDG_CACHE_HOME");
  if (!caches.empty() && caches[0] == '/') return caches + "/onnxc/opencl";
  const std::string home = variable("HOME");
  return home.empty() ? "" : home + "/.cache/onnxc/opencl";
}

std::optional<Bytes> ProgramCache::load(const std::string& key) const {
  if (!enabled()) return std::nullopt;
  const std::string path = path_of(key);
  const SharedBytes file = read_code_file(path);
  const std::optional<ByteView> binary = code_in(file.view, key);
  if (!binary) return std::nullopt;
  utimes(path.c_str(), nullptr);  // The time of modification records the last use.
  return Bytes(binary->begin(), binary->end());
}

void ProgramCache::store(const std::string& key, ByteView binary) const {
  const Bytes entry = make_code_file(key, binary);
  if (!enabled() || entry.size() > limit_bytes_) return;
  try {
    make_folders(folder_, S_IRWXU);
    remove_stale_partials(folder_);
    PendingFile file(path_of(key));
    file.append(entry);
    file.commit();
  } catch (const Error&) {
    return;  // A failed write only means that the next start builds from source again.
  }
  trim();
}

std::string ProgramCache::path_of(const std::string& key) const {
  return folder_ + "/" + to_hex(checksum(key)) + std::string(kSuffix);
}

void ProgramCache::trim() const {
  struct Entry {
    std::string path;
    uint64_t bytes;
  };
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder_.c_str()), closedir);
  if (!listing) return;
  std::multimap<std::pair<int64_t, int64_t>, Entry> by_last_use;
  uint64_t total = 0;
  while (const dirent* item = readdir(listing.get())) {
    const Entry entry = {folder_ + "/" + item->d_name, 0};
    struct stat status = {};
    if (!is_entry(item->d_name) || stat(entry.path.c_str(), &status) != 0) continue;
    by_last_use.insert({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, entry})->second.bytes =
        status.st_size;
    total += status.st_size;
  }
  for (const auto& [last_use, entry] : by_last_use) {
    if (total <= limit_bytes_) return;
    unlink(entry.path.c_str());
    total -= entry.bytes;
  }
}

}  // namespace onnxc::runtime::opencl
