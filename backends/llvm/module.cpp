#include "backends/llvm/module.h"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/IntegerDivision.h>

#include <array>
#include <mutex>

#include "backends/llvm/entry_points.h"
#include "backends/llvm/link.h"
#include "backends/llvm/split_loads.h"
#include "ir/printer.h"
#include "ir/sizes.h"
#include "support/error.h"
#include "support/parallel_for.h"

namespace onnxc {
namespace {

/// Templates have already vectorised and unrolled, so these LLVM passes only tidy up.
constexpr const char* kPasses = "function(sroa,early-cse,loop-mssa(licm),simplifycfg,dce)";

struct Architecture {
  std::string triple;
  std::string least_cpu;  ///< Only features add instructions to this baseline CPU's.
  std::vector<std::string> features;
};

Architecture architecture_of(const Target& target) {
  if (target.gpu)
    return {"nvptx64-nvidia-cuda",
            fmt::format("sm_{}", target.gpu->compute_capability),
            {fmt::format("ptx{}", target.gpu->ptx_version)}};
  if (target.isa() == Isa::X86) return {"x86_64-unknown-linux-gnu", "x86-64", target.features};
  if (target.isa() == Isa::Aarch64)
    return {"aarch64-unknown-linux-gnu", "generic", target.features};
  check(target.isa() == Isa::Armv7, "LLVM has the target's instruction set");
  // Kernels take no floating-point arguments, so this code serves the softfp ABI too.
  return {"armv7a-unknown-linux-gnueabihf", "generic", target.features};
}

/// LLVM has these options only as globals, so GPU and CPU modules must not compile concurrently. We
/// set their initial values, because LLD resets all options to those whenever it runs.
void set_global_options(const Target& target) {
  const std::array<std::pair<const char*, bool>, 4> options{
      {// Shared memory is small, and 32-bit pointers to it halve the work of addressing it.
       {"nvptx-short-ptr", target.gpu.has_value()},
       // Sinking work into the branches that guard stores makes them too long to predicate.
       {"disable-machine-sink", target.gpu.has_value()},
       // The combiner regroups a tile's integer additions, which doubles their registers.
       {"x86-machine-combiner", false},
       // This pass miscompiles: it folds a 12-byte pointer step into a `vldmia` that steps by 8.
       {"arm-load-store-opt", false}}};
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  for (const auto& [name, wanted] : options) {
    auto* option = static_cast<llvm::cl::opt<bool>*>(llvm::cl::getRegisteredOptions().lookup(name));
    check(option != nullptr, "LLVM has the option");
    if (option->getValue() != wanted) option->setInitialValue(wanted);
  }
}

void register_architectures() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
  });
}

/// Returns the architecture's features, plus those that only steer instruction selection.
std::vector<std::string> code_features(const Target& target, const Architecture& architecture) {
  std::vector<std::string> features = architecture.features;
  if (target.isa() == Isa::Armv7) features.insert(features.begin(), "d32");
  if (target.isa() != Isa::Aarch64) return features;
  // LLVM would pair vector loads, which this core runs more slowly than separate loads.
  if (target.schedule_for == "cortex-a55") features.emplace_back("slow-paired-128");
  // Any Armv8.0 core may be paired with a Cortex-A53, which can miscompute a 64-bit multiply-add
  // that directly follows a load or a store.
  if (std::ranges::count(features, "fullfp16") == 0) features.emplace_back("fix-cortex-a53-835769");
  return features;
}

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target) {
  register_architectures();
  const Architecture architecture = architecture_of(target);
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(architecture.triple, error);
  if (backend == nullptr)
    throw InternalError("LLVM was built without " + target.kind + ": " + error);

  std::string features;
  for (const std::string& feature : code_features(target, architecture))
    features += (features.empty() ? "+" : ",+") + feature;
  std::unique_ptr<llvm::TargetMachine> machine(backend->createTargetMachine(
      architecture.triple, architecture.least_cpu, features, {}, llvm::Reloc::PIC_));
  if (!target.gpu && !machine->getMCSubtargetInfo()->isCPUStringValid(target.schedule_for))
    throw UserError(
        "the target's \"schedule_for\" is {}, which LLVM does not know as a core of {}; "
        "\"generic\" always serves",
        quote(target.schedule_for), target.kind);
  return machine;
}

void run_passes(llvm::Module& module, llvm::TargetMachine& machine, const char* pipeline) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(call_graph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graph, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, pipeline));
  passes.run(module, modules);
}

