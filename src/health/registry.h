// The live communicators of this process: it answers `tutti status` for them, and takes their leave when it exits.
#pragma once

#include <string>

namespace tutti {

class HealthMonitor;

// While there is one, a thread listens on a local socket. That has no file, so nothing is left of it after a kill.
class HealthRegistration {
 public:
  explicit HealthRegistration(HealthMonitor& health);
  HealthRegistration(const HealthRegistration&) = delete;
  ~HealthRegistration();

 private:
  HealthMonitor& health_;
};

// Where the ranks of each communicator of process `pid` stand. Throws if it has none, or is another user's.
std::string askForStatus(int pid);

}  // namespace tutti
