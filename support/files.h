#pragma once

// These functions throw UserError, which names the file and the cause.

#include <filesystem>
#include <functional>
#include <string>

#include "runtime/support/bytes.h"

namespace onnxc {

std::string read_file(const std::filesystem::path& path);

/// Returns at most the first `bytes` of a regular file, or an empty string if it cannot be read.
std::string read_start(const std::filesystem::path& path, size_t bytes);

/// Compares the extension in either case of letters, as Windows does. `extension` includes its dot.
bool has_extension(const std::filesystem::path& path, const char* extension);

/// Tells whether two paths name the same file, which need not exist yet.
bool is_same_file(const std::filesystem::path& one, const std::filesystem::path& other);

/// Tells whether writing to `path` would lose anything.
bool holds_data(const std::filesystem::path& path);

void make_folder(const std::filesystem::path& path);

/// A FileContent passes a file's bytes to the sink, piece by piece.
using FileContent = std::function<void(const runtime::ByteSink&)>;

/// Writes a file so that it appears whole or not at all. Until then an older one is untouched, and
/// the new one keeps its mode. Partial files that killed writers left in the folder are removed.
void write_file(const std::filesystem::path& path, const FileContent& produce);
void write_file(const std::filesystem::path& path, const std::string& content);

/// Fails now if `write_file` would fail for want of a folder or of rights.
void check_writable(const std::filesystem::path& path);

}  // namespace onnxc
