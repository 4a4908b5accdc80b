#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "devices/ssh/address.h"

namespace onnxc {

/// A BoardFolder is a folder on a board from which programs can run. Files are first staged there
/// under temporary names, and then committed together. The board needs only a POSIX shell and its
/// usual tools. All functions throw UserError, or Interrupted.
class BoardFolder {
 public:
  /// A cache can be filled again, but a deployment must outlast a reboot.
  enum class Purpose { Cache, Deployment };

  /// Asks the board what it is, and makes the folder that the address names. If that names none,
  /// it takes one below the home folder, or else the first shared place that serves the purpose.
  /// `names` are the files that may be staged, relative to the folder.
  BoardFolder(SshAddress address, Purpose purpose, const std::vector<std::string>& names);
  /// Removes what was staged and not committed, as far as the board can be reached.
  ~BoardFolder();
  BoardFolder(const BoardFolder&) = delete;
  BoardFolder& operator=(const BoardFolder&) = delete;

  /// Returns which build of the runner the board needs, as `choose_platform` names it.
  const std::string& platform() const { return platform_; }
  const std::string& path() const { return path_; }
  std::string path_of(const std::string& name) const { return path_ + "/" + name; }

  /// Uploads a file under a temporary name, unless the folder has it already. The file gets the
  /// mode of the one that it is to replace. Returns the path where that content is until `commit`.
  std::string stage(const std::string& name, std::string_view content, bool is_program = false);
  /// Works like `stage`, but the file gets the mode of the one at `model_path`, and so is as
  /// private.
  std::string stage_like(const std::string& name, std::string_view content,
                         const std::string& model_path, bool is_program = false);
  /// Tells whether `stage` was called for `name`, even if nothing had to be uploaded.
  bool was_offered(const std::string& name) const { return offered_.contains(name); }
  bool is_staged(const std::string& name) const { return staged_.contains(name); }
  /// Tells whether an artifact may take this name: the file is missing, empty or itself an
  /// artifact.
  bool is_free_for_artifact(const std::string& name) const;

  /// Gives the staged files their names, each by one rename, and flushes the folder.
  void commit();

 private:
  SshAddress address_;
  std::string platform_;
  std::string path_;
  /// This maps each file that is already in the folder to what `cksum` prints for it.
  std::map<std::string, std::string> checksums_;
  std::set<std::string> offered_;
  /// This maps each staged file's name to its temporary path.
  std::map<std::string, std::string> staged_;
};

/// Makes sure that the board has the runner which is installed with the onnxc in `program_folder`,
/// and returns its path there.
std::string install_runner(const SshAddress& address, const std::filesystem::path& program_folder);

/// Returns what POSIX's `cksum` prints for `content`: a CRC and the size.
std::string posix_checksum(std::string_view content);

}  // namespace onnxc
