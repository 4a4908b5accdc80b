#pragma once

#include "driver/cli/flags.h"
#include "frontend/import.h"

namespace onnxc {

/// ImportFlags adds to a command the flags that say how to import a model: `--dim`, `--shape`,
/// `--typical`, `--const`, `--override`, `--outputs`, and `--image` with its own. The functions
/// throw WrongCall.
class ImportFlags {
 public:
  explicit ImportFlags(Flags& flags);

  /// Returns the options of each variant that the lists give, starting with their first entries.
  std::vector<ImportOptions> all() const;
  /// Returns the options for a command that takes no lists.
  ImportOptions only() const;

  // A command that also reads artifacts takes these two flags for the sizes of a run.
  const Words& dimensions() const { return dimensions_; }
  const Words& shapes() const { return shapes_; }

 private:
  std::map<std::string, ImageFormat> image_formats() const;

  Words dimensions_;
  Words shapes_;
  Words typical_;
  Words constants_;
  Words overrides_;
  Words outputs_;
  Words images_;
  std::optional<std::string> mean_;
  std::optional<std::string> deviation_;
  bool is_bgr_ = false;
};

}  // namespace onnxc
