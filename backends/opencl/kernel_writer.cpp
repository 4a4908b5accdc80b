// A driver may grant a smaller work-group than a kernel's block. Its work-items then take turns at
// the block's threads, so the body is cut at its barriers into phases, each under EACH_THREAD. What
// a thread keeps from one phase to another is an array with an entry for each turn. With a full
// work-group there is one turn, and all of that compiles to nothing.

#include "backends/opencl/kernel_writer.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "backends/opencl/expr_writer.h"
#include "ir/error.h"
#include "ir/index_algebra.h"
#include "ir/match.h"

namespace onnxc::opencl {
namespace {

/// The most that is known of an argument's address, in bytes.
constexpr int64_t kArgumentAlignment = 16;

/// What writing a kernel once finds out, for writing it well.
struct Survey {
  std::unordered_set<Expr> repeated;
  /// Those that are used in more than one phase.
  std::unordered_set<Expr> kept_symbols;
  std::set<VariableId> kept_variables;
  /// The Reads whose variable may have changed by the time that they are used.
  std::unordered_set<Expr> copied_reads;
};

bool has_barrier(const Block& block);

bool has_barrier(const Statement& statement) {
  return match(
      statement.kind, [](const Barrier&) { return true; },
      [](const Loop& loop) { return has_barrier(loop.body); },
      [](const Branch& branch) {
        return has_barrier(branch.then) || has_barrier(branch.otherwise);
      },
      [](const auto&) { return false; });
}

bool has_barrier(const Block& block) {
  return std::ranges::any_of(block, [](const Statement& one) { return has_barrier(one); });
}

ElementType in_memory(ElementType type) {
  if (type == ElementType::Float16) return ElementType::UInt16;
  return type == ElementType::Bool ? ElementType::UInt8 : type;
}

class KernelWriter {
 public:
  KernelWriter(const Kernel& kernel, Survey& survey)
      : kernel_(kernel),
        survey_(survey),
        threads_(element_count(kernel.block)),
        exprs_(source_, survey.repeated, [this](const Expr& symbol) { return spell(symbol); }) {}

  KernelText write() {
    write_signature();
    source_.indented([&] {
      write_declarations();
      write_phases(kernel_.body);
    });
    source_.line("}}");
    KernelText result{source_.text(), exprs_.written_types()};
    for (const Buffer& buffer : kernel_.buffers) result.types.insert(buffer.element);
    return result;
  }

 private:
  /// The phase of what is the same for all threads, and so is declared outside the phases.
  static constexpr int kNoPhase = 0;

  struct Bound {
    std::string text;
    int phase = kNoPhase;
    /// For a Read that is spelled as its variable: which, and when it was read.
    std::optional<VariableId> variable;
    int time = 0;
  };
  struct VariableState {
    std::string text;
    int phase = kNoPhase;
    int last_assigned = 0;
  };

  void write_signature() {
    source_.line("kernel __attribute__((reqd_work_group_size(GROUP({}), 1, 1)))", threads_);
    std::vector<std::string> parameters;
    for (const Buffer& buffer : kernel_.buffers) {
      const bool is_taken = std::ranges::count(buffers_, buffer.name) > 0;
      buffers_.push_back(is_taken ? source_.fresh_name(buffer.name) : buffer.name);
      if (buffer.space != MemorySpace::Argument) continue;
      // Compilers take `restrict` to mean that nothing changes the buffer during a barrier, and so
      // would miss what other threads have stored.
      const bool threads_may_share = buffer.writable && has_barrier(kernel_.body);
      parameters.push_back(fmt::format("\n    {0} {1}* {2}{3}, uint {3}_at", qualifiers(buffer),
                                       type_name({in_memory(buffer.element)}),
                                       threads_may_share ? "" : "restrict ", buffers_.back()));
    }
    source_.line("void {}({}) {{", kernel_.name, fmt::join(parameters, ","));
  }

