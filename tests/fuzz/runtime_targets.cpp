// The runtime's parsers. Where a checksum would stop every mutant, it is made right first.

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <numeric>

#include "runtime/commands/npy.h"
#include "runtime/cpu/elf_image.h"
#include "runtime/format/manifest_json.h"
#include "runtime/format/tar.h"
#include "runtime/runner/session.h"
#include "support/descriptor.h"
#include "support/error.h"
#include "tests/fuzz/fuzz_target.h"
#include "tests/runtime/plan_fixture.h"

namespace onnxc::fuzz {
namespace {

using namespace runtime;
using Seeds = std::vector<std::string>;

bool is_accepted(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::string text_of(ByteView bytes) { return std::string(bytes.text()); }

/// Unlike a string, it has no spare byte at its end to hide an overrun from the sanitizer.
runtime::Bytes exact_copy(const std::string& text) { return {text.begin(), text.end()}; }

const Artifact& sample() {
  static const Artifact artifact = test::sample_artifact();
  return artifact;
}

std::string with_header_checksums(std::string tar) {
  constexpr size_t kBlock = 512;
  constexpr size_t kChecksumAt = 148;
  constexpr size_t kMagicAt = 257;
  for (size_t at = 0; at + kBlock <= tar.size(); at += kBlock) {
    if (tar.compare(at + kMagicAt, 5, "ustar") != 0) continue;
    tar.replace(at + kChecksumAt, 8, 8, ' ');
    const ByteView header(&tar[at], kBlock);
    tar.replace(at + kChecksumAt, 6,
                fmt::format("{:06o}", std::accumulate(header.begin(), header.end(), 0)));
  }
  return tar;
}

bool run_tar(const std::string& input) {
  const runtime::Bytes tar = exact_copy(with_header_checksums(input));
  return is_accepted([&] { load_artifact_tar({tar, nullptr}); });
}

Seeds tar_seeds() {
  Artifact small = sample();
  small.module.resize(8);
  const test::Folder folder;
  Seeds seeds = {text_of(test::tar_of(small))};
  folder.write("model.tar", seeds[0]);
  for (const char* format : {"gnu", "pax"}) {
    folder.run(
        fmt::format("mkdir -p {0} && tar xf model.tar -C {0} && tar cf again.tar -b 1 "
                    "--format={1} {0}",
                    std::string(110, 'd'), format));
    seeds.push_back(text_of(test::read_file(folder.path("again.tar"))));
  }
  return seeds;
}

bool run_graph_json(const std::string& input) {
  const runtime::Bytes text = exact_copy(test::signed_again(input));
  ManifestFile file;
  if (!is_accepted([&] { file = parse_manifest(ByteView(text).text()); })) return false;
  const std::string written = serialize_manifest(file);
  check(serialize_manifest(parse_manifest(written)) == written, "a manifest survives writing");
  if (file.manifest.device.backend != "cpu") return true;
  return is_accepted([&] {
    const LoadedArtifact loaded{file.manifest, {sample().module, {}}, {sample().weights, {}}};
    Executor executor(std::make_shared<const Module>(loaded), {1});
    const Variant& variant = file.manifest.variants[0];
    const std::vector<runtime::Dimensions> shapes = typical_shapes(variant);
    for (size_t i = 0; i < variant.inputs.size(); ++i)
      executor.set_input_shape(i, shapes[i].data(), shapes[i].size());
    executor.prepare_variant();
  });
}

Seeds graph_json_seeds() {
  Artifact full = sample();
  full.manifest.target_description = "{}";
  full.manifest.precision = "fp16";
  full.manifest.keep_fp32 = {"head*"};
  full.manifest.metadata = {{"names", "{0: 'cat'}"}};
  Variant& variant = full.manifest.variants[0];
  variant.dimensions = {{"batch", 1}};
  variant.model_hash = "0";
  variant.launches[1].config = {"direct", {{"rows", 4}, {"vectors", 2}}, ConfigOrigin::Measured};
  variant.launches[1].layer = LayerInfo{"0", 8, {1, 2}, {Space::Output, 0, 0, 8}, "fp16"};
  Seeds seeds = {graph_json(sample()), graph_json(full)};
  for (const Variant& planned :
       {test::open_variant(1, 64), test::looping_variant(), test::stateful_variant()})
    seeds.push_back(graph_json(test::artifact_for("cpu", {planned})));
  return seeds;
}

bool run_elf(const std::string& input) {
  return is_accepted([&] { ElfImage(exact_copy(input)).kernel("multiply"); });
}

bool run_npy(const std::string& input) {
  HostTensor tensor;
  if (!is_accepted([&] { tensor = parse_npy(exact_copy(input)); })) return false;
  const HostTensor again = parse_npy(npy_header(tensor.info) + text_of(tensor.data));
  check(again.data == tensor.data && spell_type(again.info) == spell_type(tensor.info),
        "a tensor survives writing");
  return true;
}

Seeds npy_seeds() {
  Seeds seeds;
  for (const TensorInfo& tensor :
       {TensorInfo{"", ElementType::Float32, {2, 3}}, TensorInfo{"", ElementType::Bool, {}},
        TensorInfo{"", ElementType::Int64, {0, 5}}})
    seeds.push_back(npy_header(tensor) + std::string(byte_size(tensor), '\1'));
  std::string turned = seeds[0];
  turned.replace(turned.find("False"), 5, "True ").replace(turned.find('<'), 1, ">");
  seeds.push_back(turned);
  return seeds;
}

/// Leaves out the requests that would reach beyond the process, and shortens those that would keep
/// it busy as long as they say. Returns whether the request is to be served.
template <typename Message>
bool tame(Message& request) {
  if constexpr (requires { request.threads; }) request.threads %= 3;
  if constexpr (requires { request.warmup_runs; }) request.warmup_runs %= 3;
  if constexpr (requires { request.runs; }) request.runs %= 3;
  if constexpr (std::is_same_v<Message, TimeRequest>) {
    request.min_runs %= 3;
    request.max_runs %= 3;
  }
  return !std::is_same_v<Message, LoadPathRequest> &&
         !std::is_same_v<Message, DescribeCudaRequest> &&
         !std::is_same_v<Message, DescribeOpenClRequest>;
}

void check_round_trip(const Frame& frame, const Frame& again) {
  check(again.kind == frame.kind && again.payload == frame.payload, "a message has one encoding");
}

/// Serves the request in a session that holds the sample, as handle 1, and its input.
void serve(const Frame& frame) {
  static const runtime::Bytes tar = test::tar_of(sample());
  Request request = decode_request(frame);
  check_round_trip(frame, encode_request(request));
  if (!std::visit([](auto& message) { return tame(message); }, request)) return;
  Session session(0);
  session.serve(StoreBlobRequest{test::view_of(test::sample_input())});
  session.serve(StoreBlobRequest{sample().weights});
  session.serve(LoadTarRequest{session.serve(StoreBlobRequest{tar}).blob, 1});
  decode_reply(encode_reply(session.answer(encode_request(request))));
}

/// Hands `use` a file in memory that holds `content`.
void with_file(const std::string& content, const std::function<void(int file)>& use) {
  const Descriptor file(memfd_create("frames", 0));
  check(pwrite(file.get(), content.data(), content.size(), 0) == std::ssize(content), "it fits");
  use(file.get());
}

/// The first byte says what the rest is: the bytes on the wire, or the payload of a request or a
/// reply, whose place in its list is the second byte.
bool run_protocol(const std::string& input) {
  if (input.size() < 2) return false;
  const uint32_t place = static_cast<uint8_t>(input[1]);
  const runtime::Bytes payload = exact_copy(input.substr(2));
  return is_accepted([&] {
    if (input[0] == 'Q') return serve({place, payload});
    if (input[0] == 'A') {
      const Frame frame{kFirstReplyKind + place, payload};
      return check_round_trip(frame, encode_reply(decode_reply(frame)));
    }
    with_file(input, [](int file) {
      Channel channel(file, -1);
      channel.receive(kNoDeadline);
      channel.receive(kNoDeadline);
    });
  });
}

Seeds protocol_seeds() {
  const std::vector<BlobId> inputs = {checksum(test::view_of(test::sample_input()))};
  const std::vector<Request> requests = {
      HelloRequest{},
      StoreBlobRequest{sample().weights},
      DropBlobRequest{inputs[0]},
      LoadRequest{graph_json(sample()), sample().module, checksum(sample().weights), 2},
      RunRequest{1, inputs, 0, {{1, test::kElements}}},
      TimeRequest{1, inputs, 1, 1, 2, 1, 4000},
      ProfileRequest{1, inputs},
      StepRequest{1, inputs, 0, 2, {{Space::Arena, 1, 64, 8}, {Space::Output, 0, 4, 8}}},
      ReleaseRequest{1}};
  const std::vector<Reply> replies = {
      ErrorReply{"no"},       HelloReply{},        RunReply{{{1, 2}}},    TimeReply{{5, 6}},
      ProfileReply{{{7, 8}}}, DescribeCudaReply{}, DescribeOpenClReply{}, LoadReply{}};

  Seeds seeds;
  for (const Request& request : requests)
    seeds.push_back(std::string{'Q', static_cast<char>(request.index())} +
                    text_of(encode_request(request).payload));
  for (const Reply& reply : replies)
    seeds.push_back(std::string{'A', static_cast<char>(reply.index())} +
                    text_of(encode_reply(reply).payload));
  with_file("", [&](int file) {
    Channel channel(-1, file);
    for (const Reply& reply : {replies[0], replies[3]})
      channel.send(encode_reply(reply), kNoDeadline);
    std::string wire(lseek(file, 0, SEEK_CUR), '\0');
    check(pread(file, wire.data(), wire.size(), 0) == std::ssize(wire), "the frames are read back");
    seeds.push_back("Welcome!\n" + wire);
  });
  return seeds;
}

}  // namespace

FuzzTarget tar_target() { return {"tar", run_tar, tar_seeds}; }
FuzzTarget graph_json_target() { return {"graph_json", run_graph_json, graph_json_seeds}; }
FuzzTarget npy_target() { return {"npy", run_npy, npy_seeds}; }
FuzzTarget protocol_target() { return {"protocol", run_protocol, protocol_seeds}; }
FuzzTarget elf_target() {
  return {"elf", run_elf, [] { return Seeds{text_of(sample().module)}; }};
}

}  // namespace onnxc::fuzz
