#include "runtime/cpu/elf_image.h"

#include <elf.h>
#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "runtime/cpu/cpu_features.h"
#include "runtime/support/error.h"

namespace onnxc::runtime {
namespace {

using FileHeader = ElfW(Ehdr);
using Segment = ElfW(Phdr);
using Symbol = ElfW(Sym);

#if defined(__x86_64__)
constexpr uint16_t kMachine = EM_X86_64;
constexpr uint32_t kRelativeRelocation = R_X86_64_RELATIVE;
#elif defined(__aarch64__)
constexpr uint16_t kMachine = EM_AARCH64;
constexpr uint32_t kRelativeRelocation = R_AARCH64_RELATIVE;
#else
constexpr uint16_t kMachine = EM_ARM;
constexpr uint32_t kRelativeRelocation = R_ARM_RELATIVE;
#endif

constexpr uint8_t kClass = sizeof(void*) == 8 ? ELFCLASS64 : ELFCLASS32;
constexpr int64_t kPackedRelocationsTag = 36;  // This is DT_RELR, which old headers lack.
constexpr uint64_t kMaxImageBytes = uint64_t{1} << 30;

[[noreturn]] void reject(const std::string& reason) {
  throw Error(ErrorKind::InvalidArtifact,
              "the artifact's module " + reason + "; compile the model again");
}

/// Copies entry `index` out of a table, because nothing in the file can be trusted to be aligned.
template <typename Value>
Value read(ByteView bytes, uint64_t table, uint64_t index = 0) {
  if (!range_fits(table, (index + 1) * sizeof(Value), bytes.size())) {
    reject("has a table that lies outside it");
  }
  Value value;
  std::memcpy(&value, bytes.data() + table + index * sizeof(Value), sizeof value);
  return value;
}

FileHeader read_file_header(ByteView file) {
  if (file.size() < sizeof(FileHeader) || file.text().substr(0, SELFMAG) != ELFMAG) {
    reject("is not an ELF file");
  }
  const auto header = read<FileHeader>(file, 0);
  if (header.e_ident[EI_CLASS] != kClass || header.e_ident[EI_DATA] != ELFDATA2LSB ||
      header.e_machine != kMachine) {
    reject("holds code for ELF machine " + std::to_string(header.e_machine) + ", not for " +
           kArchitecture);
  }
  if (header.e_type != ET_DYN || header.e_phentsize != sizeof(Segment)) {
    reject("is not a shared object");
  }
  return header;
}

struct Layout {
  std::vector<Segment> loads;  ///< The segments ascend by address, and no two share a page.
  Segment dynamic = {};
  uint64_t image_bytes = 0;

