// A probe is a short job of AllReduce on one library, in processes of its own.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "tutti/doctor/subprocess.h"

namespace tutti::doctor {

inline constexpr const char* kProbeTask = "probe";
inline constexpr int kRendezvousSeconds = 15;

// What one of those processes is told.
struct ProbeRequest {
  std::string library;
  std::map<std::string, std::string> variables;
  int process = 0;
  int processes = 1;
  int ranksPerProcess = 1;
  std::string rootHost;
  int rootPort = 0;
  std::string key;
  size_t mostBytes = 0;  // The largest message to time. With 0, results are only checked.
  int timeoutSeconds = 0;
};

struct Outcome {
  bool isOk() const { return failure.empty() && wrong == 0; }
  bool uses(std::string_view transport) const;

  // Adds the outcome of another process of the same probe. Of several failures, a crash is kept, or else the first.
  void merge(const Outcome& other);

  // Adds what the exit status and the log of a probe's process on `node` show.
  void addDiagnostics(const Subprocess::Completion& completion, const std::string& node);

  std::string failure;
  bool isUnsupported = false;  // The failure says that the library cannot run like this, and shows no fault.
  bool isCrash = false;        // It is a rank's crash, of which the other ranks' failures are only echoes.
  uint64_t wrong = 0;
  double bandwidth = 0;  // Bus bandwidth in GB/s, at `bytes`.
  size_t bytes = 0;
  std::string algorithm;  // Only Tutti tells these two.
  std::string protocol;

  // From the library's log.
  std::set<std::string> transports;                   // Such as P2P, SHM, NET/Socket and NET/IB/GDRDMA.
  std::map<std::string, std::set<std::string>> nics;  // By node, those that it sends through.
  std::string warning;                                // The first.
};

// The process's side. Only process 0 gives figures.
Outcome runProbe(const ProbeRequest& request);

}  // namespace tutti::doctor
