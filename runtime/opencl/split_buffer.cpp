#include "runtime/opencl/split_buffer.h"

#include <cstring>

#include "runtime/support/memory.h"

namespace onnxc::runtime::opencl {
namespace {

constexpr Span kEverything = {0, UINT64_MAX};

/// Ascending and disjoint.
std::vector<Span> merge_overlapping(std::vector<Span> spans) {
  std::sort(spans.begin(), spans.end(), [](Span a, Span b) { return a.begin < b.begin; });
  std::vector<Span> merged;
  for (const Span span : spans) {
    if (!merged.empty() && span.begin < merged.back().end) {
      merged.back().end = std::max(merged.back().end, span.end);
    } else if (span.begin != span.end) {
      merged.push_back(span);
    }
  }
  return merged;
}

}  // namespace

std::vector<Span> split_around(std::vector<Span> used, uint64_t limit, const std::string& name) {
  std::vector<Span> pieces;
  for (const Span whole : merge_overlapping(std::move(used))) {
    if (!pieces.empty() && whole.end - pieces.back().begin <= limit) {
      pieces.back().end = whole.end;
      continue;
    }
    // A piece may so repeat its predecessor's last bytes. No kernel uses them there.
    const uint64_t begin = whole.begin / kBufferAlignment * kBufferAlignment;
    if (whole.end - begin > limit) {
      throw Error(ErrorKind::Unsupported,
                  name + " has " + std::to_string(whole.end - begin) + " bytes at offset " +
                      std::to_string(begin) +
                      " that cannot be split, but the device's largest buffer has " +
                      std::to_string(limit) +
                      "; compile the model for smaller inputs, or for the CPU");
    }
    pieces.push_back({begin, whole.end});
  }
  return pieces;
}

SplitBuffer::SplitBuffer(Device& device, uint64_t flags, uint64_t bytes, std::vector<Span> used,
                         const std::string& name)
    : device_(&device) {
  const uint64_t limit = device.largest_buffer_bytes();
  if (bytes <= limit) used = {{0, bytes}};
  for (const Span span : split_around(std::move(used), limit, name)) {
    pieces_.push_back({span, device.create_buffer(flags, span.end - span.begin, name)});
  }
}

Place SplitBuffer::locate(const BufferRef& range) const {
  const auto piece = std::find_if(pieces_.begin(), pieces_.end(), [&](const Piece& candidate) {
    return range.offset < candidate.span.end;
  });
  return {piece->buffer.get(), static_cast<uint32_t>(range.offset - piece->span.begin)};
}

// It goes backwards, so that bytes which two pieces hold are read last from the one that uses them.
template <typename Use>
void SplitBuffer::map(QueueHandle queue, uint64_t access, Span span, Use use) const {
  constexpr std::string_view kAction = "reach the GPU's memory";
  for (auto piece = pieces_.rbegin(); piece != pieces_.rend(); ++piece) {
    const Span share = {std::max(span.begin, piece->span.begin),
                        std::min(span.end, piece->span.end)};
    if (share.begin >= share.end) continue;
    Status status = Status::Success;
    void* memory =
        api().map(queue, piece->buffer.get(), kBlocking, access, share.begin - piece->span.begin,
                  share.end - share.begin, 0, nullptr, nullptr, &status);
    if (status != Status::Success) throw device_->fault(status, kAction);
    use(memory, share);
    status = api().unmap(queue, piece->buffer.get(), memory, 0, nullptr, nullptr);
    if (status != Status::Success) throw device_->fault(status, kAction);
  }
}

void SplitBuffer::write(QueueHandle queue, const void* whole) const {
  map(queue, kMapWrite, kEverything, [&](void* memory, Span share) {
    std::memcpy(memory, static_cast<const uint8_t*>(whole) + share.begin, share.end - share.begin);
  });
}

void SplitBuffer::fill(QueueHandle queue, uint8_t value) const {
  map(queue, kMapWrite, kEverything,
      [&](void* memory, Span share) { std::memset(memory, value, share.end - share.begin); });
}

bool SplitBuffer::read(QueueHandle queue, Span span, void* destination) const {
  bool any = false;
  map(queue, kMapRead, span, [&](const void* memory, Span share) {
    std::memcpy(static_cast<uint8_t*>(destination) + (share.begin - span.begin), memory,
                share.end - share.begin);
    any = true;
  });
  return any;
}

}  // namespace onnxc::runtime::opencl
