#include "runtime/protocol/messages.h"

#include <cstring>
#include <tuple>
#include <type_traits>

namespace onnxc::runtime {
namespace {

template <typename Message, typename Wanted>
constexpr bool kIs = std::is_same_v<std::remove_const_t<Message>, Wanted>;

/// Returns references to a message's fields in wire order. This one list serves both directions.
template <typename Message>
auto fields(Message& m) {
  if constexpr (std::is_empty_v<Message>) {
    return std::tie();
  } else if constexpr (kIs<Message, StoreBlobRequest>) {
    return std::tie(m.bytes);
  } else if constexpr (kIs<Message, DropBlobRequest> || kIs<Message, StoreBlobReply>) {
    return std::tie(m.blob);
  } else if constexpr (kIs<Message, LoadRequest>) {
    return std::tie(m.graph_json, m.module, m.weights, m.threads);
  } else if constexpr (kIs<Message, LoadTarRequest>) {
    return std::tie(m.tar, m.threads);
  } else if constexpr (kIs<Message, LoadPathRequest>) {
    return std::tie(m.path, m.threads);
  } else if constexpr (kIs<Message, PrecompileRequest>) {
    return std::tie(m.path, m.older_path);
  } else if constexpr (kIs<Message, PrecompileReply>) {
    return std::tie(m.load, m.file);
  } else if constexpr (kIs<Message, RunRequest>) {
    return std::tie(m.handle, m.inputs, m.variant, m.shapes);
  } else if constexpr (kIs<Message, TimeRequest>) {
    return std::tie(m.handle, m.inputs, m.warmup_runs, m.min_runs, m.max_runs, m.seconds,
                    m.weight_working_set_bytes, m.kernels_only, m.variant, m.shapes);
  } else if constexpr (kIs<Message, ProfileRequest>) {
    return std::tie(m.handle, m.inputs, m.warmup_runs, m.runs, m.variant, m.shapes);
  } else if constexpr (kIs<Message, StepRequest>) {
    return std::tie(m.handle, m.inputs, m.first_launch, m.end_launch, m.ranges, m.variant,
                    m.shapes);
  } else if constexpr (kIs<Message, BufferRef>) {
    return std::tie(m.space, m.index, m.offset, m.size);
  } else if constexpr (kIs<Message, ReleaseRequest>) {
    return std::tie(m.handle);
  } else if constexpr (kIs<Message, ErrorReply>) {
    return std::tie(m.message, m.fatal, m.blames_device);
  } else if constexpr (kIs<Message, DeviceDescription>) {
    return std::tie(m.architecture, m.features, m.cpu_name, m.midr_implementer, m.midr_part,
                    m.default_threads, m.l1d_bytes, m.l2_bytes, m.emulated, m.runner_build,
                    m.clusters, m.memory_bytes, m.free_memory_bytes, m.kernel_version,
                    m.glibc_version);
  } else if constexpr (kIs<Message, CoreCluster>) {
    return std::tie(m.cores, m.midr_part, m.max_khz, m.big);
  } else if constexpr (kIs<Message, HelloReply> || kIs<Message, DescribeCudaReply>) {
    return std::tie(m.device);
  } else if constexpr (kIs<Message, CudaDescription>) {
    return std::tie(m.name, m.compute_major, m.compute_minor, m.multiprocessors, m.clock_khz,
                    m.driver_version, m.memory_bytes, m.simulated);
  } else if constexpr (kIs<Message, DescribeOpenClReply>) {
    return std::tie(m.device, m.device_names);
  } else if constexpr (kIs<Message, OpenClDescription>) {
    return std::tie(m.name, m.vendor, m.platform, m.version, m.driver_version, m.is_gpu,
                    m.compute_units, m.clock_khz, m.max_work_group_size, m.local_memory_bytes,
                    m.dedicated_local_memory, m.memory_bytes, m.max_allocation_bytes, m.cache_bytes,
                    m.float_vector_width, m.extensions, m.simulated);
  } else if constexpr (kIs<Message, ProfileReply>) {
    return std::tie(m.launch_nanoseconds, m.device_clock);
  } else if constexpr (kIs<Message, StepReply>) {
    return std::tie(m.ranges);
  } else if constexpr (kIs<Message, LoadReply>) {
    return std::tie(m.handle, m.load_nanoseconds, m.threads);
  } else if constexpr (kIs<Message, RunReply>) {
    return std::tie(m.outputs, m.shapes);
  } else {
    static_assert(kIs<Message, TimeReply>, "list the new message's fields here");
    return std::tie(m.run_nanoseconds, m.peak_rss_bytes);
  }
}

[[noreturn]] void reject_message(const std::string& reason) {
  throw ChannelError(ChannelFault::Corrupt, "a message " + reason);
}

/// A Writer encodes a payload. Numbers are little-endian. Text, bytes and lists follow a 64-bit
/// count.
class Writer {
 public:
  explicit Writer(Bytes& payload) : payload_(payload) {}

