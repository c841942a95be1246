// A probe is a short AllReduce job on one library, whose processes are subprocesses of the doctor. It checks the
// results and may measure the bandwidth.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "tutti/doctor/subprocess.h"

namespace tutti::doctor {

inline constexpr const char* kProbeTask = "probe";
inline constexpr int kRendezvousSeconds = 15;

// The request that the doctor sends to one process of a probe.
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

// What a probe found, in one of its processes or merged over all.
struct Outcome {
  bool isOk() const { return failure.empty() && wrong == 0; }
  bool uses(std::string_view transport) const;

  // Adds the outcome of another process of the same probe. Of several failures, a crash is kept, or else the first.
  void merge(const Outcome& other);

  // Adds what the exit status and the log of a probe's process on `node` show.
  void addDiagnostics(const Subprocess::Completion& completion, const std::string& node);

  std::string failure;
  bool isUnsupported = false;  // The library does not support this setup, which is no fault.
  bool isCrash = false;        // The failure is a rank's crash or hang, which explains the other ranks' failures.
  uint64_t wrong = 0;
  double bandwidth = 0;  // Bus bandwidth in GB/s, at `bytes`.
  size_t bytes = 0;
  std::string algorithm;  // Only Tutti reports its algorithm and protocol.
  std::string protocol;

  // The fields below are parsed from the library's log.
  std::set<std::string> transports;                   // Such as P2P, SHM, NET/Socket and NET/IB/GDRDMA.
  std::map<std::string, std::set<std::string>> nics;  // The NICs through which each node sends.
  std::string warning;                                // The first warning in the log.
};

// Runs one process of a probe. Only process 0 returns measurements.
Outcome runProbe(const ProbeRequest& request);

}  // namespace tutti::doctor
