// Boards as users meet them, through a real sshd.

#include <gmock/gmock.h>

#include <csignal>
#include <thread>

#include "devices/ssh/platform.h"
#include "devices/ssh/remote_shell.h"
#include "support/files.h"
#include "support/shell_words.h"
#include "tests/support/graphs.h"
#include "tests/support/machines.h"
#include "tests/support/npy.h"
#include "tests/support/ssh_board.h"

namespace onnxc::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

class OverSsh : public testing::Test {
 protected:
  enum class Needs { Server, Mounts, Emulation };
  virtual Needs needs() const { return Needs::Server; }

  void SetUp() override {
    if (const std::optional<std::string> lack = SshBoard::find_missing_tool()) {
      if (may_skip()) GTEST_SKIP() << *lack;
      FAIL() << *lack;
    }
    if (may_skip() && !std::filesystem::exists(BUILD_FOLDER "/boards/x86-64"))
      GTEST_SKIP() << "needs the boards' runners";
    if (needs() != Needs::Server || getuid() == 0) {
      if (const auto lack = SshBoard::find_missing_privilege(needs() == Needs::Emulation)) {
        if (std::getenv("ONNXC_TESTS_ARE_PRIVILEGED") == nullptr) GTEST_SKIP() << *lack;
        FAIL() << *lack;
      }
    }
    board.emplace();
    for (const std::string part : {".onnx", ".input.npy"})
      std::filesystem::copy(bundled("tiny/fire_op17" + part), pc / ("model" + part));
  }

  /// Scripts find the board's address in $BOARD.
  std::string with_board(const std::string& script) const {
    return board->client_setup() + "BOARD=" + board->address() + "\n" + script;
  }
  Outcome succeeds(const std::string& script) const {
    Outcome outcome = pc.shell(with_board(script));
    EXPECT_EQ(outcome.status, 0) << script << "\n" << outcome.errors;
    return outcome;
  }
  std::string error_of(const std::string& script) const {
    const Outcome outcome = pc.shell(with_board(script));
    EXPECT_EQ(outcome.status, 1) << script << "\n" << outcome.errors;
    return outcome.errors;
  }

  void expect_pytorchs_output(const std::string& folder) const {
    EXPECT_TRUE(is_close(parse_npy(pc.read(folder + "/output_0.npy")),
                         parse_npy(read_file(bundled("tiny/fire_op17.output.npy"))), 1e-4));
  }

  /// Tunes, deploys and runs from here, and then runs on the board itself.
  void expect_whole_route(const std::string& target, const std::string& resolved) const {
    EXPECT_THAT(
        succeeds("onnxc model.onnx --target " + target + " --tune --tune-time 1s --device $BOARD")
            .errors,
        AllOf(HasSubstr("target " + resolved + " (from the device)"), HasSubstr("GFLOPS"),
              Not(HasSubstr("failed")), Not(HasSubstr("0.00 GFLOPS"))));
    succeeds("onnxc deploy model.tar --device $BOARD/~/app");
    succeeds("onnxc run model.tar --input model.input.npy --output-dir out --device $BOARD");
    expect_pytorchs_output("out");
    succeeds(
        fmt::format("ssh -T nickname app/onnxc-runner run app/model.tar --input {} --output-dir {}",
                    (pc / "model.input.npy").string(), (pc / "on-board").string()));
    expect_pytorchs_output("on-board");
  }

  std::string listing(const std::string& folder) const {
    return board->files.shell("cd " + to_shell_word(folder) + " && find . -type f | LC_ALL=C sort")
        .output;
  }

  Workspace pc;
  std::optional<SshBoard> board;
};

class WithMounts : public OverSsh {
  Needs needs() const override { return Needs::Mounts; }
};

class OnEmulatedBoard : public OverSsh {
 protected:
  Needs needs() const override { return Needs::Emulation; }

  void become_jetson(const std::string& name) {
    board->emulate("aarch64", "cortex-a57", "aarch64");
    board->set("export " +
               to_shell_line({"QEMU_SET_ENV=LD_LIBRARY_PATH=" BUILD_FOLDER "/cuda-sim/aarch64",
                              "ONNXC_CUDA_SIM_DEVICE=" + name}));
  }
};

TEST_F(OnEmulatedBoard, ACortexA53IsTunedDeployedToAndRun) {
  board->emulate("aarch64", "cortex-a53", "aarch64");
  expect_whole_route("aarch64", "aarch64:cortex-a53");
}

