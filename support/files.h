#pragma once

// All of these throw UserError, which names the file and the cause.

#include <filesystem>
#include <functional>
#include <string>

#include "runtime/support/bytes.h"

namespace onnxc {

std::string read_file(const std::filesystem::path& path);

/// At most so many bytes of a regular file; nothing if it cannot be read.
std::string read_start(const std::filesystem::path& path, size_t bytes);

/// In either case of letters, as Windows has it. `extension` includes its dot.
bool has_extension(const std::filesystem::path& path, const char* extension);

/// The file need not exist yet.
bool is_same_file(const std::filesystem::path& one, const std::filesystem::path& other);

/// Whether writing to `path` would lose anything.
bool holds_data(const std::filesystem::path& path);

void make_folder(const std::filesystem::path& path);

/// Gives a file's bytes to the sink.
using FileContent = std::function<void(const runtime::ByteSink&)>;

/// The file appears whole or not at all, and until then an older one is untouched. It keeps that
/// one's mode. What killed writers left in the folder is removed.
void write_file(const std::filesystem::path& path, const FileContent& produce);
void write_file(const std::filesystem::path& path, const std::string& content);

/// Fails now if `write_file` would fail for want of a folder or of rights.
void check_writable(const std::filesystem::path& path);

}  // namespace onnxc
