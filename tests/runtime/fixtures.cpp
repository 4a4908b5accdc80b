#include "tests/runtime/fixtures.h"

#include <sys/wait.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <thread>

#include "runtime/cpu/cpu_features.h"
#include "runtime/format/registers.h"
#include "runtime/support/checksum.h"
#include "runtime/support/memory.h"
#include "runtime/support/system_file.h"

namespace onnxc::runtime::test {
namespace {

Launch launch_of(const std::string& kernel, uint32_t blocks, std::vector<Argument> arguments) {
  Launch launch;
  launch.kernel = kernel;
  launch.task = kernel + "_task";
  launch.grid = {blocks, 1, 1};
  launch.arguments = std::move(arguments);
  return launch;
}

}  // namespace

Bytes module_bytes(const std::string& name) { return read_file(MODULE_FOLDER "/" + name + ".so"); }

Artifact sample_artifact() {
  const BufferRef product = {Space::Arena, 1, 64, kTensorBytes};
  Variant variant;
  variant.inputs = {{"x", ElementType::Float32, {1, kElements}}};
  variant.outputs = {{"y", ElementType::Float32, {1, kElements}}};
  variant.arena_bytes = {0, 64 + kTensorBytes};
  variant.thread_scratch_bytes = sizeof(float);
  variant.launches = {
      launch_of("multiply", kElements,
                {BufferRef{Space::Input, 0, 0, kTensorBytes},
                 BufferRef{Space::Weights, 0, 0, kTensorBytes}, product}),
      launch_of("add_integer", kElements,
                {product, int64_t{-3}, BufferRef{Space::Output, 0, 0, kTensorBytes}})};
  variant.launches[1].grid = {5, 10, 2};

  std::vector<float> weights(kElements);
  std::iota(weights.begin(), weights.end(), 1);
  Artifact artifact;
  artifact.manifest.producer = "the tests";
  artifact.manifest.target = "test-target";
  artifact.manifest.device.architecture = kArchitecture;
  artifact.manifest.variants = {variant};
  artifact.module = module_bytes();
  artifact.weights.assign(view_of(weights).begin(), view_of(weights).end());
  return artifact;
}

std::vector<float> sample_input() {
  std::vector<float> input(kElements);
  for (uint32_t i = 0; i < kElements; ++i) input[i] = static_cast<float>(i % 7);
  return input;
}

std::vector<float> sample_output() {
  std::vector<float> output = sample_input();
  for (uint32_t i = 0; i < kElements; ++i) output[i] = output[i] * static_cast<float>(i + 1) - 3;
  return output;
}

Artifact shaped_artifact(const std::vector<std::vector<int64_t>>& shapes) {
  Artifact artifact = sample_artifact();
  std::vector<Variant>& variants = artifact.manifest.variants;
  variants.resize(shapes.size(), variants[0]);
  for (size_t i = 0; i < shapes.size(); ++i) {
    variants[i].inputs[0].shape = variants[i].outputs[0].shape = shapes[i];
    const uint64_t bytes = byte_size(variants[i].inputs[0]);
    for (Launch& launch : variants[i].launches) {
      launch.grid = {static_cast<uint32_t>(bytes / sizeof(float)), 1, 1};
      for (Argument& argument : launch.arguments) {
        if (auto* range = std::get_if<ByteRange>(&argument))
          range->size = static_cast<int64_t>(bytes);
      }
    }
  }
  return artifact;
}

Artifact with_rising_variants(Artifact sample, int64_t count, uint64_t step_bytes) {
  std::vector<Variant>& variants = sample.manifest.variants;
  variants.resize(count, variants[0]);
  for (int64_t k = 0; k < count; ++k) {
    variants[k].inputs.push_back({"selector", ElementType::UInt8, {k}});
    variants[k].arena_bytes[1] += k * step_bytes;
    // The product lies at the arena's end, so an arena that has not grown would not hold it.
    move_range(variants[k].launches[0].arguments[2], k * step_bytes);
    move_range(variants[k].launches[1].arguments[0], k * step_bytes);
  }
  return sample;
}

Artifact with_checks(Artifact sample) {
  Variant& variant = sample.manifest.variants[0];
  variant.checks = {{"the first rule", 1}, {"the second rule", 1}};
  variant.findings = range_of(variant.launches[0].arguments[2]);
  variant.findings.size = 2 * sizeof kNoFinding;
  const std::vector<float> ones(4, 1);
  std::ranges::copy(view_of(ones), sample.weights.begin());
  return sample;
}

std::vector<float> input_with_findings(int64_t first, int64_t second) {
  std::vector<float> input(kElements);
  const int64_t findings[] = {first, second};
  std::memcpy(input.data(), findings, sizeof findings);
  return input;
}

Artifact probe_artifact(const std::string& kernel, int64_t words,
                        const std::vector<Argument>& further_arguments) {
  Artifact artifact = sample_artifact();
  Variant& variant = artifact.manifest.variants[0];
  variant.inputs.clear();
  variant.outputs = {{"words", ElementType::UInt64, {words}}};
  std::vector<Argument> arguments = {BufferRef{Space::Output, 0, 0, byte_size(variant.outputs[0])}};
  arguments.insert(arguments.end(), further_arguments.begin(), further_arguments.end());
  variant.launches = {launch_of(kernel, 1, arguments)};
  return artifact;
}

std::string signed_again(std::string text) {
  const std::string size_key = R"("graph.json": {"size": )";
  const std::string hash_key = R"(, "xxh3": ")";
  const size_t entry = text.find(size_key);
  const size_t size_end = text.find(hash_key, entry);
  if (size_end == std::string::npos || text.size() < size_end + hash_key.size() + 16) return text;
  const size_t size_start = entry + size_key.size();
  text.erase(size_start, size_end - size_start);
  // The size counts its own digits.
  const size_t guess = text.size() + std::to_string(text.size()).size();
  const std::string size = std::to_string(text.size() + std::to_string(guess).size());
  const size_t hash_start = size_start + size.size() + hash_key.size();
  text.insert(size_start, size).replace(hash_start, 16, to_hex(0));
  return text.replace(hash_start, 16, to_hex(checksum(text)));
}

