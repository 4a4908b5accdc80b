#include "frontend/file_kind.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <fstream>

#include <utility>
#include "frontend/limits.h"
#include "frontend/messages.h"

namespace onnxc {
namespace {

namespace fs = std::filesystem;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view kind;
  std::string_view remedy;
};

constexpr std::string_view kExport = "load it in PyTorch and save it with torch.onnx.export";
constexpr std::string_view kConvert = "convert it to ONNX first";
constexpr std::string_view kPassModel = "pass the .onnx file";

constexpr auto kSignatures = std::to_array<Signature>({
    {0, "version https://git-lfs", "a Git LFS pointer", "fetch the model with `git lfs pull`"},
    {0, "PK\x03\x04", "a zip archive, as a PyTorch checkpoint is", kExport},
    {0, "\x80\x02", "a pickle, as an old PyTorch checkpoint is", kExport},
    {0, "\x80\x04", "a pickle, as an old PyTorch checkpoint is", kExport},
    {8, "{\"", "a safetensors checkpoint", kExport},
    {0, "\x89HDF", "an HDF5 file, as a Keras model is", kConvert},
    {4, "TFL3", "a TensorFlow Lite model", kConvert},
    {0, "\x1f\x8b", "a gzip archive", "unpack it first"},
    {0, "\x93NUMPY", "a NumPy array", kPassModel},
    {257, "ustar", "a tar archive, as a compiled model is", kPassModel},
});

std::string first_bytes(const fs::path& file) {
  std::string head(512, '\0');
  std::ifstream stream(file, std::ios::binary);
  stream.read(head.data(), std::ssize(head));
  head.resize(stream.gcount());
  return head;
}

bool is_text(std::string_view head) {
  return std::ranges::none_of(
      head, [](unsigned char byte) { return std::iscntrl(byte) != 0 && std::isspace(byte) == 0; });
}

std::string not_a_model(std::string_view kind, std::string_view remedy) {
  return fmt::format("this is not an ONNX model: it looks like {}; {}", kind, remedy);
}

}  // namespace

void require_readable_file(const fs::path& file) {
  std::error_code error;
  const fs::file_status status = fs::status(file, error);
  require(!error, "the file cannot be opened ({}); check its path", error.message());
  require(!fs::is_directory(status), "this is a folder; pass the .onnx file in it");
  require(fs::is_regular_file(status), "this is not a regular file; save the model to one first");
  require(std::ifstream(file).is_open(), "the file cannot be read; check its permissions");
}

std::string explain_non_model(const fs::path& file) {
  const std::string head = first_bytes(file);
  if (head.empty()) return "the file is empty; export or download the model again";
  for (const auto& [offset, bytes, kind, remedy] : kSignatures)
    if (offset < head.size() && head.compare(offset, bytes.size(), bytes) == 0)
      return not_a_model(kind, remedy);

  if (is_text(head)) {
    const size_t start = head.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
    if (start != std::string::npos && head[start] == '<')
      return not_a_model("an HTML page", "download the file itself, not the page that shows it");
    return not_a_model("text", "pass the binary .onnx file");
  }
  constexpr char kIrVersionTag = 0x08;  // Exporters write this field first.
  if (head[0] == kIrVersionTag && std::cmp_greater(fs::file_size(file), kMaxFileBytes))
    return "an ONNX file holds at most 2 GiB, and this one is larger; export the model with its "
           "weights as external data";
  if (head[0] == kIrVersionTag)
    return "the file begins like an ONNX model, but is cut short or damaged; download or export "
           "it again";
  return "this is not an ONNX model; pass the .onnx file that torch.onnx.export writes";
}

}  // namespace onnxc
