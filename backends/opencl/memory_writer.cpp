#include "backends/opencl/memory_writer.h"

#include <algorithm>

#include "backends/common/address_terms.h"

namespace onnxc::opencl {
namespace {

/// An argument's address is known to be a multiple of at most this many bytes.
constexpr int64_t kArgumentAlignment = 16;

/// Returns the type that `lanes` elements have in memory.
std::string stored_type(ElementType type, int lanes) {
  if (type == ElementType::Float16) return "half";
  return type_name({type == ElementType::Bool ? ElementType::UInt8 : type, lanes});
}

std::string_view address_space(const Buffer& buffer) {
  if (buffer.space == MemorySpace::Argument) return buffer.writable ? "global" : "global const";
  return buffer.space == MemorySpace::Shared ? "local" : "private";
}

}  // namespace

MemoryWriter::MemoryWriter(const Kernel& kernel, Source& source, ExprWriter& exprs)
    : kernel_(kernel), source_(source), exprs_(exprs) {
  for (const Buffer& buffer : kernel.buffers) {
    const bool is_taken = std::ranges::count(names_, buffer.name) > 0;
    names_.push_back(is_taken ? source.fresh_name(buffer.name) : buffer.name);
  }
}

std::string MemoryWriter::parameters(bool threads_may_share) const {
  std::vector<std::string> parameters;
  for (size_t i = 0; i < names_.size(); ++i) {
    const Buffer& buffer = kernel_.buffers[i];
    if (buffer.space != MemorySpace::Argument) continue;
    parameters.push_back(fmt::format("\n    {0} char* {1}{2}, uint {2}_at", address_space(buffer),
                                     threads_may_share && buffer.writable ? "" : "restrict ",
                                     names_[i]));
  }
  return fmt::to_string(fmt::join(parameters, ","));
}

void MemoryWriter::declare_arrays() {
  for (size_t i = 0; i < names_.size(); ++i) {
    const Buffer& buffer = kernel_.buffers[i];
    if (buffer.space == MemorySpace::Argument) continue;
    // Without cl_khr_fp16, the type `half` may be used only through a pointer.
    const std::string type =
        buffer.element == ElementType::Float16 ? "ushort" : stored_type(buffer.element, 1);
    const int64_t size = std::max<int64_t>(buffer.size.fixed(), 1);
    if (buffer.space == MemorySpace::Shared) {
      source_.line("local {} {}[{}] ALIGNED;", type, names_[i], size);
    } else {
      source_.line("{} {}[TURNS({})][{}] ALIGNED;", type, names_[i], element_count(kernel_.block),
                   round_up(size, kArgumentAlignment));
    }
  }
}

std::vector<std::pair<Expr, std::string>> MemoryWriter::starts() const {
  std::vector<std::pair<Expr, std::string>> starts;
  starts.reserve(names_.size());
  for (size_t i = 0; i < names_.size(); ++i)
    starts.emplace_back(start_of(static_cast<BufferId>(i)), names_[i] + "_at");
  return starts;
}

Expr MemoryWriter::start_of(BufferId id) const {
  return symbol({"start", kernel_.symbol_count + static_cast<int>(id)}, {ElementType::UInt32, 1});
}

std::string MemoryWriter::spell_load(const Load& load) {
  const int lanes = load.symbol.lanes();
  const bool is_bool = load.symbol.element() == ElementType::Bool;
  const std::string type = type_name({is_bool ? ElementType::UInt8 : load.symbol.element(), lanes});
  std::string text = spell_read(load.buffer, load.offset, lanes);
  if (const std::optional<Expr> wanted = uniform_value(load.mask)) {
    text = or_zero(*wanted, text, fmt::format("({})(0)", type));
  } else {
    text = load_with_edges(load, type, text);
  }
  return is_bool ? fmt::format("convert_{}({}) != 0", type_name(load.symbol.type()), text) : text;
}

std::string MemoryWriter::or_zero(const Expr& wanted, const std::string& value,
                                  std::string_view zero) {
  return wanted.is_integer(1) ? value
                              : fmt::format("{} ? {} : {}", exprs_.write_atom(wanted), value, zero);
}

/// Loads a whole vector where it can. Only at an edge does it test and load each lane separately.
std::string MemoryWriter::load_with_edges(const Load& load, const std::string& type,
                                          const std::string& all_lanes) {
  Expr wants_all = boolean(true);
  for (int lane = 0; lane < load.mask.lanes(); ++lane)
    wants_all = wants_all & lane_of(load.mask, lane);
  const std::string condition = exprs_.write(wants_all);
  std::string name = source_.fresh_name("lanes");
  source_.line("{} {};", type, name);
  source_.line("if ({}) {{", condition);
  source_.indented([&] { source_.line("{} = {};", name, all_lanes); });
  source_.line("}} else {{");
  source_.indented([&] {
    exprs_.in_rare_branch([&] {
      for (int lane = 0; lane < load.mask.lanes(); ++lane) {
        const std::string element = spell_read(load.buffer, load.offset + lane, 1);
        source_.line("{}.s{:x} = {};", name, lane, or_zero(lane_of(load.mask, lane), element, "0"));
      }
    });
  });
  source_.line("}}");
  return name;
}

std::string MemoryWriter::spell_read(BufferId id, const Expr& offset, int lanes) {
  const ElementType element = kernel_[id].element;
  const bool whole = is_whole(id, offset, lanes);
  const std::string from = pointer(id, offset, stored_type(element, whole ? lanes : 1));
  if (element == ElementType::Float16)
    return whole ? fmt::format("{}({}, {})", with_lanes("load_whole_half", lanes),
                               address_space(kernel_[id]), from)
                 : fmt::format("load_half{}({})", lanes, from);
  return whole ? "*" + from : fmt::format("vload{}(0, {})", lanes, from);
}

void MemoryWriter::write_store(const Store& store) {
  const int lanes = store.value.lanes();
  const std::optional<Expr> wanted = uniform_value(store.mask);
  if (!wanted) {
    for (int lane = 0; lane < lanes; ++lane)
      write_store({store.buffer, store.offset + lane, lane_of(store.value, lane),
                   lane_of(store.mask, lane)});
    return;
  }
  const ElementType element = store.value.element();
  // The built-in that stores a Float16 also rounds it.
  const bool rounds = element == ElementType::Float16 && store.value.is(Op::Cast) &&
                      store.value.operand(0).element() == ElementType::Float32;
  const std::string value =
      exprs_.write(rounds                         ? store.value.operand(0)
                   : element == ElementType::Bool ? cast(store.value, ElementType::UInt8)
                                                  : store.value);
  const std::string guard =
      wanted->is_integer(1) ? "" : fmt::format("if ({}) ", exprs_.write(*wanted));
  const bool whole = is_whole(store.buffer, store.offset, lanes);
  const std::string to =
      pointer(store.buffer, store.offset, stored_type(element, whole ? lanes : 1));
  if (element != ElementType::Float16) {
    if (whole) return source_.line("{}*{} = {};", guard, to, value);
    return source_.line("{}vstore{}({}, 0, {});", guard, lanes, value, to);
  }
  const std::string half =
      rounds ? fmt::format("{}({})", with_lanes("to_stored_half", lanes), value) : value;
  if (!whole) return source_.line("{}store_half{}({}, {});", guard, lanes, half, to);
  source_.line("{}{}({}, {}, {});", guard, with_lanes("store_whole_half", lanes), half,
               address_space(kernel_[store.buffer]), to);
}

bool MemoryWriter::is_whole(BufferId id, const Expr& offset, int lanes) const {
  return lanes == 1 || (known_divisor(offset) % lanes == 0 &&
                        lanes * byte_size(kernel_[id].element) <= kArgumentAlignment);
}

std::string MemoryWriter::pointer(BufferId id, const Expr& offset, std::string_view type) {
  const Buffer& buffer = kernel_[id];
  const std::string address =
      buffer.space == MemorySpace::Argument
          ? argument_address(id, offset)
          : fmt::format("&{}{}[{}]", name(id), buffer.space == MemorySpace::Scratch ? "[turn]" : "",
                        exprs_.write(offset));
  return fmt::format("({} {}*){}", address_space(buffer), type, address);
}

/// Unsigned sums wrap, so the addends may be reordered. The loop-invariant ones come first, so that
/// they are hoisted together with the argument's start.
std::string MemoryWriter::argument_address(BufferId id, const Expr& offset) {
  const int64_t element_bytes = byte_size(kernel_[id].element);
  const auto in_bytes = [&](int64_t elements) {
    return literal(ElementType::UInt32, static_cast<uint32_t>(elements * element_bytes));
  };
  auto [terms, constant] = address_terms(offset);
  std::ranges::stable_partition(terms,
                                [&](const auto& term) { return exprs_.is_invariant(term.first); });
  Expr bytes = start_of(id);
  const auto times = [&](const Expr& factor, int64_t coefficient) {
    return cast(factor, ElementType::UInt32) * in_bytes(coefficient);
  };
  for (const auto& [factor, coefficient] : terms)
    bytes =
        coefficient > 0 ? bytes + times(factor, coefficient) : bytes - times(factor, -coefficient);

  // Neighbouring accesses can share a pointer and differ by a displacement only if no addend is
  // negative, because a pointer does not wrap at 32 bits.
  if (constant > 0 && offset.bounds().min >= constant)
    return fmt::format("({} + {} + {})", name(id), exprs_.write_atom(bytes),
                       constant * element_bytes);
  if (constant != 0)
    bytes = constant > 0 ? bytes + in_bytes(constant) : bytes - in_bytes(-constant);
  return fmt::format("({} + {})", name(id), exprs_.write_atom(bytes));
}

}  // namespace onnxc::opencl
