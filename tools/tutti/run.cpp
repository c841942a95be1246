#include "tutti/run.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "common/failure.h"
#include "perf/library.h"

namespace tutti::cli {
namespace {

void prepend(const char* variable, const std::string& entry) {
  const char* old = std::getenv(variable);
  const std::string list = old != nullptr && *old != '\0' ? entry + ":" + old : entry;
  setenv(variable, list.c_str(), 1);
}

}  // namespace

void run(char** command) {
  if (command[0] == nullptr) fail(Exit::usage, "run needs a command: tutti run -- COMMAND [ARGUMENT...]");

  // The path is checked here, because the loader only warns of a library that it cannot preload. The program would then
  // run on real NCCL.
  const std::filesystem::path library = perf::Library::tuttiPath();
  if (access(library.c_str(), R_OK) != 0) {
    fail(Exit::usage, "cannot read Tutti's library {}: {}", library.string(), std::strerror(errno));
  }
  if (library.string().find_first_of(" :;$") != std::string::npos) {
    fail(Exit::usage,
         "LD_PRELOAD and LD_LIBRARY_PATH cannot express '{}': they have no way to quote a space, ':', ';' or '$'. "
         "Move Tutti to a folder without them.",
         library.string());
  }
  // LD_PRELOAD takes precedence over a program's RPATH. LD_LIBRARY_PATH serves programs that dlopen the library by
  // name.
  prepend("LD_PRELOAD", library);
  prepend("LD_LIBRARY_PATH", library.parent_path());

  execvp(command[0], command);
  fail(errno == ENOENT ? Exit::commandNotFound : Exit::cannotExecute, "cannot run '{}': {}", command[0],
       std::strerror(errno));
}

}  // namespace tutti::cli
