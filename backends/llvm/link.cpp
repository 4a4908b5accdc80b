#include "backends/llvm/link.h"

#include <lld/Common/Driver.h>

#include <fstream>
#include <iterator>
#include <mutex>

#include "support/error.h"
#include "support/temporary_folder.h"

LLD_HAS_DRIVER(elf)

namespace onnxc {

std::vector<uint8_t> link_shared_object(const std::vector<std::string>& objects,
                                        const Target& target) {
  const TemporaryFolder folder;
  const std::string output = folder.file("module.so");
  std::vector<std::string> words{"ld.lld",  "-shared",           "-z",          "defs",        "-z",
                                 "norelro", "--hash-style=sysv", "--strip-all", "--threads=1", "-o",
                                 output};
  // Any aarch64 code may run on a Cortex-A53, which can compute a wrong address at a page's end.
  if (target.isa() == Isa::Aarch64) words.emplace_back("--fix-cortex-a53-843419");
  for (size_t i = 0; i < objects.size(); ++i)
    words.push_back(folder.write(fmt::format("{}.o", i), objects[i]));
  std::vector<const char*> arguments;
  arguments.reserve(words.size());
  for (const std::string& word : words) arguments.push_back(word.c_str());

  std::string messages;
  llvm::raw_string_ostream stream(messages);
  static std::mutex lld_has_global_state;
  const std::scoped_lock lock(lld_has_global_state);
  const lld::Result result = lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0 || !result.canRunAgain)
    throw InternalError("linking failed: " + messages);

  std::ifstream file(output, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace onnxc