TEST_F(OnEmulatedBoard, A32BitUserlandOnA64BitKernelGetsTheArmv7Runner) {
  board->emulate("armv7", "cortex-a15", "aarch64");
  expect_whole_route("armv7", "armv7:generic");
}

TEST_F(OnEmulatedBoard, ThisMachinesCodeNeverReachesAnArmBoard) {
  board->emulate("aarch64", "cortex-a53", "aarch64");
  EXPECT_THAT(
      error_of("onnxc model.onnx --tune --device $BOARD"),
      AllOf(HasSubstr("it is aarch64; use --target aarch64:cortex-a53"), Not(HasSubstr("GFLOPS"))));
  succeeds("onnxc model.onnx");
  EXPECT_THAT(error_of("onnxc deploy model.tar --device $BOARD/~/app"),
              HasSubstr("it is aarch64, and the artifact is for x86-64"));
  EXPECT_THAT(listing("home/app"), IsEmpty());
  EXPECT_THAT(error_of("onnxc bench model.tar --device $BOARD"),
              AllOf(HasSubstr("x86-64"), HasSubstr("aarch64")));
}

TEST_F(OnEmulatedBoard, ATx2IsTunedFromAPcAndItsRecordsAreFoundWithoutIt) {
  become_jetson("jetson-tx2");
  expect_whole_route("cuda", "cuda:sm_62");
  EXPECT_EQ(succeeds("tar tf model.tar | sort").output, "graph.json\nmodule.ptx\nweights.bin\n");
  board->stop_server();
  const Outcome again =
      succeeds("onnxc model.onnx --target cuda -o again.tar && cmp model.tar again.tar");
  EXPECT_THAT(again.errors, AllOf(StartsWith("target cuda:sm_62 (from onnxc-tuning/cuda.jsonl)"),
                                  HasSubstr("using the records")));
  EXPECT_LE(count_of(again.errors, "warning"), 1);
}

TEST_F(OnEmulatedBoard, ANanoWhoseDriverCannotCompileIsFoundOutBeforeTheFirstTrial) {
  become_jetson("jetson-nano");
  board->set("export ONNXC_CUDA_SIM_FAIL=jit");
  EXPECT_THAT(error_of("onnxc model.onnx --target cuda --tune --device $BOARD"),
              AllOf(HasSubstr("cannot load a tiny test kernel for cuda:sm_53"),
                    HasSubstr("libnvidia-ptxjitcompiler"), Not(HasSubstr("trial"))));
  EXPECT_THAT(pc.files(), ElementsAre("model.input.npy", "model.onnx"));
  const Outcome doctor = pc.shell(with_board("onnxc doctor --json --device $BOARD"));
  EXPECT_EQ(doctor.status, 1);
  EXPECT_THAT(doctor.output,
              AllOf(HasSubstr(R"("backend":"cpu","status":"works","target":"aarch64:cortex-a57")"),
                    HasSubstr(R"("backend":"cuda","status":"broken")"),
                    HasSubstr(R"("backend":"opencl","status":"unavailable")")));
}

TEST_F(WithMounts, ABoardWithNoCompilerAndNoexecFoldersIsTuned) {
  board->set("noexec='home tmp'");
  EXPECT_THAT(succeeds("ssh -T nickname 'command -v cc gcc ld as python3; echo : >x && chmod +x x "
                       "&& ./x; echo =$?'")
                  .output,
              AllOf(Not(HasSubstr("/")), HasSubstr("=126")));
  EXPECT_THAT(error_of("onnxc doctor --device $BOARD/~/app"),
              HasSubstr("home/app does not let programs run, as on a noexec mount"));
  EXPECT_THAT(succeeds("onnxc model.onnx --tune --tune-time 0.5s --device $BOARD").errors,
              Not(HasSubstr("failed")));
  EXPECT_EQ(listing("shared"), "./onnxc-0/onnxc-runner\n");
  succeeds("onnxc run model.tar --input model.input.npy --output-dir out --device $BOARD");
  expect_pytorchs_output("out");

  board->set("noexec='home tmp shared'");
  EXPECT_THAT(
      error_of("onnxc bench model.tar --device $BOARD"),
      AllOf(HasSubstr("no folder can hold the runner"), HasSubstr("/var/tmp/onnxc-0 does not"),
            HasSubstr(board->address() + "/FOLDER")));
}

