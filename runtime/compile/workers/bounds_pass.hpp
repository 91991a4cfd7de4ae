// For KILN_DEBUG=bounds: an LLVM pass that has a CPU kernel ask the host before each access to memory.
#pragma once

#include <llvm/Analysis/MemoryLocation.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/Path.h>
#include <llvm/Transforms/IPO/AlwaysInliner.h>

namespace kiln::core {

inline bool is_in_library(llvm::StringRef file, llvm::StringRef folder = "kiln/") {
  return file.starts_with(folder) || file.contains(("/~kiln/" + folder.substr(5)).str());
}

// An access in one of the device library's functions is then reported at the line that called it.
struct InlineTheLibrary : llvm::PassInfoMixin<InlineTheLibrary> {
  // NOLINTNEXTLINE(readability-identifier-naming): LLVM looks for this name
  static bool isRequired() { return true; }

  static llvm::PreservedAnalyses run(llvm::Module& module, llvm::ModuleAnalysisManager& /*analyses*/) {
    for (llvm::Function& function : module) {
      const llvm::DISubprogram* source = function.getSubprogram();
      if (source != nullptr && is_in_library(source->getFilename()) &&
          !function.hasFnAttribute(llvm::Attribute::NoInline))
        function.addFnAttr(llvm::Attribute::AlwaysInline);
    }
    return llvm::PreservedAnalyses::none();
  }
};

struct CheckBounds : llvm::PassInfoMixin<CheckBounds> {
  // NOLINTNEXTLINE(readability-identifier-naming): LLVM looks for this name
  static bool isRequired() { return true; }

  static llvm::PreservedAnalyses run(llvm::Module& module, llvm::ModuleAnalysisManager& /*analyses*/) {
    llvm::Function* check = module.getFunction("kiln_check_access");
    for (llvm::Function& function : module) {
      for (llvm::Instruction& instruction : llvm::instructions(function)) {
        // The CPU's own machinery works on memory that no kernel may touch.
        const llvm::DILocation* location = instruction.getDebugLoc();
        if (location != nullptr && !is_in_library(location->getFilename(), "kiln/cpu/") &&
            location->getFilename() != "kiln-checks")
          instrument(instruction, location, check);
      }
    }
    return llvm::PreservedAnalyses::none();
  }

 private:
  static void instrument(llvm::Instruction& instruction, const llvm::DILocation* location,
                         llvm::Function* check) {
    while (is_in_library(location->getFilename()) && location->getInlinedAt() != nullptr)
      location = location->getInlinedAt();
    llvm::IRBuilder<> builder(&instruction);
    const auto add_check = [&](llvm::Value* address, llvm::Value* bytes, bool writes) {
      if (llvm::isa<llvm::AllocaInst, llvm::GlobalVariable>(address)) return;
      const std::string place =
          (llvm::sys::path::filename(location->getFilename()) + ":" + llvm::Twine(location->getLine())).str();
      builder.CreateCall(check, {address, builder.CreateZExt(bytes, builder.getInt64Ty()),
                                 builder.getInt32(writes ? 1 : 0), builder.CreateGlobalString(place)});
    };
    if (auto* block = llvm::dyn_cast<llvm::MemIntrinsic>(&instruction)) {
      add_check(block->getDest(), block->getLength(), true);
      if (auto* copy = llvm::dyn_cast<llvm::MemTransferInst>(block))
        add_check(copy->getSource(), copy->getLength(), false);
    } else if (const auto memory = llvm::MemoryLocation::getOrNone(&instruction);
               memory && memory->Size.hasValue()) {
      add_check(const_cast<llvm::Value*>(memory->Ptr), builder.getInt64(memory->Size.getValue()),
                !llvm::isa<llvm::LoadInst>(instruction));
    }
  }
};

// Before any optimisation, which would merge lines and drop accesses.
inline void add_bounds_checks(llvm::PassBuilder& builder) {
  builder.registerPipelineStartEPCallback(
      [](llvm::ModulePassManager& passes, llvm::OptimizationLevel /*level*/) {
        passes.addPass(InlineTheLibrary());
        passes.addPass(llvm::AlwaysInlinerPass());
        passes.addPass(CheckBounds());
      });
}

}  // namespace kiln::core
