#include "runtime/support/code_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include "runtime/support/checksum.h"
#include "runtime/support/error.h"
#include "runtime/support/memory.h"

namespace onnxc::runtime {
namespace {

std::string header_for(const std::string& key, ByteView code) {
  return to_hex(checksum(code)) + "\n" + key + "\n";
}

}  // namespace

Bytes make_code_file(const std::string& key, ByteView code) {
  const std::string header = header_for(key, code);
  Bytes file(header.begin(), header.end());
  file.insert(file.end(), code.begin(), code.end());
  return file;
}

std::optional<ByteView> code_in(ByteView file, const std::string& key) {
  const size_t header_bytes = header_for(key, {}).size();
  if (file.size() < header_bytes) return std::nullopt;
  const ByteView code = file.slice(header_bytes, file.size() - header_bytes);
  if (file.slice(0, header_bytes).text() != header_for(key, code)) return std::nullopt;
  return code;
}

SharedBytes read_code_file(const std::string& path, uid_t trusted_user) {
  // We check the owner of a link and not that of its target, since the link's owner could redirect
  // it.
  struct stat status = {};
  if (lstat(path.c_str(), &status) != 0) return {};
  if (status.st_uid != geteuid() && status.st_uid != 0 && status.st_uid != trusted_user) return {};
  try {
    return file_bytes(path);
  } catch (const Error&) {
    return {};
  }
}

}  // namespace onnxc::runtime
