#include "runtime/opencl/split_buffer.h"

#include <cstring>

#include "runtime/support/memory.h"

namespace onnxc::runtime::opencl {
namespace {

/// Returns the union of the spans as ascending, disjoint spans.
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
    // Aligning its start may make a piece repeat its predecessor's last bytes. No kernel uses them
    // in this piece.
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

SplitBuffer::SplitBuffer(Device& device, Storage& storage, uint64_t flags, uint64_t bytes,
                         std::vector<Span> used, std::string name)
    : device_(&device),
      storage_(&storage),
      flags_(flags),
      name_(std::move(name)),
      fixed_bytes_(bytes) {
  const uint64_t limit = device.largest_buffer_bytes();
  if (bytes <= limit) used = {{0, bytes}};
  pieces_ = split_around(std::move(used), limit, name_);
  storage.buffers.resize(std::max(storage.buffers.size(), pieces_.size()));
}

SplitBuffer::SplitBuffer(Device& device, Storage& storage, uint64_t flags, std::string name)
    : SplitBuffer(device, storage, flags, device.largest_buffer_bytes(), {}, std::move(name)) {
  fixed_bytes_.reset();
}

uint64_t SplitBuffer::capacity() const {
  if (!fixed_bytes_) return storage_->buffers[0].bytes;
  for (size_t i = 0; i < pieces_.size(); ++i)
    if (storage_->buffers[i].bytes < pieces_[i].end - pieces_[i].begin) return 0;
  return *fixed_bytes_;
}

void SplitBuffer::reserve() const {
  for (size_t i = 0; i < pieces_.size(); ++i) {
    Storage::Buffer& buffer = storage_->buffers[i];
    const uint64_t bytes = pieces_[i].end - pieces_[i].begin;
    if (bytes <= buffer.bytes) continue;
    buffer = {};  // Free first: the device may lack room for the old and the new buffer at once.
    buffer = {device_->create_buffer(flags_, bytes, name_), bytes};
  }
}

void SplitBuffer::grow(QueueHandle queue, uint64_t bytes, uint64_t keep) const {
  if (fixed_bytes_) return reserve();
  if (bytes > pieces_[0].end) {
    throw Error(ErrorKind::OutOfMemory, "cannot allocate " + std::to_string(bytes) + " bytes for " +
                                            name_ + ": the device's largest buffer has " +
                                            std::to_string(pieces_[0].end) +
                                            "; use smaller inputs");
  }
  Storage::Buffer& buffer = storage_->buffers[0];
  if (keep == 0) buffer = {};
  OwnedBuffer larger = device_->create_buffer(flags_, bytes, name_);
  if (keep != 0) {
    Status status = api().copy_buffer(queue, buffer.handle.get(), larger.get(), 0, 0, keep, 0,
                                      nullptr, nullptr);
    if (status == Status::Success) status = api().finish(queue);
    if (status != Status::Success) throw device_->fault(status, "enlarge " + name_);
  }
  buffer = {std::move(larger), bytes};
}

BufferOffset SplitBuffer::locate(const BufferRef& range) const {
  size_t i = 0;
  while (range.offset >= pieces_[i].end) ++i;
  return {storage_->buffers[i].handle.get(),
          static_cast<uint32_t>(range.offset - pieces_[i].begin)};
}

// The loop goes backwards, so that bytes which two pieces hold are read last from the one that uses
// them.
template <typename Use>
void SplitBuffer::map(QueueHandle queue, uint64_t access, Span span, Use use) const {
  constexpr std::string_view kAction = "reach the GPU's memory";
  for (size_t i = pieces_.size(); i-- > 0;) {
    const Span piece = pieces_[i];
    BufferHandle buffer = storage_->buffers[i].handle.get();
    const Span share = {std::max(span.begin, piece.begin), std::min(span.end, piece.end)};
    if (share.begin >= share.end) continue;
    Status status = Status::Success;
    void* memory = api().map(queue, buffer, kBlocking, access, share.begin - piece.begin,
                             share.end - share.begin, 0, nullptr, nullptr, &status);
    if (status != Status::Success) throw device_->fault(status, kAction);
    use(memory, share);
    status = api().unmap(queue, buffer, memory, 0, nullptr, nullptr);
    if (status != Status::Success) throw device_->fault(status, kAction);
  }
}

void SplitBuffer::write(QueueHandle queue, Span span, const void* source) const {
  map(queue, kMapWrite, span, [&](void* memory, Span share) {
    std::memcpy(memory, static_cast<const uint8_t*>(source) + (share.begin - span.begin),
                share.end - share.begin);
  });
}

void SplitBuffer::fill(QueueHandle queue, Span span, uint8_t value) const {
  map(queue, kMapWrite, span,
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
