#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "ir/task.h"

namespace onnxc {

/// A StepLog verifies the result of each pipeline step. Given a folder, it also writes each result
/// there as `NN-step.txt`, and the time of every step in `times.txt`.
class StepLog {
 public:
  explicit StepLog(std::optional<std::filesystem::path> dump_folder = std::nullopt);

  bool dumps() const { return folder_.has_value(); }

  void finished(std::string_view step, const Graph& graph);
  void finished(std::string_view step, const TaskGraph& program);
  /// Dumps a result that is not IR. `file` includes its extension, and `text` is called only if
  /// there is a folder.
  void finished(std::string_view file, const std::function<std::string()>& text);

 private:
  std::optional<std::filesystem::path> folder_;
  int count_ = 0;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  std::string times_;
};

}  // namespace onnxc