  void write_declarations() {
    for (size_t i = 0; i < kernel_.buffers.size(); ++i) {
      const Buffer& buffer = kernel_.buffers[i];
      const std::string type = type_name({in_memory(buffer.element)});
      const int64_t size = std::max<int64_t>(buffer.size, 1);
      if (buffer.space == MemorySpace::Argument) {
        source_.line("{0} += {0}_at / {1};", buffers_[i], byte_size(buffer.element));
      } else if (buffer.space == MemorySpace::Shared) {
        source_.line("local {} {}[{}] ALIGNED;", type, buffers_[i], size);
      } else {
        source_.line("{} {}[TURNS({})][{}] ALIGNED;", type, buffers_[i], threads_,
                     round_up(size, kArgumentAlignment));
        buffers_[i] += "[turn]";
      }
    }
    source_.line("const int block = get_group_id(0), thread = get_local_id(0);");
    bind_indices(kernel_.block_index, kernel_.grid, "block");
    bind_indices(kernel_.thread_index, kernel_.block, "thread");
    for (const Expr& index : kernel_.thread_index)
      if (!index.constant()) varying_.insert(index);

    for (const Variable& variable : kernel_.variables) {
      const bool is_kept = survey_.kept_variables.contains(VariableId(variables_.size()));
      const std::string name = source_.fresh_name(variable.name);
      source_.line("{} {}{};", type_name(variable.type), name,
                   is_kept ? fmt::format("[TURNS({})]", threads_) : "");
      variables_.push_back({is_kept ? name + "[turn]" : name});
    }
  }

  /// A launch has one axis, along which x is the fastest.
  void bind_indices(const Coordinates& indices, const Extents& extents, const char* flat) {
    for (int64_t axis = 0, stride = 1; axis < std::ssize(indices); stride *= extents[axis++]) {
      const bool is_only_axis = extents[axis] == element_count(extents);
      symbols_[indices[axis]] = {
          is_only_axis ? flat : fmt::format("({} / {} % {})", flat, stride, extents[axis])};
    }
  }

  /// Writes a block that all threads go through together.
  void write_phases(const Block& block) {
    exprs_.in_scope([&] {
      for (auto first = block.begin(); first != block.end();) {
        const auto end =
            std::find_if(first, block.end(), [](const Statement& one) { return has_barrier(one); });
        write_phase({first, end});
        if (end == block.end()) break;
        write_statement(*end);
        first = end + 1;
      }
    });
  }

  void write_phase(std::span<const Statement> statements) {
    std::vector<const Statement*> of_threads;
    for (const Statement& statement : statements) {
      const std::optional<Expr> symbol = match(
          statement.kind, [](const Let& let) { return std::optional(let.symbol); },
          [](const Load& load) { return std::optional(load.symbol); },
          [](const Read& read) { return std::optional(read.symbol); },
          [](const auto&) { return std::optional<Expr>(); });
      const auto* let = std::get_if<Let>(&statement.kind);
      if (let != nullptr && is_uniform(let->value)) {
        write_statement(statement);
        continue;
      }
      of_threads.push_back(&statement);
      if (!symbol) continue;
      varying_.insert(*symbol);
      if (!survey_.kept_symbols.contains(*symbol)) continue;
      const std::string name = source_.fresh_name(symbol->as<Symbol>()->name);
      source_.line("{} {}[TURNS({})];", type_name(symbol->type()), name, threads_);
      kept_names_.emplace(*symbol, name + "[turn]");
    }
    if (of_threads.empty()) return;

    phase_ = ++phases_;
    source_.line("EACH_THREAD({}) {{", threads_);
    source_.indented([&] {
      exprs_.in_scope([&] {
        for (const Statement* statement : of_threads) write_statement(*statement);
      });
    });
    source_.line("}}");
    phase_ = kNoPhase;
  }

  bool is_uniform(const Expr& value) const {
    return std::ranges::none_of(post_order(value),
                                [&](const Expr& part) { return varying_.contains(part); });
  }

