// Detects the launcher (mpirun, srun, torchrun or the flags) that started this process. That gives the process's rank,
// the number of processes, and the way to find rank 0.
#pragma once

#include <optional>
#include <string>

namespace tutti::perf {

struct RootAddress {
  std::string host;
  int port = 0;

  // Reads HOST:PORT or [IPv6]:PORT.
  static std::optional<RootAddress> parse(const std::string& text);
  std::string text() const;
};

// As in MPI, a rank here is a process. With -t or -g, one process drives several ranks of the library.
struct Launch {
  // How the other processes learn the address of rank 0: they all know it already, or a launcher's key-value store
  // passes it on.
  enum class Exchange { knownAddress, pmix, pmi };

  int rank = 0;
  int size = 1;
  Exchange exchange = Exchange::knownAddress;
  RootAddress root;
  // With a known address, rank 0 accepts only processes that send this key. PMIx and PMI pass on a random key instead.
  std::string key;
};

struct LaunchFlags {
  std::optional<int> rank;
  std::optional<int> size;
  std::optional<std::string> rootAddress;
};

// Reads the flags, or else a launcher's variables. Fails if they show that there are other processes, but give no way
// to find them.
Launch detectLaunch(const LaunchFlags& flags);

inline constexpr std::string_view kRootAddressAdvice =
    "Give every rank --root-address HOST:PORT, naming the machine of rank 0 and a free port on it.";

}  // namespace tutti::perf