TEST_F(WithMounts, ADeploymentAsksForAFolderRatherThanTakeOneThatARebootEmpties) {
  succeeds("onnxc model.onnx");
  board->set("noexec=home");
  EXPECT_THAT(error_of("onnxc deploy model.tar --device $BOARD"),
              AllOf(HasSubstr("across reboots"), HasSubstr(board->address() + "/FOLDER")));
  EXPECT_THAT(listing("shared") + listing("tmp"), IsEmpty());
  board->set("noexec='' small=home");
  EXPECT_THAT(error_of("onnxc deploy model.tar --device $BOARD"),
              HasSubstr("home is emptied by a reboot"));
}

TEST_F(WithMounts, AFullDiskOnTheBoardIsNamed) {
  board->set("small=home");
  // Each session has a tmpfs of its own, so the folder is the mount itself.
  EXPECT_THAT(error_of("onnxc doctor --device $BOARD/~"),
              AllOf(HasSubstr("No space left"), HasSubstr("make room there")));
}

TEST_F(OverSsh, NamesStayTextWhateverTheLoginShell) {
  const std::string folder = R"x(it's a "$(mkdir oops)" `mkdir oops`; \n !! * %s é)x";
  const std::string name = "-f $(mkdir oops).tar";
  succeeds("onnxc model.onnx -o " + to_shell_word("./" + name));
  for (const auto& [login_shell, sh] :
       {std::pair{"tcsh", "busybox"}, std::pair{"bash", "dash"}, std::pair{"dash", "bash"}}) {
    board->set(fmt::format("shell={}", login_shell));
    ASSERT_EQ(board->files.shell(fmt::format("ln -sf $(command -v {}) tools/sh", sh)).status, 0);
    const std::string path = fmt::format("{}/{}", sh, folder);
    succeeds(
        to_shell_line({"onnxc", "deploy", "./" + name, "--device", "ssh://nickname/~/" + path}));
    EXPECT_EQ(listing("home/" + path), "./" + name +
                                           "\n./include/onnxc/runtime.h\n./include/onnxc/"
                                           "runtime.hpp\n./libonnxc_runtime.so\n./onnxc-runner\n");
  }
  EXPECT_EQ(board->files.shell("find . -name oops").output + pc.shell("find . -name oops").output,
            "");
}

TEST_F(OverSsh, NamesStayTextWhenAStartUpFileRunsAnotherShell) {
  board->set("exec sh");
  EXPECT_THAT(error_of("onnxc doctor --device $BOARD/" + to_shell_word("~/it's;mkdir oops #")),
              HasSubstr("whose start-up files read no input"));
  EXPECT_EQ(board->files.shell("ls -A home").output, "");
}

TEST_F(OverSsh, TheUsersSharedConnectionIsUsedButNoneIsOpened) {
  board->files.write("config",
                     fmt::format("ControlMaster auto\nControlPersist 30\nControlPath {}\n{}",
                                 (pc / "master").string(), board->files.read("config")));
  const std::string doctor = "onnxc doctor --target x86-64 --device ssh://nickname";
  succeeds(doctor);
  EXPECT_FALSE(std::filesystem::exists(pc / "master"));

  succeeds("ssh -T nickname true");
  board->files.write("key.pub", "");  // No further login succeeds, as if it took a password.
  succeeds(doctor);
  succeeds("ssh -O exit nickname");
}

TEST_F(OverSsh, AParentThatIgnoresChildrensEndingsDoesNoHarm) {
  succeeds("env --ignore-signal=CHLD onnxc doctor --target x86-64 --device $BOARD");
}

TEST_F(OverSsh, OnlyFilesThatDifferAreSent) {
  const std::string deploy = "onnxc deploy model.tar --device $BOARD/~/onnxc";
  succeeds("onnxc model.onnx && " + deploy);
  const std::string runner = board->files.read("home/onnxc/onnxc-runner");
  EXPECT_EQ(count_of(succeeds(deploy).output, "(unchanged)"), 5);
  board->files.write("home/onnxc/onnxc-runner", std::string(runner.size(), '\0'));
  EXPECT_EQ(count_of(succeeds(deploy).output, "(unchanged)"), 4);
  EXPECT_TRUE(board->files.read("home/onnxc/onnxc-runner") == runner);

  for (const std::string optional_tool : {"cksum", "find", "od", "rmdir", "stat", "sync"})
    std::filesystem::remove(board->files / ("tools/" + optional_tool));
  EXPECT_EQ(count_of(succeeds(deploy).output, "(unchanged)"), 0);
}