BufferRef range_of(const Argument& argument) {
  return Registers(Variant()).resolve(std::get<ByteRange>(argument));
}

void move_range(Argument& argument, int64_t bytes) {
  Size& offset = std::get<ByteRange>(argument).offset;
  offset = offset.constant() + bytes;
}

Bytes tar_of(const Artifact& artifact) {
  Bytes tar;
  write_artifact(artifact, [&](ByteView part) { tar.insert(tar.end(), part.begin(), part.end()); });
  return tar;
}

Bytes read_file(const std::string& path) {
  const SharedBytes file = file_bytes(path);
  return {file.view.begin(), file.view.end()};
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

bool eventually(const std::function<bool()>& condition) {
  for (int attempt = 0; attempt < 12000; ++attempt) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return false;
}

bool is_asleep(const std::string& task_folder) {
  return value_of_key(read_system_file(task_folder + "/status"), "State").starts_with("S");
}

Folder::Folder() : root_(::testing::TempDir() + "onnxc test XXXXXX") {
  if (mkdtemp(root_.data()) == nullptr) throw_errno(ErrorKind::Io, "cannot make " + root_);
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(root_, ignored);
}

std::string Folder::write(const std::string& name, ByteView content) const {
  std::ofstream(path(name), std::ios::binary) << content.text();
  return path(name);
}

CommandResult Folder::run(const std::string& command) const {
  const std::string line = "cd " + to_shell_word(root_) + " && (" + command + ") >.output 2>&1";
  // NOLINTNEXTLINE(bugprone-command-processor): a shell is what is wanted.
  const int status = std::system(line.c_str());
  return {WEXITSTATUS(status), std::string(file_bytes(path(".output")).view.text())};
}

}  // namespace onnxc::runtime::test
