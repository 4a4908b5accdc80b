#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "ir/task.h"

namespace onnxc {

/// Sees the result of each stage of the pipeline: verifies it and, given a folder, writes it there
/// as `NN-stage.txt`, with the time of every stage in `times.txt`.
class StageLog {
 public:
  explicit StageLog(std::optional<std::filesystem::path> dump_folder = std::nullopt);

  bool dumps() const { return folder_.has_value(); }

  void finished(std::string_view stage, const Graph& graph);
  void finished(std::string_view stage, const TaskGraph& program);
  /// `file` has its extension. `text` is called only if there is a folder.
  void finished(std::string_view file, const std::function<std::string()>& text);

 private:
  std::optional<std::filesystem::path> folder_;
  int count_ = 0;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  std::string times_;
};

}  // namespace onnxc