TEST_F(OverSsh, DeployedFilesHaveTheirModesWhateverTheUmask) {
  const std::string deploy = "onnxc deploy model.tar --device $BOARD/~/app";
  const auto modes = [&] {
    return board->files.shell("cd home/app && stat -c %a onnxc-runner *.so *.tar include/*/*.h")
        .output;
  };
  board->set("umask 077");
  succeeds("onnxc model.onnx && " + deploy);
  EXPECT_EQ(modes(), "755\n755\n644\n644\n");

  // A copy by hand may lose the execute bit, and `cksum` does not show that.
  ASSERT_EQ(board->files.shell("chmod 644 home/app/onnxc-runner").status, 0);
  EXPECT_EQ(count_of(succeeds(deploy).output, "(unchanged)"), 5);
  EXPECT_EQ(modes(), "755\n755\n644\n644\n");

  ASSERT_EQ(board->files.shell("chmod 640 home/app/model.tar").status, 0);
  succeeds("onnxc model.onnx --target x86-64:x86-64-v2 --outputs /0/Conv_output_0 && " + deploy);
  EXPECT_TRUE(board->files.read("home/app/model.tar") == pc.read("model.tar"));
  EXPECT_EQ(modes(), "755\n755\n640\n644\n");
}

TEST_F(OverSsh, AnOpenArtifactIsDeployedAndVerifiedAtSeveralSizes) {
  std::filesystem::copy(bundled("tiny/basic_op20_batch.onnx"), pc / "open.onnx");
  succeeds("onnxc open.onnx && onnxc deploy open.tar --device $BOARD/~/app");
  EXPECT_GT(count_of(succeeds("onnxc verify open.onnx open.tar --device $BOARD").output, "batch="),
            1);
  EXPECT_EQ(
      board->files.shell("home/app/onnxc-runner bench home/app/open.tar --seconds 1ms").status, 0);
}

TEST_F(OverSsh, ADeploymentReplacesNoFileButAnArtifact) {
  board->files.write("home/model.tar", "a checkpoint");
  EXPECT_THAT(error_of("onnxc model.onnx && onnxc deploy model.tar --device $BOARD/~"),
              HasSubstr("model.tar, which is not an artifact"));
  EXPECT_EQ(listing("home"), "./model.tar\n");
  EXPECT_EQ(board->files.read("home/model.tar"), "a checkpoint");
}

