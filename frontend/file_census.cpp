#include "frontend/file_census.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>

#include <fstream>

#include "frontend/limits.h"
#include "frontend/messages.h"

namespace onnxc {
namespace {

namespace protobuf = google::protobuf;

class Census {
 public:
  explicit Census(protobuf::io::CodedInputStream& input) : input_(input) {}

  /// Counts the entries of a message that is nested `depth` deep. Returns false if it is damaged.
  bool count(const protobuf::Descriptor& type, int depth) {
    using Wire = protobuf::internal::WireFormatLite;
    require(depth <= kMaxMessageDepth, "subgraphs or types are nested more than {} deep{}",
            kMaxNesting, kRemedy);
    nodes_ += static_cast<int>(&type == node_type_);
    require(nodes_ <= kMaxNodes, "the model has more than {} nodes{}", kMaxNodes, kRemedy);
    while (const uint32_t tag = input_.ReadTag()) {
      const protobuf::Descriptor* inner = nullptr;
      if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED) {
        require(++entries_ <= kMaxFileEntries,
                "the model has more than {} names, attributes and other entries{}", kMaxFileEntries,
                kRemedy);
        if (const auto* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag)))
          inner = field->message_type();
      }
      if (!(inner != nullptr ? count_inner(*inner, depth + 1) : Wire::SkipField(&input_, tag)))
        return false;
    }
    return true;
  }

 private:
  static constexpr std::string_view kRemedy = "; export it in several parts";

  bool count_inner(const protobuf::Descriptor& type, int depth) {
    int length = 0;
    if (!input_.ReadVarintSizeAsInt(&length)) return false;
    const auto outer_limit = input_.PushLimit(length);
    const bool is_whole = count(type, depth);
    input_.PopLimit(outer_limit);
    return is_whole;
  }

  protobuf::io::CodedInputStream& input_;
  const protobuf::Descriptor* node_type_ = onnx::NodeProto::descriptor();
  int64_t nodes_ = 0;
  int64_t entries_ = 0;
};

}  // namespace

void require_within_limits(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  protobuf::io::IstreamInputStream buffered(&stream);
  protobuf::io::CodedInputStream input(&buffered);
  Census(input).count(*onnx::ModelProto::descriptor(), 0);
}

}  // namespace onnxc
