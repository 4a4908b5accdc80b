#pragma once

#include <gmock/gmock.h>

#include "runtime/format/artifact.h"
#include "support/files.h"
#include "support/shell_words.h"
#include "tests/support/shell.h"

namespace onnxc::test {

class Reports : public testing::Test {
 protected:
  /// Copies a bundled model to m.onnx, with PyTorch's tensors as x.npy and y.npy.
  void use_model(const std::string& name) {
    workspace.write("m.onnx", read_file(bundled("tiny/" + name + ".onnx")));
    workspace.write("x.npy", read_file(bundled("tiny/" + name + ".input.npy")));
    workspace.write("y.npy", read_file(bundled("tiny/" + name + ".output.npy")));
  }

  Outcome exits(int status, const std::string& script) {
    Outcome outcome = workspace.shell(script);
    EXPECT_EQ(outcome.status, status) << script << "\n" << outcome.output << outcome.errors;
    return outcome;
  }

  /// Runs Python's `checks` on the JSON that `script` prints, which they know as `j`.
  void expect_json(const std::string& script, const std::string& checks) {
    exits(0, script + " | " +
                 to_shell_line({"python3", "-c",
                                "import json, math, sys\nj = json.load(sys.stdin)\n" + checks}));
  }

  runtime::Artifact load(const std::string& name) {
    const runtime::LoadedArtifact loaded = runtime::load_artifact(workspace / name);
    return {loaded.manifest,
            {loaded.module.view.begin(), loaded.module.view.end()},
            {loaded.weights.view.begin(), loaded.weights.view.end()}};
  }

  void save(const std::string& name, const runtime::Artifact& artifact) {
    write_file(workspace / name,
               [&](const runtime::ByteSink& sink) { runtime::write_artifact(artifact, sink); });
  }

  Workspace workspace;
};

}  // namespace onnxc::test