TEST_F(OverSsh, FilesAreFlushedBeforeTheirRenamingAndTheFolderAfterIt) {
  board->replace_tool("sync", R"(echo "sync ${1##*[./]}" >>steps)");
  board->replace_tool("mv", R"(echo mv >>steps; exec /bin/mv "$@")");
  succeeds("onnxc model.onnx && onnxc deploy model.tar --device $BOARD/~/app");
  EXPECT_EQ(board->files.read("home/steps"),
            "sync partial\nsync partial\nsync partial\nsync partial\nsync "
            "partial\nmv\nmv\nmv\nmv\nmv\nsync app\n");
}

TEST_F(OverSsh, AnArtifactCannotTakeTheNameOfAnotherDeployedFile) {
  succeeds("onnxc model.onnx");
  for (const std::string name :
       {"onnxc-runner", "libonnxc_runtime.so", "include", "other.tar.onnxc-cubin"})
    EXPECT_THAT(error_of(fmt::format("cp model.tar {0} && onnxc deploy {0} --device $BOARD", name)),
                HasSubstr("rename it"));
  EXPECT_THAT(listing("home"), IsEmpty());
}

TEST_F(OverSsh, ADeploymentThatFailsLeavesTheOlderOne) {
  succeeds("onnxc model.onnx && onnxc deploy model.tar --device $BOARD/~/app");
  const std::string files = listing("home/app");
  const std::string artifact = pc.read("model.tar");
  succeeds("onnxc model.onnx --target cuda");
  board->set("export " + to_shell_line({"LD_LIBRARY_PATH=" BUILD_FOLDER "/cuda-sim",
                                        "ONNXC_CUDA_SIM_DEVICE=none"}));
  board->set("export ASAN_OPTIONS=verify_asan_link_order=0");  // The simulator may be sanitized.
  EXPECT_THAT(error_of("onnxc deploy model.tar --device $BOARD/~/app"), HasSubstr("CUDA"));

  board->replace_tool("sync", "echo Input/output error >&2; exit 1");
  EXPECT_THAT(error_of("onnxc deploy model.tar --device $BOARD/~/app"),
              AllOf(HasSubstr("cannot write"), HasSubstr(R"("Input/output error")")));

  // To the board, a connection that breaks during an upload is an early end of the input.
  board->replace_tool("cat", "exec /usr/bin/head -c 1000");
  EXPECT_THAT(error_of("onnxc deploy model.tar --device $BOARD/~/app"),
              AllOf(HasSubstr("cannot write"), HasSubstr("only a part of it arrived")));
  EXPECT_EQ(listing("home/app"), files);
  EXPECT_TRUE(board->files.read("home/app/model.tar") == artifact);
}

TEST_F(OverSsh, ACudaDeploymentStartsWithoutCompiling) {
  const std::string deploy = "onnxc deploy model.tar --device $BOARD/~/app";
  const std::string run =
      fmt::format("ssh -T nickname app/onnxc-runner run app/model.tar --input {} --output-dir {}",
                  (pc / "model.input.npy").string(), (pc / "on-board").string());
  board->set("export " + to_shell_line({"LD_LIBRARY_PATH=" BUILD_FOLDER "/cuda-sim"}));
  board->set("export ASAN_OPTIONS=verify_asan_link_order=0");  // The simulator may be sanitized.

  board->set("export ONNXC_CUDA_SIM_FAIL=linker");
  const Outcome without = succeeds("onnxc model.onnx --target cuda --precision fp16 && " + deploy);
  EXPECT_THAT(without.errors, HasSubstr("gets no precompiled code"));
  EXPECT_THAT(without.output + listing("home/app"), Not(HasSubstr("cubin")));

  board->set("export ONNXC_CUDA_SIM_FAIL=");
  ASSERT_EQ(board->files.shell("chmod 640 home/app/model.tar").status, 0);
  EXPECT_THAT(succeeds(deploy).output, HasSubstr("  model.tar.onnxc-cubin\n"));
  EXPECT_THAT(succeeds("onnxc model.onnx --target cuda && " + deploy).output,
              HasSubstr("  model.tar.onnxc-cubin\n"));
  EXPECT_EQ(board->files.shell("stat -c %a home/app/*cubin").output, "640\n");

  board->set("export ONNXC_CUDA_SIM_FAIL=jit");
  succeeds(run);
  expect_pytorchs_output("on-board");
  EXPECT_EQ(count_of(succeeds(deploy).output, "(unchanged)"), 6);
}

TEST_F(OverSsh, AnInstalledOnnxcFindsWhatBoardsNeed) {
  succeeds(to_shell_line({CMAKE_PATH, "--install", BUILD_FOLDER, "--prefix", pc / "prefix"}));
  succeeds(
      "ln -s prefix/bin/onnxc link && ./link model.onnx && ./link deploy model.tar --device "
      "$BOARD/~/app");
  EXPECT_THAT(error_of("rm -r prefix/lib/onnxc && ./link doctor --device $BOARD"),
              HasSubstr("lib/onnxc/boards/x86-64/onnxc-runner; `./dev build` makes them"));
}

TEST_F(OverSsh, EachWayThatSshFailsHasItsRemedy) {
  const auto error = [&] { return error_of("onnxc doctor --target x86-64 --device $BOARD"); };
  const std::string login = "-p " + board->port() + " board@127.0.0.1";
  const std::string known_hosts = board->files.read("known_hosts");
  board->files.write("known_hosts", "");
  EXPECT_THAT(error(), HasSubstr("not known yet; run `ssh " + login + "` once"));
  EXPECT_EQ(board->files.read("known_hosts"), "");
  board->files.write("known_hosts",
                     "[127.0.0.1]:" + board->port() + " " + board->files.read("key.pub"));
  const std::string forget_key = "ssh-keygen -R '[127.0.0.1]:" + board->port() + "'";
  EXPECT_THAT(error(), HasSubstr(forget_key));
  EXPECT_THAT(error_of("onnxc doctor --device ssh://nickname"), HasSubstr(forget_key));
  EXPECT_THAT(listing("home"), IsEmpty());
  board->files.write("known_hosts", known_hosts);

  board->set("echo This account is currently not available.; exit 1");
  EXPECT_THAT(error(), HasSubstr("not available.\"; onnxc needs an account that may run `sh`"));
  board->files.write("key.pub", "");
  EXPECT_THAT(error(), HasSubstr("ssh-copy-id " + login));
  const std::string config = board->files.read("config");
  board->files.write("config", "HostKeyAlgorithms rsa-sha2-512\n" + config);
  EXPECT_THAT(error(), HasSubstr("allow one of the algorithms"));
  board->files.write("config", "Colour blue\n" + config);
  EXPECT_THAT(error(), HasSubstr("mend your ssh configuration"));
  board->files.write("config", "ProxyCommand true\n" + config);
  EXPECT_THAT(error(), HasSubstr("ssh -v " + login));
  EXPECT_THAT(
      error_of("PATH=" + to_shell_word(BUILD_FOLDER "/bin") + " onnxc doctor --device $BOARD"),
      HasSubstr("openssh-client"));
  board->files.write("config", config);
  board->stop_server();
  EXPECT_THAT(error(), HasSubstr("no ssh server listens there"));
  // These would take a network.
  EXPECT_THAT(
      explain_ssh_failure({"", "tx2"},
                          "ssh: Could not resolve hostname tx2: Name or service not known\r\n"),
      HasSubstr("give its IP address"));
  EXPECT_THAT(explain_ssh_failure({"", "tx2"},
                                  "ssh: connect to host tx2 port 22: Connection timed out\r\n"),
              HasSubstr("check that the board is on"));
  EXPECT_THAT(explain_ssh_failure({"", "fe80::1"},
                                  "ssh: connect to host fe80::1 port 22: Invalid argument\r\n"),
              HasSubstr("add its interface"));
}

/// A run that is far from its end, so that things can happen to it.
class DuringTuning : public OverSsh {
 protected:
  static std::string command() {
    return "onnxc " + to_shell_word(bundled("squeezenet1_1.onnx")) +
           " --threads 1 --tune --log log";
  }
  void start(const std::string& flags) {
    pc.write("log", "");
    tuner.emplace(std::vector<std::string>{
        "/bin/sh", "-c",
        fmt::format("cd {} && PATH={}:$PATH\n{}", to_shell_word(pc / ""),
                    to_shell_word(BUILD_FOLDER "/bin"),
                    with_board("echo $$ >id; exec " + command() + " --tune-time 10m " + flags))});
    await_more("trial");
  }
  size_t count(const std::string& kind) const {
    return count_of(pc.read("log"), "\"record\":\"" + kind);
  }
  void await(const std::function<bool()>& condition) const {
    for (int waits = 0; !condition(); ++waits) {
      if (waits == 12000) throw std::runtime_error("waited in vain: " + tuner->error_output());
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }
  void await_more(const std::string& kind) const {
    await([&, before = count(kind)] { return count(kind) > before; });
  }
  /// Holds the runner, so that a trial is in flight, and returns the log as it is then.
  std::string freeze_trial() const {
    kill(board->runner_id(), SIGSTOP);
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    return pc.read("log");
  }
  void expect_to_resume(const std::string& finished) const {
    EXPECT_THAT(succeeds(command() + " --tune-time 0.1s").errors,
                AllOf(HasSubstr("resuming after"), Not(HasSubstr("skipped"))));
    EXPECT_THAT(pc.read("log"), StartsWith(finished));
  }

  std::optional<ChildProcess> tuner;
};

TEST_F(DuringTuning, KillingTheRunnerTheConnectionOrTheTunerLosesNoRecord) {
  start("--device $BOARD");
  std::string finished;
  for (const bool is_runner : {true, false}) {
    finished = freeze_trial();
    const pid_t runner = board->runner_id();
    if (!is_runner) board->cut_connection();
    kill(runner, SIGKILL);

    await_more("trial");
    await_more("trial");
    EXPECT_THAT(pc.read("log"), StartsWith(finished));
  }
  EXPECT_EQ(count("failure"), count_of(pc.read("log"), "device lost"));

  const pid_t runner = board->runner_id();
  finished = pc.read("log");
  kill(std::stoi(pc.read("id")), SIGKILL);
  await([&] { return kill(runner, 0) != 0; });
  expect_to_resume(finished);
}

TEST_F(DuringTuning, TheOnlyBoardDropsOutAndTheRunEndsWithTheCause) {
  start("--device $BOARD");
  const std::string finished = pc.read("log");
  board->set("echo 'System is going down.'; exit 1");
  board->cut_connection();
  EXPECT_EQ(tuner->stop(120).value().status, 1);
  EXPECT_THAT(tuner->error_output(),
              AllOf(HasSubstr("tuning stopped: cannot use the device"), HasSubstr("going down"),
                    HasSubstr("the same command resumes")));
  expect_to_resume(finished);
}

TEST_F(DuringTuning, OneOfTwoBoardsDropsOutAndCostsOnlyItsTrial) {
  start("--device $BOARD --device local");
  board->set("exit 1");
  board->cut_connection();
  await([&] { return count_of(tuner->error_output(), "going on without") > 0; });
  await_more("trial");
  kill(std::stoi(pc.read("id")), SIGINT);
  EXPECT_EQ(tuner->stop(120).value().signal, SIGINT);
  EXPECT_THAT(tuner->error_output(),
              AllOf(HasSubstr("on 2 devices"), HasSubstr("interrupted after")));
  EXPECT_LE(count("failure"), 1);
}

TEST(SshAddresses, HaveAUserAHostAPortAndAFolder) {
  EXPECT_EQ(parse_ssh_address("ssh://tx2"), (SshAddress{"", "tx2"}));
  EXPECT_EQ(parse_ssh_address("ssh://pi@pi.local:2222/opt/a@b:c/"),
            (SshAddress{"pi", "pi.local", 2222, "/opt/a@b:c"}));
  EXPECT_EQ(parse_ssh_address("ssh://me@lab@[fe80::1%eth0]:22/~/app"),
            (SshAddress{"me@lab", "fe80::1%eth0", 22, "~/app"}));
  EXPECT_EQ(parse_ssh_address("ssh://board:/opt"), (SshAddress{"", "board", std::nullopt, "/opt"}));
  for (const std::string wrong :
       {"", "-oProxyCommand=x", "-l@board", "a b", "$(x)@board", "board;x", "pi:secret@board",
        "board:0", "board:65536", "board:app", "::1", "[::1", "[::1]x", "[-v]", "@board",
        "board/a\nb"})
    EXPECT_THROW(parse_ssh_address("ssh://" + wrong), UserError) << wrong;
}

TEST(SshAddresses, SurviveBeingPrintedOrAreRefused) {
  Random random(1);
  for (int i = 0; i < 5000; ++i) {
    std::string text = "ssh://";
    for (int64_t parts = random.between(1, 7); parts > 0; --parts)
      text += random.pick<std::string>(
          {"a", "b", "1", "22", "@", ":", "/", "~", "[", "]", "-", "'", " "});
    std::optional<SshAddress> address;
    try {
      address = parse_ssh_address(text);
    } catch (const UserError&) {
      continue;
    }
    EXPECT_EQ(parse_ssh_address(to_string(*address)), *address) << text;
    for (const std::string& name : {address->user, address->host}) {
      EXPECT_FALSE(name.starts_with('-')) << text;
      EXPECT_TRUE(name.empty() || to_shell_word(name) == name) << text;
    }
  }
}

TEST(Platforms, FollowTheUserlandAndNotTheKernel) {
  const auto header = [](char bits, char machine, char float_abi) {
    std::string bytes = std::string("\177ELF") + bits + std::string(35, '\0');
    bytes[18] = machine;
    bytes[37] = float_abi;
    return bytes;
  };
  const std::string all = "/lib/ld-linux-aarch64.so.1 /lib/ld-linux-armhf.so.3 /lib/ld-linux.so.3";
  EXPECT_EQ(choose_platform({"Linux", "aarch64", header(2, '\xb7', 0), all}), "aarch64");
  EXPECT_EQ(choose_platform({"Linux", "aarch64", header(1, 40, 4), all}), "armv7");
  EXPECT_EQ(choose_platform({"Linux", "armv7l", header(1, 40, 2), all}), "armv7-softfp");
  EXPECT_EQ(choose_platform({"Linux", "armv7l", header(1, 40, 0), "/lib/ld-linux.so.3"}),
            "armv7-softfp");
  EXPECT_EQ(choose_platform({"Linux", "aarch64", "", "/lib/ld-linux-armhf.so.3"}), "armv7");
  for (const SystemFacts& other : {SystemFacts{"Linux", "armv6l"}, SystemFacts{"Darwin", "arm64"},
                                   SystemFacts{"Linux", "x86_64", header(1, 3, 0)}})
    EXPECT_THROW(choose_platform(other), UserError);
}

}  // namespace
}  // namespace onnxc::test