  void write_block(const Block& block) {
    source_.indented([&] {
      if (phase_ == kNoPhase) return write_phases(block);
      exprs_.in_scope([&] {
        for (const Statement& statement : block) write_statement(statement);
      });
    });
  }

  void write_statement(const Statement& statement) {
    match(
        statement.kind, [&](const Let& let) { bind(let.symbol, exprs_.write(let.value)); },
        [&](const Load& load) { bind(load.symbol, spell_load(load)); },
        [&](const Store& store) { write_store(store); }, [](const Prefetch&) {},
        [](const Fence&) {},
        [&](const Read& read) {
          const std::string& variable = touch(read.variable).text;
          if (survey_.copied_reads.contains(read.symbol) || kept_names_.contains(read.symbol))
            return bind(read.symbol, variable);
          symbols_[read.symbol] = {variable, phase_, read.variable, ++time_};
        },
        [&](const Assign& assign) {
          const std::string value = exprs_.write(assign.value);
          VariableState& variable = touch(assign.variable);
          source_.line("{} = {};", variable.text, value);
          variable.last_assigned = ++time_;
        },
        [&](const Loop& loop) { write_loop(loop); },
        [&](const Branch& branch) {
          source_.line("if ({}) {{", exprs_.write(branch.condition));
          write_block(branch.then);
          if (!branch.otherwise.empty()) source_.line("}} else {{");
          write_block(branch.otherwise);
          source_.line("}}");
        },
        [&](const Barrier&) {
          source_.line("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);");
        },
        [](const MultiplyTiles&) { throw InternalError("OpenCL has no tensor cores"); });
  }

  void write_loop(const Loop& loop) {
    last_loop_start_ = ++time_;
    const std::string begin = exprs_.write(loop.begin);
    const std::string end = exprs_.write_atom(exprs_.named(loop.end));
    const std::string counter = source_.fresh_name(loop.counter.as<Symbol>()->name);
    symbols_[loop.counter] = {counter, phase_};
    if (loop.unrolling == Unrolling::Forbidden) source_.line("#pragma unroll 1");
    source_.line("for (int {0} = {1}; {0} < {2}; ++{0}) {{", counter, begin, end);
    write_block(loop.body);
    source_.line("}}");
  }

  std::string spell_load(const Load& load) {
    const int lanes = load.symbol.lanes();
    const ExprType stored{in_memory(load.symbol.element()), lanes};
    const std::string zero = lanes > 1 ? fmt::format("({})(0)", type_name(stored)) : "0";
    std::string text =
        is_whole(load.buffer, load.offset, lanes)
            ? place(load.buffer, load.offset, lanes)
            : fmt::format("vload{}(0, &{})", lanes, place(load.buffer, load.offset, 1));
    if (const std::optional<Expr> wanted = uniform_value(load.mask)) {
      if (!wanted->is_integer(1))
        text = fmt::format("{} ? {} : {}", exprs_.write_atom(*wanted), text, zero);
    } else {
      // Only at an edge does it go lane by lane.
      Expr wants_all = boolean(true);
      std::vector<std::string> each;
      for (int lane = 0; lane < lanes; ++lane) {
        wants_all = wants_all & lane_of(load.mask, lane);
        const std::string wants = exprs_.write_atom(lane_of(load.mask, lane));
        each.push_back(
            fmt::format("{} ? {} : 0", wants, place(load.buffer, load.offset + lane, 1)));
      }
      text = fmt::format("{} ? {} : ({})({})", exprs_.write_atom(wants_all), text,
                         type_name(stored), fmt::join(each, ", "));
    }
    if (load.symbol.element() == ElementType::Float16)
      return fmt::format("{}(({})({}))", with_lanes("from_bits", lanes), type_name(stored), text);
    if (load.symbol.element() != ElementType::Bool) return text;
    return fmt::format("convert_{}({}) != 0", type_name(load.symbol.type()), text);
  }

