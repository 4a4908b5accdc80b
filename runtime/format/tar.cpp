#include "runtime/format/tar.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <numeric>
#include <optional>

#include "runtime/support/error.h"

namespace onnxc::runtime {
namespace {

constexpr size_t kBlockBytes = 512;
constexpr uint8_t kEndMarker[2 * kBlockBytes] = {};

struct Header {
  char name[100];
  char mode[8];
  char user_id[8];
  char group_id[8];
  char size[12];
  char time[12];
  char checksum[8];
  char type;
  char link_name[100];
  char magic[6];
  char version[2];
  char unused[247];
};
static_assert(sizeof(Header) == kBlockBytes);

constexpr char kRegularFile = '0';
constexpr char kOldRegularFile = '\0';
constexpr char kGnuLongName = 'L';
constexpr char kPaxAttributes = 'x';

uint64_t header_checksum(Header header) {
  std::memset(header.checksum, ' ', sizeof header.checksum);
  const ByteView bytes(&header, sizeof header);
  return std::accumulate(bytes.begin(), bytes.end(), uint64_t{0});
}

template <size_t Size>
void write_octal(uint64_t value, char (&field)[Size]) {
  for (size_t i = Size - 1; i-- > 0; value /= 8) field[i] = static_cast<char>('0' + value % 8);
}

Header make_header(const TarMember& member) {
  // The header's size field has eleven octal digits.
  constexpr uint64_t kSizeLimit = uint64_t{1} << 33;
  Header header = {};
  const uint64_t size = member.data.size();
  if (member.name.size() > sizeof header.name) {
    throw Error(ErrorKind::InvalidArgument, "the member name " + member.name + " is too long");
  }
  if (size >= kSizeLimit) {
    throw Error(ErrorKind::InvalidArgument, member.name + " exceeds an artifact's limit of 8 GiB");
  }
  member.name.copy(header.name, sizeof header.name);
  write_octal(0644, header.mode);
  write_octal(0, header.user_id);
  write_octal(0, header.group_id);
  write_octal(size, header.size);
  write_octal(0, header.time);
  header.type = kRegularFile;
  std::memcpy(header.magic, "ustar", sizeof header.magic);
  std::memset(header.version, '0', sizeof header.version);
  write_octal(header_checksum(header), header.checksum);
  return header;
}

[[noreturn]] void reject(const std::string& reason) {
  throw Error(ErrorKind::InvalidArtifact, reason);
}

[[noreturn]] void reject_archive(const std::string& reason) {
  reject("the archive is " + reason + "; copy or compile the artifact again");
}

std::string_view until_nul(std::string_view text) { return text.substr(0, text.find('\0')); }

std::optional<uint64_t> read_number(std::string_view text, int base) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  uint64_t value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (result.ec != std::errc()) return std::nullopt;
  return value;
}

/// Returns the header at `offset`, if a whole one with a right checksum is there.
std::optional<Header> read_header(ByteView archive, uint64_t offset) {
  if (!range_fits(offset, kBlockBytes, archive.size())) return std::nullopt;
  Header header;
  std::memcpy(&header, archive.data() + offset, sizeof header);
  const auto recorded = read_number({header.checksum, sizeof header.checksum}, 8);
  if (recorded != header_checksum(header)) return std::nullopt;
  return header;
}

[[noreturn]] void reject_as_no_archive(ByteView file) {
  struct Compressor {
    const char* name;
    std::string_view magic;
  };
  static constexpr Compressor kCompressors[] = {
      {"gzip", "\x1f\x8b"}, {"bzip2", "BZh"}, {"xz", "\xfd\x37zXZ"}, {"zstd", "\x28\xb5\x2f\xfd"}};
  for (const auto& [name, magic] : kCompressors) {
    if (file.text().substr(0, magic.size()) == magic) {
      reject(std::string("the artifact is compressed with ") + name + "; unpack it first with `" +
             name + " -dc < FILE > model.tar`");
    }
  }
  if (file.empty()) reject("the artifact is empty; copy or compile it again");
  reject(
      "this is not a tar archive, or its start is damaged or cut off; "
      "`onnxc MODEL.onnx -o OUT.tar` makes an artifact");
}

/// Finds the path among records of the form "LENGTH KEY=VALUE\n". Returns "" if there is none.
std::string_view pax_path(std::string_view records) {
  constexpr std::string_view kKey = "path=";
  while (!records.empty()) {
    const uint64_t length = read_number(records, 10).value_or(0);
    const size_t space = records.find(' ');
    if (length > records.size() || space >= length) reject_archive("damaged in a pax header");
    const std::string_view record = records.substr(space + 1, length - space - 1);
    if (record.substr(0, kKey.size()) == kKey) {
      return record.substr(kKey.size(), record.size() - kKey.size() - 1);
    }
    records.remove_prefix(length);
  }
  return {};
}

}  // namespace

void write_tar(const std::vector<TarMember>& members, const ByteSink& sink) {
  for (const TarMember& member : members) {
    const Header header = make_header(member);
    const size_t padding = round_up(member.data.size(), kBlockBytes) - member.data.size();
    sink({&header, sizeof header});
    if (!member.data.empty()) sink(member.data);
    if (padding != 0) sink({kEndMarker, padding});
  }
  sink({kEndMarker, sizeof kEndMarker});
}

std::vector<TarMember> read_tar(ByteView archive) {
  if (!read_header(archive, 0)) reject_as_no_archive(archive);
  std::vector<TarMember> members;
  std::string_view long_path;  // An extension header gives this path to the entry after it.
  for (uint64_t offset = 0;;) {
    if (!range_fits(offset, sizeof kEndMarker, archive.size())) reject_archive("cut off");
    if (std::memcmp(archive.data() + offset, kEndMarker, sizeof kEndMarker) == 0) return members;
    const std::optional<Header> header = read_header(archive, offset);
    const auto size = header ? read_number({header->size, sizeof header->size}, 8) : std::nullopt;
    if (!size) reject_archive("damaged at byte " + std::to_string(offset));
    offset += kBlockBytes;
    if (!range_fits(offset, *size, archive.size())) reject_archive("cut off");
    const ByteView data = archive.slice(offset, *size);
    offset += round_up(*size, kBlockBytes);

    if (header->type == kRegularFile || header->type == kOldRegularFile) {
      const std::string_view path =
          long_path.empty() ? until_nul({header->name, sizeof header->name}) : long_path;
      members.push_back({std::string(path.substr(path.rfind('/') + 1)), data});
    }
    long_path = {};
    if (header->type == kGnuLongName) long_path = until_nul(data.text());
    if (header->type == kPaxAttributes) long_path = pax_path(data.text());
  }
}

}  // namespace onnxc::runtime
