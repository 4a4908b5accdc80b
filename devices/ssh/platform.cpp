#include "devices/ssh/platform.h"

#include <elf.h>

#include <cstring>
#include <optional>

#include "runtime/support/error.h"
#include "runtime/support/memory.h"
#include "support/error.h"
#include "support/quote.h"

namespace onnxc {
namespace {

/// Reads the start of an ELF header. The fields up to e_machine lie alike in 32-bit and 64-bit
/// files, and we need e_flags only for 32-bit ARM.
std::optional<Elf32_Ehdr> parse_elf_header(const std::string& bytes) {
  if (bytes.size() != offsetof(Elf32_Ehdr, e_ehsize) || !bytes.starts_with(ELFMAG))
    return std::nullopt;
  Elf32_Ehdr header{};
  std::memcpy(&header, bytes.data(), bytes.size());
  return header;
}

std::string choose_arm_platform(const SystemFacts& facts, bool has_64_bit_kernel) {
  const std::optional<Elf32_Ehdr> shell = parse_elf_header(facts.shell_header);
  const int machine = shell ? shell->e_machine : EM_NONE;
  if (machine == EM_AARCH64) return "aarch64";
  if (machine == EM_ARM && (shell->e_flags & EF_ARM_ABI_FLOAT_HARD) != 0) return "armv7";
  if (machine == EM_ARM && (shell->e_flags & EF_ARM_ABI_FLOAT_SOFT) != 0) return "armv7-softfp";

  // The dynamic loaders are weaker evidence than the shell, since a system may have those of
  // several ABIs.
  const auto has = [&](const char* loader) {
    return facts.loaders.find(loader) != std::string::npos;
  };
  const bool may_be_64_bit = has_64_bit_kernel && machine != EM_ARM;
  if (may_be_64_bit && has("ld-linux-aarch64.so")) return "aarch64";
  if (has("ld-linux-armhf.so")) return "armv7";
  if (has("ld-linux.so.3")) return "armv7-softfp";
  return may_be_64_bit ? "aarch64" : "armv7";
}

}  // namespace

std::string choose_platform(const SystemFacts& facts) {
  if (facts.system != "Linux")
    throw UserError("it runs {}, and onnxc's runners need Linux", quote(facts.system));
  const std::string& machine = facts.machine;
  if (machine == "aarch64" || machine == "arm64") return choose_arm_platform(facts, true);
  if (machine == "armv7l" || machine == "armv8l") return choose_arm_platform(facts, false);
  const std::optional<Elf32_Ehdr> shell = parse_elf_header(facts.shell_header);
  const bool has_i386_userland = shell && shell->e_machine == EM_386;
  if (machine == "x86_64" && !has_i386_userland) return "x86-64";
  throw UserError("it is {}, and onnxc runs only on aarch64, armv7 and x86-64",
                  quote(has_i386_userland ? "i386" : machine));
}

runtime::SharedBytes read_board_file(const std::filesystem::path& program_folder,
                                     const std::string& platform, const std::string& name) {
  const std::filesystem::path prefix = program_folder.parent_path();
  const std::filesystem::path built = prefix / "boards" / platform / name;
  const std::filesystem::path installed = prefix / "lib/onnxc/boards" / platform / name;
  std::error_code ignored;
  try {
    for (const std::filesystem::path& path : {built, installed})
      if (std::filesystem::exists(path, ignored)) return runtime::file_bytes(path);
  } catch (const runtime::Error& error) {
    throw UserError("{}", error.what());
  }
  throw UserError("it is {}, and this onnxc has neither {} nor {}; `./dev build` makes them",
                  platform, built.string(), installed.string());
}

}  // namespace onnxc
