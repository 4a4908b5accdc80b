#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "runtime/protocol/messages.h"
#include "tests/runtime/fixtures.h"

namespace onnxc::runtime::test {

inline Deadline patient() { return deadline_after(60); }

struct Pipe {
  Pipe() { EXPECT_EQ(pipe2(ends, O_CLOEXEC), 0); }
  Pipe(const Pipe&) = delete;
  ~Pipe() {
    close_reader();
    close_writer();
  }

  int reader() const { return ends[0]; }
  int writer() const { return ends[1]; }
  void close_reader() { close(std::exchange(ends[0], -1)); }
  void close_writer() { close(std::exchange(ends[1], -1)); }
  void put(ByteView bytes) const {
    EXPECT_EQ(write(writer(), bytes.data(), bytes.size()), bytes.size());
  }

  int ends[2] = {-1, -1};
};

/// One process of the runner, and the channel to it.
class RunnerClient {
 public:
  /// Starts the runner after the shell commands in `prelude`.
  void start(const std::string& prelude = "", const std::string& flags = "") {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, requests.reader(), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, replies.writer(), STDOUT_FILENO);
    const std::string script =
        "ulimit -c 0; " + prelude + "\nexec " + to_shell_word(RUNNER_PATH) + " " + flags;
    const char* arguments[] = {"sh", "-c", script.c_str(), nullptr};
    ASSERT_EQ(posix_spawnp(&pid, "sh", &actions, nullptr, const_cast<char**>(arguments), environ),
              0);
    posix_spawn_file_actions_destroy(&actions);
    requests.close_reader();
    replies.close_writer();
  }

  ~RunnerClient() {
    if (pid == 0) return;
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
  }

  /// Waits for the runner to end by itself. Returns -1 if it does not, or not by `exit`.
  int exit_status() {
    int status = 0;
    if (!eventually([&] { return waitpid(pid, &status, WNOHANG) == pid; })) return -1;
    pid = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  template <typename Question>
  typename Question::Answer ask(const Question& request) {
    return call(channel, request, patient());
  }

  template <typename Question>
  std::string refusal(const Question& request) {
    return error_of([&] { ask(request); });
  }

  BlobId store(ByteView bytes) { return ask(StoreBlobRequest{bytes}).blob; }

  Handle load(const Artifact& artifact) {
    return ask(LoadRequest{graph_json(artifact), artifact.module, store(artifact.weights), 2})
        .handle;
  }

  template <typename Element>
  std::vector<Element> run(Handle handle, const std::vector<BlobId>& inputs = {},
                           uint32_t variant = 0) {
    return elements_of<Element>(ask(RunRequest{handle, inputs, variant}).outputs.at(0));
  }

  template <typename Element>
  static std::vector<Element> elements_of(const Bytes& bytes) {
    std::vector<Element> elements(bytes.size() / sizeof(Element));
    std::memcpy(elements.data(), bytes.data(), bytes.size());
    return elements;
  }

  /// Steps through and profiles an artifact that computes what `sample_artifact` does.
  void expect_to_work_launch_by_launch(const Artifact& artifact, bool device_clock) {
    const Handle handle = load(artifact);
    const BlobId input = store(view_of(sample_input()));
    const BufferRef product = {Space::Arena, 1, 64 + 2 * sizeof(float), 2 * sizeof(float)};
    const BufferRef sum = {Space::Output, 0, 2 * sizeof(float), 2 * sizeof(float)};
    const StepReply first = ask(StepRequest{handle, {input}, 0, 1, {product, sum}});
    EXPECT_THAT(elements_of<float>(first.ranges.at(0)), ElementsAre(6, 12));
    EXPECT_EQ(first.ranges.at(1), Bytes(sum.size, 0xFF));
    const StepReply second = ask(StepRequest{handle, {input}, 1, 2, {sum}});
    EXPECT_THAT(elements_of<float>(second.ranges.at(0)), ElementsAre(3, 9));
    EXPECT_THAT(refusal(StepRequest{handle, {input}, 0, 3, {}}), HasSubstr("the variant has 2"));
    EXPECT_THAT(refusal(StepRequest{handle, {input}, 0, 0, {{Space::Arena, 1, 65, kTensorBytes}}}),
                HasSubstr("no arena or output"));

    const ProfileReply profile = ask(ProfileRequest{handle, {input}, 1, 3});
    EXPECT_EQ(profile.device_clock, device_clock);
    EXPECT_EQ(profile.launch_nanoseconds.size(), 3);
    EXPECT_THAT(profile.launch_nanoseconds,
                ::testing::Each(ElementsAre(::testing::Gt(0), ::testing::Gt(0))));
  }

  /// Loads a batch whose first variant lacks a kernel, and whose last has other tensors.
  void expect_variants_to_be_independent(Artifact artifact) {
    std::vector<Variant>& variants = artifact.manifest.variants;
    variants.resize(3, variants[0]);
    variants[0].launches[1].kernel = "absent";
    variants[2].inputs.push_back({"unused", ElementType::Int8, {0}});
    variants[2].launches[1].arguments[1] = int64_t{7};
    const Handle handle = load(artifact);
    const BlobId input = store(view_of(sample_input()));
    EXPECT_THAT(refusal(RunRequest{handle, {input}, 0}), HasSubstr("absent"));
    EXPECT_EQ(run<float>(handle, {input, store({})}, 2).front(), 7);
    EXPECT_EQ(run<float>(handle, {input}, 1), sample_output());
    EXPECT_EQ(
        ask(TimeRequest{.handle = handle, .inputs = {input}, .variant = 1}).run_nanoseconds.size(),
        1);
    EXPECT_THAT(refusal(RunRequest{handle, {input}, 3}), HasSubstr("no variant 3"));
  }

  Pipe requests;
  Pipe replies;
  Channel channel{replies.reader(), requests.writer()};
  pid_t pid = 0;
};

}  // namespace onnxc::runtime::test
