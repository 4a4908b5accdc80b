#include "driver/step_log.h"

#include "ir/printer.h"
#include "ir/verifier.h"
#include "runtime/support/text.h"
#include "support/files.h"

namespace onnxc {
namespace {

constexpr const char* kTimesName = "times.txt";

template <typename Ir>
void verify_after(std::string_view step, const Ir& ir) {
  try {
    verify(ir);
  } catch (const InternalError& error) {
    throw InternalError(fmt::format("after {}: {}", step, error.what()));
  }
}

}  // namespace

StepLog::StepLog(std::optional<std::filesystem::path> dump_folder)
    : folder_(std::move(dump_folder)) {
  if (!folder_) return;
  make_folder(*folder_);
  // Only times.txt could be a user's own file, since the other names are unmistakably ours.
  const std::filesystem::path times = *folder_ / kTimesName;
  if (holds_data(times) && read_start(times, 32).find(" s  01-") == std::string::npos)
    throw UserError("--dump would replace {}, which is not from onnxc; name another folder",
                    times.string());
}

void StepLog::finished(std::string_view step, const Graph& graph) {
  verify_after(step, graph);
  finished(fmt::format("{}.txt", step), [&] { return print(graph); });
}

void StepLog::finished(std::string_view step, const TaskGraph& program) {
  verify_after(step, program);
  finished(fmt::format("{}.txt", step), [&] { return print(program); });
}

void StepLog::finished(std::string_view file, const std::function<std::string()>& text) {
  if (!folder_) return;
  const std::string name = fmt::format("{:02}-{}", ++count_, file);
  times_ += fmt::format(
      "{:8.3f} s  {}\n",
      std::chrono::duration<double>(std::chrono::steady_clock::now() - last_).count(), name);
  // The .txt listings hold a model's names and are read on terminals, so their control characters
  // are escaped. The other files are exact copies.
  write_file(*folder_ / name, name.ends_with(".txt") ? runtime::without_controls(text()) : text());
  write_file(*folder_ / kTimesName, times_);
  last_ = std::chrono::steady_clock::now();
}

}  // namespace onnxc
