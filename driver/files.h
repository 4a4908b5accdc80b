#pragma once

// All of these throw UserError, which names the file and the cause.

#include <filesystem>
#include <functional>
#include <string>

#include "runtime/support/bytes.h"

namespace onnxc {

std::string read_file(const std::filesystem::path& path);

/// False also for a file that cannot be read.
bool is_tar_archive(const std::filesystem::path& path);

void make_folder(const std::filesystem::path& path);

/// Writes what `produce` gives to its sink. The file appears whole or not at all, and until then an
/// older one is untouched.
void write_file(const std::filesystem::path& path,
                const std::function<void(const runtime::ByteSink&)>& produce);
void write_file(const std::filesystem::path& path, const std::string& content);

/// Fails now if `write_file` would fail for want of a folder or of rights.
void check_writable(const std::filesystem::path& path);

}  // namespace onnxc
