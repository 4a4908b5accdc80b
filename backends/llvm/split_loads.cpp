#include "backends/llvm/split_loads.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_set>
#include <utility>

namespace onnxc {
namespace {

/// A beat has this many multiply-adds, and room for one load in halves.
constexpr int64_t kMultipliesInBeat = 3;
/// A load in halves starts this many beats before its first use. Each further beat holds a
/// register.
constexpr int64_t kLeastLead = 2;
constexpr int64_t kMostLead = 7;

using Stretch = std::vector<llvm::Instruction*>;

bool is_intrinsic(const llvm::Value* value, llvm::Intrinsic::ID id) {
  const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(value);
  return call != nullptr && call->getIntrinsicID() == id;
}

bool is_fence(const llvm::Value* value) {
  return is_intrinsic(value, llvm::Intrinsic::codeview_annotation);
}

/// Lists the code from a fence to the last one that follows with no store between them.
std::vector<Stretch> fenced_stretches(llvm::BasicBlock& block) {
  std::vector<Stretch> stretches(1);
  for (llvm::Instruction& instruction : block) {
    if (llvm::isa<llvm::StoreInst>(instruction) ||
        is_intrinsic(&instruction, llvm::Intrinsic::masked_store)) {
      stretches.emplace_back();
    } else if (is_fence(&instruction) || !stretches.back().empty()) {
      stretches.back().push_back(&instruction);
    }
  }
  for (Stretch& stretch : stretches)
    while (!stretch.empty() && !is_fence(stretch.back())) stretch.pop_back();
  std::erase_if(stretches, std::mem_fn(&Stretch::empty));
  return stretches;
}

/// Moves the instructions of a stretch to its end, one after another in their new order.
class BeatScheduler {
 public:
  BeatScheduler(const Stretch& stretch, const Target& target)
      : stretch_(stretch),
        overlaps_loads_(target.overlaps_loads),
        ir_(stretch.back()),
        unplaced_(stretch.begin(), stretch.end() - 1) {}

  void run() {
    std::erase_if(unplaced_, is_fence);
    for (llvm::Instruction* instruction : stretch_)
      if (is_intrinsic(instruction, llvm::Intrinsic::fma)) multiplies_.push_back(instruction);
    assign_beats();
    for (int64_t beat = 0; beat * kMultipliesInBeat < std::ssize(multiplies_); ++beat)
      place_beat(beat);
    for (llvm::Instruction* instruction : stretch_) place(instruction);
  }

 private:
  /// A vector whose halves are on their way.
  struct Halves {
    llvm::LoadInst* whole = nullptr;
    llvm::Value* low = nullptr;
    llvm::Value* high = nullptr;
  };

  /// Starts each load as late as it can. One for which no beat is free stays whole.
  void assign_beats() {
    std::vector<std::pair<int64_t, llvm::LoadInst*>> first_uses;
    std::unordered_set<llvm::Value*> seen;
    const std::function<void(llvm::Value*, int64_t)> visit = [&](llvm::Value* value, int64_t beat) {
      auto* instruction = llvm::dyn_cast<llvm::Instruction>(value);
      if (!unplaced_.contains(instruction) || !seen.insert(value).second) return;
      auto* load = llvm::dyn_cast<llvm::LoadInst>(value);
      if (load != nullptr && load->getType()->getPrimitiveSizeInBits() == 128)
        first_uses.emplace_back(beat, load);
      for (llvm::Value* operand : instruction->operands()) visit(operand, beat);
    };
    for (int64_t i = 0; i < std::ssize(multiplies_); ++i)
      visit(multiplies_[i], i / kMultipliesInBeat);

    int64_t earliest_taken = INT64_MAX;
    for (const auto& [use, load] : std::views::reverse(first_uses)) {
      const int64_t beat = std::min(use - kLeastLead, earliest_taken - 1);
      if (beat >= std::max<int64_t>(use - kMostLead, 0)) {
        in_halves_.emplace(earliest_taken = beat, load);
      } else {
        // Whole loads stall the core less if they come together, as they do at the start.
        std::vector<llvm::LoadInst*>& whole = whole_[use <= kMostLead ? 0 : use - 1];
        whole.insert(whole.begin(), load);
      }
    }
  }