  template <typename Value>
  void put(const Value& value) {
    if constexpr (std::is_arithmetic_v<Value>) {
      append({&value, sizeof value});
    } else {
      std::apply([&](const auto&... field) { (put(field), ...); }, fields(value));
    }
  }

  template <typename Item>
  void put(const std::vector<Item>& items) {
    put(uint64_t{items.size()});
    for (const Item& item : items) put(item);
  }

  void put(ByteView bytes) {
    put(uint64_t{bytes.size()});
    append(bytes);
  }
  void put(Space space) { put(static_cast<uint8_t>(space)); }
  void put(const Bytes& bytes) { put(ByteView(bytes)); }
  void put(const std::string& text) { put(ByteView(text)); }

 private:
  void append(ByteView bytes) {
    if (bytes.empty()) return;
    const size_t offset = payload_.size();
    payload_.resize(offset + bytes.size());
    std::memcpy(payload_.data() + offset, bytes.data(), bytes.size());
  }

  Bytes& payload_;
};

class Reader {
 public:
  explicit Reader(ByteView payload) : rest_(payload) {}

  bool at_end() const { return rest_.empty(); }

  template <typename Value>
  void get(Value& value) {
    if constexpr (std::is_arithmetic_v<Value>) {
      std::memcpy(&value, take(sizeof value).data(), sizeof value);
    } else {
      std::apply([&](auto&... field) { (get(field), ...); }, fields(value));
    }
  }

  /// The list grows as items arrive, so a false count allocates nothing.
  template <typename Item>
  void get(std::vector<Item>& items) {
    for (uint64_t left = take_count(); left > 0; --left) get(items.emplace_back());
  }

  void get(bool& flag) {
    const uint8_t byte = *take(1).data();
    if (byte > 1) reject_message("has a flag that is neither 0 nor 1");
    flag = byte == 1;
  }

  void get(Space& space) {
    const uint8_t byte = *take(1).data();
    if (byte >= kSpaceNames.size()) reject_message("names an unknown space");
    space = static_cast<Space>(byte);
  }

  void get(ByteView& bytes) { bytes = take(take_count()); }
  void get(std::string& text) { text = take(take_count()).text(); }
  void get(Bytes& bytes) {
    const ByteView view = take(take_count());
    bytes.assign(view.begin(), view.end());
  }

 private:
  ByteView take(uint64_t size) {
    if (size > rest_.size()) reject_message("ends too early");
    const ByteView taken = rest_.slice(0, size);
    rest_ = rest_.slice(size, rest_.size() - size);
    return taken;
  }

  uint64_t take_count() {
    uint64_t count = 0;
    get(count);
    return count;
  }

  ByteView rest_;
};

template <typename Messages>
Frame encode(const Messages& message, uint32_t first_kind) {
  Frame frame;
  frame.kind = first_kind + message.index();
  std::visit([&](const auto& alternative) { Writer(frame.payload).put(alternative); }, message);
  return frame;
}

template <typename Messages, size_t Index = 0>
Messages decode(const Frame& frame, uint32_t first_kind) {
  if constexpr (Index == std::variant_size_v<Messages>) {
    reject_message("has the unexpected kind " + std::to_string(frame.kind));
  } else {
    if (frame.kind != first_kind + Index) return decode<Messages, Index + 1>(frame, first_kind);
    std::variant_alternative_t<Index, Messages> message;
    Reader reader(frame.payload);
    reader.get(message);
    if (!reader.at_end()) reject_message("is too long");
    return message;
  }
}

}  // namespace

Frame encode_request(const Request& request) { return encode(request, kFirstRequestKind); }
Frame encode_reply(const Reply& reply) { return encode(reply, kFirstReplyKind); }

Request decode_request(const Frame& frame) { return decode<Request>(frame, kFirstRequestKind); }
Reply decode_reply(const Frame& frame) { return decode<Reply>(frame, kFirstReplyKind); }

}  // namespace onnxc::runtime
