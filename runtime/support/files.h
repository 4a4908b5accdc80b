#pragma once

// These functions read files, and write them so that a failure harms no older one. Failures throw
// `Error`.

#include <string>

#include "runtime/support/bytes.h"

namespace onnxc::runtime {

/// Reads a file to its end. Unlike `file_bytes`, it also takes a pipe.
Bytes read_whole_file(const std::string& path);

/// Makes a folder and those above it, where they are missing.
void make_folders(const std::string& path, unsigned permissions);

/// A PendingFile is a file on its way to `path`. It is written as .onnxc-XXXXXXXX.partial in the
/// same folder, takes its name on `commit`, and is otherwise removed. It gets the mode of the file
/// that it replaces, and where permitted its owner and group.
class PendingFile {
 public:
  explicit PendingFile(const std::string& path) : PendingFile(path, path) {}
  /// Takes the mode, owner and group from the file `rights_from` instead.
  PendingFile(std::string path, std::string rights_from);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  void append(ByteView bytes);
  /// Ends the writing and frees the descriptor, for callers that have very many files pending.
  void close();
  /// Renames the file into place, so that readers see the old content or the new, never a part.
  void commit();

 private:
  void finish_writing();
  [[noreturn]] void fail() const;

  std::string path_;
  std::string rights_from_;
  std::string partial_;
  int descriptor_ = -1;  ///< A lock on this tells `remove_stale_partials` that the writer lives.
};

/// Removes what the `PendingFile`s of killed processes left in `folder`. It never fails.
void remove_stale_partials(const std::string& folder);

/// Writes all of `bytes`. Returns false, with errno set, if it cannot.
bool write_all(int descriptor, ByteView bytes);

}  // namespace onnxc::runtime
