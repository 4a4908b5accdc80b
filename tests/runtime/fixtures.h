#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "runtime/format/artifact.h"
#include "support/shell_words.h"

namespace onnxc::runtime::test {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr uint32_t kElements = 100;
constexpr uint64_t kTensorBytes = kElements * sizeof(float);

/// One of the builds of kernels.c.
Bytes module_bytes(const std::string& name = "kernels");

/// y = x * w - 3 in two launches, with w[i] = i + 1.
Artifact sample_artifact();
std::vector<float> sample_input();
std::vector<float> sample_output();

/// The sample with a variant for each shape, of at most `kElements` elements.
Artifact shaped_artifact(const std::vector<std::vector<int64_t>>& shapes);

/// Gives the sample, for any back end, `count` variants. They are told apart by a second input that
/// they do not read: variant k takes k bytes there, and has `k * step_bytes` more in its arena.
Artifact with_rising_variants(Artifact sample, int64_t count, uint64_t step_bytes);

/// Gives the sample, for any back end, two checks, whose findings are the bits of its first four
/// products.
Artifact with_checks(Artifact sample);
/// An input for it that gives these findings. Their halves must be zeros or normal floats.
std::vector<float> input_with_findings(int64_t first, int64_t second);

/// One launch of `kernel`. Its first argument is the only output, of `words` uint64 elements.
Artifact probe_artifact(const std::string& kernel, int64_t words,
                        const std::vector<Argument>& further_arguments = {});

/// Returns an argument that is a range of constants.
BufferRef range_of(const Argument& argument);
/// Moves such an argument by `bytes`.
void move_range(Argument& argument, int64_t bytes);

Bytes tar_of(const Artifact& artifact);

/// An edited graph.json with its own size and hash set again, by the rule in docs/artifact.md.
std::string signed_again(std::string text);

template <typename Element>
ByteView view_of(const std::vector<Element>& elements) {
  return {elements.data(), elements.size() * sizeof(Element)};
}

Bytes read_file(const std::string& path);

/// The message of the `Error` that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

/// Polls for up to a minute, so that a loaded machine does not fail a test.
bool eventually(const std::function<bool()>& condition);

/// Whether the thread under this /proc folder sleeps, rather than runs or waits for a CPU.
bool is_asleep(const std::string& task_folder);

struct CommandResult {
  int status = 0;
  std::string output;  ///< stdout and stderr.
};

/// A temporary folder.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  std::string path(const std::string& name) const { return root_ + "/" + name; }
  /// Returns the file's path.
  std::string write(const std::string& name, ByteView content) const;
  /// Runs a shell command in the folder.
  CommandResult run(const std::string& command) const;

 private:
  std::string root_;
};

}  // namespace onnxc::runtime::test
