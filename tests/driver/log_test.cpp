// Tuning logs as editors, crashes, `cat` and other releases leave them.

#include <gmock/gmock.h>

#include <sstream>

#include "support/shell_words.h"
#include "tests/support/shell.h"

namespace onnxc::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Logs : public testing::Test {
 protected:
  Logs() {
    succeeds(compile + " --tune --log whole -o whole.tar");
    std::istringstream log(workspace.read("whole"));
    for (std::string line; std::getline(log, line);) lines.push_back(line);
  }

  Outcome succeeds(const std::string& script) {
    Outcome outcome = workspace.shell(script);
    EXPECT_EQ(outcome.status, 0) << script << "\n" << outcome.errors;
    return outcome;
  }

  /// Expects a build from `log` to find every choice, and returns what it says.
  std::string build_from(const std::string& log) {
    workspace.write("log", log);
    const Outcome outcome =
        succeeds(compile + " --log log -o again.tar && cmp again.tar whole.tar");
    EXPECT_EQ(workspace.read("log"), log);
    return outcome.errors;
  }

  std::string joined_by(const std::string& separator) const {
    std::string text;
    for (const std::string& line : lines) text += line + separator;
    return text;
  }

  static std::string replaced(std::string line, const std::string& from, const std::string& to) {
    return line.replace(line.find(from), from.size(), to);
  }

  const std::string compile =
      "onnxc " + to_shell_word(bundled("tiny/fire_op17.onnx")) + " --target aarch64:cortex-a72";
  Workspace workspace;
  std::vector<std::string> lines;
};

TEST_F(Logs, RecordsNeedNoParticularLineBreak) {
  for (const std::string separator : {"\r", ""})
    EXPECT_THAT(build_from(joined_by(separator)), Not(HasSubstr("warning")));
}

TEST_F(Logs, ATornLineCostsNoRecordThatCatPutsBehindIt) {
  for (const size_t length : {5, 100})
    EXPECT_THAT(
        build_from(lines.at(1).substr(0, length) + joined_by("\n")),
        AllOf(HasSubstr("skipped 1 line in log: line 1 is cut short"), HasSubstr("delete")));
}

TEST_F(Logs, ARecordThatIsCommentedOutStaysOutOfUse) {
  workspace.write("log", "# " + joined_by("\n"));
  EXPECT_THAT(succeeds(compile + " --log log").errors,
              AllOf(HasSubstr("skipped 1 line"), HasSubstr("warning: 1 of ")));
}

TEST_F(Logs, TuningRepeatsOnlyWhatACutOffLineHeld) {
  const std::string whole = joined_by("\n");
  const std::string cut = whole.substr(0, whole.size() - 20);
  workspace.write("log", cut);
  succeeds(compile + " --tune --log log -o again.tar && cmp again.tar whole.tar");
  EXPECT_EQ(workspace.read("log"), cut + "\n" + lines.back() + "\n");
}

TEST_F(Logs, ANewerReleasesRecordsAreKeptAndItsNewFieldsIgnored) {
  const std::string newer = R"({"format_version":3,"what":"anything"})"
                            "\n";
  lines.at(0) = replaced(lines.at(0), R"("threads")", R"("watts":[5],"threads")");
  const std::string log = newer + joined_by("\n");
  EXPECT_THAT(build_from(log),
              AllOf(HasSubstr("1 record that a newer onnxc wrote, the first in line 1"),
                    HasSubstr("Update onnxc"), Not(HasSubstr("skipped"))));
  EXPECT_EQ(succeeds("onnxc log merge log").output, log);

  workspace.write("log", newer);
  const Outcome refused = workspace.shell(compile + " --tune --log log");
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.errors, AllOf(HasSubstr("written by a newer onnxc"), HasSubstr("--log")));
  EXPECT_EQ(workspace.read("log"), newer);
  EXPECT_EQ(succeeds("onnxc log merge log").output, newer);
}

TEST_F(Logs, TuningAndMergingKeepEveryLineOfFormat1) {
  const std::string release = to_shell_word(SOURCE_FOLDER "/tests/releases/0.1.0");
  succeeds("cat " + release + "/armv7.jsonl > log");
  const std::string old_lines = workspace.read("log");
  succeeds(compile + " --tune --log log && onnxc log merge log whole -o merged");
  EXPECT_EQ(workspace.read("log"), old_lines + joined_by("\n"));
  EXPECT_EQ(workspace.read("merged"), workspace.read("log"));

  EXPECT_THAT(build_from(workspace.read("merged")), Not(HasSubstr("warning")));
  EXPECT_THAT(
      succeeds("onnxc " + release + "/model.onnx --target armv7:cortex-a15 --log merged").errors,
      Not(HasSubstr("warning")));
  EXPECT_THAT(succeeds("onnxc log show merged").output,
              AllOf(HasSubstr("armv7:cortex-a15"), HasSubstr("aarch64:cortex-a72")));
}

TEST_F(Logs, MergingKeepsAFailureThatHappenedTwice) {
  const std::string choice = replaced(lines.at(0), "estimated", "measured") + "\n";
  const std::string failure =
      replaced(choice, R"("choice")", R"("failure","cause":"crash","message":"signal 11")");
  const std::string log = failure + choice + failure;
  workspace.write("log", log);
  succeeds("onnxc log merge log log -o merged && onnxc log merge log -o merged");
  EXPECT_EQ(workspace.read("merged"), log);
  EXPECT_EQ(succeeds("onnxc log show merged --json").output, "[]\n");
}

}  // namespace
}  // namespace onnxc::test