  /// Tells whether the range lies in one segment that has `flag`.
  bool holds(uint64_t address, uint64_t size, uint32_t flag) const {
    return std::any_of(loads.begin(), loads.end(), [&](const Segment& segment) {
      return (segment.p_flags & flag) != 0 && address >= segment.p_vaddr &&
             range_fits(address - segment.p_vaddr, size, segment.p_memsz);
    });
  }
};

void add_load(const Segment& segment, ByteView file, Layout& layout) {
  if (!range_fits(segment.p_offset, segment.p_filesz, file.size()) ||
      segment.p_filesz > segment.p_memsz ||
      !range_fits(segment.p_vaddr, segment.p_memsz, kMaxImageBytes)) {
    reject("has a segment that lies outside it");
  }
  if ((segment.p_flags & PF_W) != 0 && (segment.p_flags & PF_X) != 0) {
    reject("has a segment that is both writable and executable");
  }
  if (segment.p_vaddr < layout.image_bytes) {
    reject("has segments that share a page of " + std::to_string(page_bytes()) + " bytes");
  }
  layout.loads.push_back(segment);
  layout.image_bytes = round_up(segment.p_vaddr + segment.p_memsz, page_bytes());
}

Layout read_layout(ByteView file) {
  const FileHeader header = read_file_header(file);
  Layout layout;
  for (uint32_t i = 0; i < header.e_phnum; ++i) {
    const auto segment = read<Segment>(file, header.e_phoff, i);
    if (segment.p_type == PT_TLS) reject("uses thread-local storage");
    if (segment.p_type == PT_DYNAMIC) layout.dynamic = segment;
    if (segment.p_type == PT_LOAD && segment.p_memsz != 0) add_load(segment, file, layout);
  }
  return layout;
}

/// This maps each tag of the dynamic section to its value.
using Tags = std::map<int64_t, uint64_t>;

uint64_t value_of(const Tags& tags, int64_t tag) {
  const auto found = tags.find(tag);
  return found == tags.end() ? 0 : found->second;
}

Tags read_tags(ByteView image, const Segment& dynamic) {
  Tags tags;
  for (uint64_t i = 0; i < dynamic.p_memsz / sizeof(ElfW(Dyn)); ++i) {
    const auto entry = read<ElfW(Dyn)>(image, dynamic.p_vaddr, i);
    switch (entry.d_tag) {
      case DT_NULL: return tags;
      case DT_NEEDED: reject("needs another library");
      case DT_JMPREL: reject("calls a function through the dynamic linker");
      case kPackedRelocationsTag: reject("has packed relocations");
      case DT_INIT:
      case DT_FINI:
      case DT_INIT_ARRAY:
      case DT_FINI_ARRAY:
      case DT_PREINIT_ARRAY: reject("has constructors or destructors");
      default: tags[entry.d_tag] = entry.d_un.d_val;
    }
  }
  reject("has no complete dynamic section");
}

template <typename Relocation>
void relocate(Pages& image, const Layout& layout, uint64_t table, uint64_t table_bytes) {
  for (uint64_t i = 0; i < table_bytes / sizeof(Relocation); ++i) {
    const auto relocation = read<Relocation>(image.view(), table, i);
    // A relative relocation names no symbol, so its info is just its type.
    if (relocation.r_info != kRelativeRelocation) reject("has a relocation that is not relative");
    if (!layout.holds(relocation.r_offset, sizeof(uintptr_t), PF_W)) {
      reject("has a relocation outside its data");
    }
    auto address = reinterpret_cast<uintptr_t>(image.data());
    if constexpr (std::is_same_v<Relocation, ElfW(Rela)>) {
      address += relocation.r_addend;
    } else {
      address += read<uintptr_t>(image.view(), relocation.r_offset);
    }
    std::memcpy(image.data() + relocation.r_offset, &address, sizeof address);
  }
}

std::string read_name(ByteView image, const Tags& tags, uint64_t offset) {
  const uint64_t table = value_of(tags, DT_STRTAB);
  const uint64_t size = value_of(tags, DT_STRSZ);
  if (!range_fits(table, size, image.size()) || offset >= size) reject("has a damaged symbol");
  const std::string_view rest = image.slice(table + offset, size - offset).text();
  return std::string(rest.substr(0, rest.find('\0')));
}

std::map<std::string, Kernel> read_kernels(Pages& image, const Layout& layout, const Tags& tags) {
  if (tags.count(DT_HASH) == 0 || tags.count(DT_SYMTAB) == 0) reject("has no SysV symbol table");
  // Only the hash table says how many symbols there are: its chain has one entry for each.
  const auto count = read<uint32_t>(image.view(), value_of(tags, DT_HASH), 1);
  std::map<std::string, Kernel> kernels;
  for (uint32_t i = 1; i < count; ++i) {
    const auto symbol = read<Symbol>(image.view(), value_of(tags, DT_SYMTAB), i);
    const std::string name = read_name(image.view(), tags, symbol.st_name);
    if (symbol.st_shndx == SHN_UNDEF) reject("imports '" + name + "'");
    if (ELF32_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
    if (!layout.holds(symbol.st_value, 1, PF_X)) reject("has '" + name + "' outside its code");
    kernels[name] = reinterpret_cast<Kernel>(image.data() + symbol.st_value);
  }
  return kernels;
}

/// Makes new code visible to instruction fetch, which on ARM does not see recent writes by itself.
void make_fetchable(uint8_t* first, uint8_t* end) {
  __builtin___clear_cache(reinterpret_cast<char*>(first), reinterpret_cast<char*>(end));
#if defined(__aarch64__)
  // We add a barrier, because some compilers' libraries do not wait for the other cores to have
  // invalidated their instruction caches.
  __asm__ volatile("dsb ish\n\tisb" ::: "memory");
#endif
}

void protect(Pages& image, const Layout& layout) {
  const auto set = [&](uint64_t first, uint64_t end, int protection) {
    if (mprotect(image.data() + first, end - first, protection) != 0) {
      throw_errno(ErrorKind::Device,
                  "cannot make the module's code executable (a policy such as SELinux's execmem or "
                  "systemd's MemoryDenyWriteExecute may forbid it)");
    }
  };
  set(0, image.size(), PROT_NONE);
  for (const Segment& segment : layout.loads) {
    const bool code = (segment.p_flags & PF_X) != 0;
    const bool data = (segment.p_flags & PF_W) != 0;
    const uint64_t first = segment.p_vaddr / page_bytes() * page_bytes();
    const uint64_t end = segment.p_vaddr + segment.p_memsz;
    set(first, end, PROT_READ | (code ? PROT_EXEC : 0) | (data ? PROT_WRITE : 0));
    if (code) make_fetchable(image.data() + first, image.data() + end);
  }
}

}  // namespace

ElfImage::ElfImage(ByteView file) {
  const Layout layout = read_layout(file);
  memory_ = Pages(layout.image_bytes);
  for (const Segment& segment : layout.loads) {
    std::memcpy(memory_.data() + segment.p_vaddr, file.data() + segment.p_offset, segment.p_filesz);
  }
  const Tags tags = read_tags(memory_.view(), layout.dynamic);
  kernels_ = read_kernels(memory_, layout, tags);
  relocate<ElfW(Rela)>(memory_, layout, value_of(tags, DT_RELA), value_of(tags, DT_RELASZ));
  relocate<ElfW(Rel)>(memory_, layout, value_of(tags, DT_REL), value_of(tags, DT_RELSZ));
  protect(memory_, layout);
}

Kernel ElfImage::kernel(const std::string& name) const {
  const auto found = kernels_.find(name);
  if (found == kernels_.end()) reject("has no kernel '" + name + "'");
  return found->second;
}

}  // namespace onnxc::runtime
