// kiln-worker-llvm: compiles a kernel with Clang, and links it with LLD into a shared object for the CPU back
// end.
#include <clang/Basic/Version.h>
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <clang/Frontend/Utils.h>
#include <lld/Common/Driver.h>
#include <llvm/Object/ELFObjectFile.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/VirtualFileSystem.h>
#include <unistd.h>

#include <cstdlib>

#include "runtime/base/files.hpp"
#include "runtime/compile/workers/bounds_pass.hpp"
#include "runtime/compile/workers/serve.hpp"

LLD_HAS_DRIVER(elf)

namespace kiln::core {
namespace {

constexpr const char* kMainFile = "kiln-prelude";

// Only the request's files exist, unless it has folders to search. The working folder is deep, so that their
// names may begin with "../".
llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> file_system_of(const CompileRequest& request) {
  auto files = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
  std::string folder;
  for (int depth = 0; depth < 32; ++depth) folder += "/~";
  llvm::cantFail(llvm::errorCodeToError(files->setCurrentWorkingDirectory(folder)));
  files->addFile(kMainFile, 0, llvm::MemoryBuffer::getMemBuffer(request.source));
  for (const SourceFile& header : request.headers) {
    files->addFile(header.name, 0, llvm::MemoryBuffer::getMemBuffer(header.text));
  }
  if (request.folders.empty()) return files;
  auto both = llvm::makeIntrusiveRefCnt<llvm::vfs::OverlayFileSystem>(llvm::vfs::createPhysicalFileSystem());
  // Otherwise a relative name would find a header in the caller's working folder.
  llvm::cantFail(llvm::errorCodeToError(both->setCurrentWorkingDirectory("/")));
  both->pushOverlay(files);
  llvm::cantFail(llvm::errorCodeToError(files->setCurrentWorkingDirectory(folder)));
  return both;
}

bool compile_to_object(const CompileRequest& request, llvm::SmallVectorImpl<char>& object,
                       llvm::raw_ostream& log) {
  std::vector<const char*> arguments{"clang++", "-x", "c++", "-c", "-I.", "--no-default-config", kMainFile};
  for (const std::string& flag : request.flags) arguments.push_back(flag.c_str());
  clang::CreateInvocationOptions options;
  options.VFS = file_system_of(request);
  const std::shared_ptr<clang::CompilerInvocation> invocation = clang::createInvocation(arguments, options);
  if (!invocation) {
    log << "Clang refused its flags\n";
    return false;
  }
  invocation->getFrontendOpts().DisableFree = false;
  invocation->getCodeGenOpts().DisableFree = false;
  if (std::ranges::count(request.flags, "-DKILN_CHECKS_BOUNDS") > 0)
    invocation->getCodeGenOpts().PassBuilderCallbacks.emplace_back(add_bounds_checks);

  clang::CompilerInstance compiler;
  compiler.setInvocation(invocation);
  compiler.createDiagnostics(new clang::TextDiagnosticPrinter(log, &compiler.getDiagnosticOpts()));
  compiler.setVerboseOutputStream(log);
  compiler.createFileManager(options.VFS);
  compiler.setOutputStream(std::make_unique<llvm::raw_svector_ostream>(object));
  clang::EmitObjAction action;
  return compiler.ExecuteAction(action);
}

// `extern __shared__` arrays are the thread-local symbols that the object leaves undefined.
std::vector<std::string> dynamic_shared_aliases(llvm::StringRef object) {
  const auto file = llvm::cantFail(llvm::object::ObjectFile::createELFObjectFile({object, kMainFile}));
  std::vector<std::string> aliases;
  for (const llvm::object::ELFSymbolRef symbol : file->symbols()) {
    const bool undefined = (llvm::cantFail(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined) != 0;
    if (undefined && symbol.getELFType() == llvm::ELF::STT_TLS) {
      aliases.push_back("--defsym=" + llvm::cantFail(symbol.getName()).str() + "=kiln_dynamic_shared");
    }
  }
  return aliases;
}

// LLD replaces a named output by renaming, which a file in memory does not allow, so it writes to standard
// output.
bool link(llvm::StringRef object, std::string& binary, llvm::raw_ostream& log) {
  const FileDescriptor input = memory_file(object);
  const std::string input_path = path_of(input);
  const std::vector<std::string> aliases = dynamic_shared_aliases(object);
  std::vector<const char*> arguments{"ld.lld",      "-shared", "-Bsymbolic", "--gc-sections",
                                     "--threads=1", "-o",      "-",          input_path.c_str()};
  for (const std::string& alias : aliases) arguments.push_back(alias.c_str());

  const FileDescriptor output = memory_file();
  ::dup2(output.get(), STDOUT_FILENO);
  const lld::Result result = lld::lldMain(arguments, log, log, {{lld::Gnu, &lld::elf::link}});
  llvm::outs().flush();
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
  if (!result.canRunAgain) std::abort();
  binary = read_file(path_of(output), SIZE_MAX).value_or("");
  return result.retCode == 0;
}

CompileReply compile(const CompileRequest& request) {
  CompileReply reply;
  reply.compiler_version = CLANG_VERSION_STRING;
  llvm::raw_string_ostream log(reply.log);
  llvm::SmallString<0> object;
  if (!compile_to_object(request, object, log) || !link(object, reply.binary, log))
    reply.status = KILN_COMPILE_FAILED;
  return reply;
}

}  // namespace
}  // namespace kiln::core

int main() {
  // Clang takes folders of headers from the environment, which the cache's key would not cover.
  ::clearenv();
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  llvm::InitializeNativeTargetAsmParser();
  return kiln::core::serve(kiln::core::compile);
}