  void place_beat(int64_t beat) {
    for (llvm::LoadInst* load : whole_[beat]) {
      address_by_offset(*load);
      place_alone(load);
    }
    const auto found = in_halves_.find(beat);
    const Halves last = std::exchange(next_, {found == in_halves_.end() ? nullptr : found->second});
    const auto multiply = [&](int64_t number) {
      const int64_t position = beat * kMultipliesInBeat + number;
      if (position < std::ssize(multiplies_)) place_alone(multiplies_[position]);
    };

    if (next_.whole != nullptr) {
      address_by_offset(*next_.whole);
      next_.low = load_half(0, ir_.getDoubleTy());
    }
    if (!overlaps_loads_) {
      join(last);
      const bool loads_later = in_halves_.upper_bound(beat) != in_halves_.end();
      if (next_.whole == nullptr && loads_later) pause(last.whole != nullptr ? 1 : 2);
    }
    multiply(0);
    if (next_.whole != nullptr) next_.high = load_half(1, ir_.getInt64Ty());
    multiply(1);
    if (overlaps_loads_) join(last);
    multiply(2);
  }

  llvm::Value* load_half(int half, llvm::Type* type) {
    llvm::Value* pointer = next_.whole->getPointerOperand();
    llvm::Value* loaded = ir_.CreateAlignedLoad(type, ir_.CreateConstGEP1_32(type, pointer, half),
                                                llvm::commonAlignment(next_.whole->getAlign(), 8));
    emit_fence(ir_);
    return loaded;
  }

  void join(const Halves& halves) {
    if (halves.whole == nullptr) return;
    llvm::Value* vector = ir_.CreateBitCast(
        ir_.CreateInsertElement(llvm::FixedVectorType::get(ir_.getDoubleTy(), 2), halves.low, 0UL),
        llvm::FixedVectorType::get(ir_.getInt64Ty(), 2));
    vector = ir_.CreateInsertElement(vector, opaque(halves.high), 1);
    halves.whole->replaceAllUsesWith(ir_.CreateBitCast(vector, halves.whole->getType()));
    emit_fence(ir_);
  }

  /// Hides where a value comes from, so that it must be in an integer register.
  llvm::Value* opaque(llvm::Value* value) {
    auto* type = llvm::FunctionType::get(value->getType(), {value->getType()}, false);
    return ir_.CreateCall(llvm::InlineAsm::get(type, "", "=r,0", /*hasSideEffects=*/true), {value});
  }

  /// LLVM would step a loop's pointer to its last load, and need a subtraction for each of the
  /// others. From a pointer that it cannot see through, their offsets fit the instructions.
  void address_by_offset(llvm::LoadInst& load) {
    const llvm::DataLayout& layout = load.getModule()->getDataLayout();
    llvm::APInt offset(64, 0);
    llvm::Value* base = load.getPointerOperand()->stripAndAccumulateConstantOffsets(
        layout, offset, /*AllowNonInbounds=*/true);
    place(base);
    llvm::Value*& pointer = opaque_bases_[base];
    if (pointer == nullptr) pointer = opaque(base);
    load.setOperand(0, ir_.CreatePtrAdd(pointer, ir_.getInt(offset)));
  }

  void pause(int instructions) {
    for (int i = 0; i < instructions; ++i)
      ir_.CreateIntrinsic(llvm::Intrinsic::aarch64_hint, {}, {ir_.getInt32(0)});
    emit_fence(ir_);
  }

  /// Places an instruction of the stretch after those that it needs. Anything else stays.
  void place(llvm::Value* value) {
    auto* instruction = llvm::dyn_cast<llvm::Instruction>(value);
    if (unplaced_.erase(instruction) == 0) return;
    for (llvm::Value* operand : instruction->operands()) place(operand);
    instruction->moveBefore(stretch_.back());
  }

  void place_alone(llvm::Instruction* instruction) {
    place(instruction);
    emit_fence(ir_);
  }

  const Stretch& stretch_;
  bool overlaps_loads_;
  llvm::IRBuilder<> ir_;
  std::unordered_set<llvm::Instruction*> unplaced_;
  std::vector<llvm::Instruction*> multiplies_;
  // Both maps go by the beat in which a load starts.
  std::map<int64_t, llvm::LoadInst*> in_halves_;
  std::map<int64_t, std::vector<llvm::LoadInst*>> whole_;
  std::map<llvm::Value*, llvm::Value*> opaque_bases_;
  Halves next_;
};

}  // namespace

void split_loads(llvm::Function& function, const Target& target) {
  for (llvm::BasicBlock& block : function)
    for (const Stretch& stretch : fenced_stretches(block)) BeatScheduler(stretch, target).run();
}

void emit_fence(llvm::IRBuilderBase& ir) {
  llvm::LLVMContext& context = ir.getContext();
  ir.CreateIntrinsic(llvm::Intrinsic::codeview_annotation, {},
                     {llvm::MetadataAsValue::get(context, llvm::MDNode::get(context, {}))});
}

}  // namespace onnxc
