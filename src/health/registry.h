// The registry of this process's health monitors. It answers `tutti status` for them, and sends their exit notices if
// the process exits without destroying its communicators.
#pragma once

#include <string>

namespace tutti {

class HealthMonitor;

// Keeps a monitor in the registry. While any is registered, a thread listens for `tutti status` on a Unix socket in the
// abstract namespace, which leaves no file behind after a kill.
class HealthRegistration {
 public:
  explicit HealthRegistration(HealthMonitor& health);
  HealthRegistration(const HealthRegistration&) = delete;
  ~HealthRegistration();

 private:
  HealthMonitor& health_;
};

// The client's side of `tutti status`: returns the report on each communicator of process `pid`. Throws if that process
// has none, or belongs to another user.
std::string askForStatus(int pid);

}  // namespace tutti
