// Finds a plugin's library and the table of functions in it, by NCCL's rules. A library is never unloaded, since its
// threads and exit handlers may outlive its last communicator.
#pragma once

#include <array>
#include <string>

namespace tutti {

struct PluginKind {
  const char* word;             // "net" stands for libnccl-net.so.
  const char* variable;         // The one that names another library.
  const char* symbolPrefix;     // The version follows it.
  std::array<int, 3> versions;  // Those that Tutti can use, newest first.
};

// What came of looking for one plugin. If none was named and the default is absent, it is all empty.
struct PluginProbe {
  void* handle = nullptr;
  std::string path;
  // Read its functions at each use, since a plugin's init may overwrite them.
  const void* table = nullptr;
  int version = 0;
  bool wasNamed = false;
  std::string problem;  // A sentence that names the plugin, if it cannot be used.

  bool isUsable() const { return table != nullptr && problem.empty(); }
  // These two need a table. The second is like "Libfabric (version 11, /opt/lib/libnccl-net.so)".
  std::string name() const;
  std::string describe() const;
};

// `value` is one entry of the kind's variable, or empty for the default.
PluginProbe probePlugin(const PluginKind& kind, const std::string& value);

// The logger that plugins are given.
[[gnu::format(printf, 5, 6)]] void logForPlugin(int level, unsigned long subsystems, const char* file, int line,
                                                const char* format, ...) noexcept;

}  // namespace tutti