/// Replaces the integer divisions for which armv7 would call a library by shifts and subtractions.
void inline_divisions(llvm::Function& function) {
  std::vector<llvm::BinaryOperator*> divisions;
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    if (!instruction.isIntDivRem()) continue;
    const bool becomes_multiplication = llvm::isa<llvm::Constant>(instruction.getOperand(1)) &&
                                        instruction.getType()->getScalarSizeInBits() <= 32;
    if (!becomes_multiplication)
      divisions.push_back(llvm::cast<llvm::BinaryOperator>(&instruction));
  }
  while (!divisions.empty()) {
    llvm::BinaryOperator* division = divisions.back();
    divisions.pop_back();
    const llvm::Instruction::BinaryOps opcode = division->getOpcode();
    if (auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(division->getType())) {
      llvm::IRBuilder<> ir(division);
      llvm::Value* result = llvm::PoisonValue::get(vector);
      for (unsigned lane = 0; lane < vector->getNumElements(); ++lane) {
        llvm::Value* dividend = ir.CreateExtractElement(division->getOperand(0), lane);
        divisions.push_back(ir.Insert(llvm::BinaryOperator::Create(
            opcode, dividend, ir.CreateExtractElement(division->getOperand(1), lane))));
        result = ir.CreateInsertElement(result, divisions.back(), lane);
      }
      division->replaceAllUsesWith(result);
      division->eraseFromParent();
    } else if (opcode == llvm::Instruction::SDiv || opcode == llvm::Instruction::UDiv) {
      llvm::expandDivisionUpTo64Bits(division);
    } else {
      llvm::expandRemainderUpTo64Bits(division);
    }
  }
}

std::string generate_code(llvm::Module& module, llvm::TargetMachine& machine,
                          llvm::CodeGenFileType type) {
  llvm::SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  check(!machine.addPassesToEmitFile(passes, stream, nullptr, type),
        "LLVM can write this kind of file");
  passes.run(module);
  return std::string(code.str());
}

struct CompiledKernel {
  std::string object;
  std::string llvm_ir;
  std::string assembly;
};

/// Compiles one kernel. A null `kernel` gives an object without code.
CompiledKernel compile_kernel(const Kernel* kernel, const Target& target, bool with_listings) {
  const std::unique_ptr<llvm::TargetMachine> machine = make_machine(target);
  llvm::LLVMContext context;
  llvm::Module module("onnxc", context);
  module.setTargetTriple(machine->getTargetTriple().str());
  module.setDataLayout(machine->createDataLayout());

  if (kernel != nullptr) {
    llvm::Function* function = target.gpu ? emit_ptx_kernel(*kernel, target, module)
                                          : emit_cpu_kernel(*kernel, target, module);
    if (target.isa() == Isa::Armv7) {
      // A division by a size must leave its loops first, since it becomes a loop itself.
      if (!size_arguments(*kernel).empty()) run_passes(module, *machine, kPasses);
      inline_divisions(*function);
    }
  }
  std::string problems;
  llvm::raw_string_ostream problem_stream(problems);
  if (llvm::verifyModule(module, &problem_stream))
    throw InternalError("invalid LLVM IR: " + problems);
  run_passes(module, *machine, kPasses);
  if (target.isa() == Isa::Aarch64)
    for (llvm::Function& function : module) split_loads(function, target);

  CompiledKernel compiled;
  if (with_listings) {
    llvm::raw_string_ostream(compiled.llvm_ir) << module;
    compiled.assembly =
        generate_code(*llvm::CloneModule(module), *machine, llvm::CodeGenFileType::AssemblyFile);
  }
  compiled.object = generate_code(
      module, *machine,
      target.gpu ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile);
  return compiled;
}

/// Joins PTX modules as text, under the header of the first.
std::vector<uint8_t> join_ptx(const std::vector<std::string>& modules) {
  constexpr std::string_view kEndOfHeader = ".address_size 64\n";
  std::vector<uint8_t> joined;
  for (const std::string& ptx : modules) {
    const size_t start = joined.empty() ? 0 : ptx.find(kEndOfHeader) + kEndOfHeader.size();
    joined.insert(joined.end(), ptx.begin() + static_cast<ptrdiff_t>(start), ptx.end());
  }
  return joined;
}

}  // namespace

Module compile_with_llvm(const std::vector<const Kernel*>& kernels, const Target& target,
                         bool with_listings) {
  set_global_options(target);
  // The linker needs one object at least.
  std::vector<CompiledKernel> compiled(std::max<size_t>(kernels.size(), 1));
  parallel_for(compiled.size(), [&](size_t i) {
    compiled[i] = compile_kernel(kernels.empty() ? nullptr : kernels[i], target, with_listings);
  });

  Module module;
  std::vector<std::string> objects;
  for (CompiledKernel& kernel : compiled) {
    objects.push_back(std::move(kernel.object));
    module.llvm_ir += kernel.llvm_ir;
    module.assembly += kernel.assembly;
  }
  module.bytes = target.gpu ? join_ptx(objects) : link_shared_object(objects, target);
  return module;
}

}  // namespace onnxc