  void write_store(const Store& store) {
    const int lanes = store.value.lanes();
    const std::optional<Expr> wanted = uniform_value(store.mask);
    if (!wanted) {
      for (int lane = 0; lane < lanes; ++lane)
        write_store({store.buffer, store.offset + lane, lane_of(store.value, lane),
                     lane_of(store.mask, lane)});
      return;
    }
    const ElementType stored = in_memory(store.value.element());
    const std::string value =
        exprs_.write(store.value.element() == ElementType::Float16 ? bitcast(store.value, stored)
                                                                   : cast(store.value, stored));
    const std::string guard =
        wanted->is_integer(1) ? "" : fmt::format("if ({}) ", exprs_.write(*wanted));
    if (is_whole(store.buffer, store.offset, lanes)) {
      source_.line("{}{} = {};", guard, place(store.buffer, store.offset, lanes), value);
    } else {
      source_.line("{}vstore{}({}, 0, &{});", guard, lanes, value,
                   place(store.buffer, store.offset, 1));
    }
  }

  /// Whether the elements are aligned as their vector type must be.
  bool is_whole(BufferId id, const Expr& offset, int lanes) const {
    return lanes == 1 || (known_divisor(offset) % lanes == 0 &&
                          lanes * byte_size(kernel_[id].element) <= kArgumentAlignment);
  }

  std::string place(BufferId id, const Expr& offset, int lanes) {
    std::string element =
        fmt::format("{}[{}]", buffers_[static_cast<size_t>(id)], exprs_.write(offset));
    if (lanes == 1) return element;
    return fmt::format("*({} {}*)&{}", qualifiers(kernel_[id]),
                       type_name({in_memory(kernel_[id].element), lanes}), element);
  }

  static std::string_view qualifiers(const Buffer& buffer) {
    if (buffer.space == MemorySpace::Argument) return buffer.writable ? "global" : "global const";
    return buffer.space == MemorySpace::Shared ? "local" : "private";
  }

  void bind(const Expr& symbol, const std::string& value) {
    std::string name;
    if (const auto kept = kept_names_.find(symbol); kept != kept_names_.end()) {
      name = kept->second;
      source_.line("{} = {};", name, value);
    } else {
      name = source_.fresh_name(symbol.as<Symbol>()->name);
      source_.line("const {} {} = {};", type_name(symbol.type()), name, value);
    }
    symbols_[symbol] = {name, phase_};
  }

  std::string spell(const Expr& symbol) {
    const Bound& bound = symbols_.at(symbol);
    if (bound.phase != kNoPhase && bound.phase != phase_) survey_.kept_symbols.insert(symbol);
    if (bound.variable &&
        bound.time < std::max(last_loop_start_, touch(*bound.variable).last_assigned))
      survey_.copied_reads.insert(symbol);
    return bound.text;
  }

  VariableState& touch(VariableId id) {
    VariableState& variable = variables_[static_cast<size_t>(id)];
    if (variable.phase != kNoPhase && variable.phase != phase_) survey_.kept_variables.insert(id);
    variable.phase = phase_;
    return variable;
  }

  const Kernel& kernel_;
  Survey& survey_;
  int64_t threads_;
  Source source_;
  ExprWriter exprs_;
  std::vector<std::string> buffers_;
  std::vector<VariableState> variables_;
  std::unordered_map<Expr, Bound> symbols_;
  std::unordered_map<Expr, std::string> kept_names_;
  /// The symbols outside the phases' inner blocks that may differ between threads.
  std::unordered_set<Expr> varying_;
  int phase_ = kNoPhase;
  int phases_ = 0;
  // Events are numbered in the order of the text.
  int time_ = 0;
  int last_loop_start_ = 0;
};

}  // namespace

KernelText write_kernel(const Kernel& kernel) {
  Survey survey;
  KernelWriter(kernel, survey).write();
  return KernelWriter(kernel, survey).write();
}

}  // namespace onnxc::opencl
