// The identity of this process and its machine, and helpers that keep the library from disturbing the application.
#pragma once

#include <cstdint>
#include <string>

namespace tutti {

// Returns the host name up to its first dot.
std::string shortHostName();

// Returns the host name and the kernel's boot id. Processes for which it is equal are on the same machine.
std::string machineIdentity();

// Returns the id of this process's PID namespace. A process id identifies a peer only if the two share a namespace.
uint64_t pidNamespace();

// Describes who this process is to the kernel: its user namespace, user and group, and whether it is dumpable. A
// process can open the descriptors of another through /proc if the two are equal in this.
std::string processCredentials();

// Raises the soft limit on open descriptors to the hard one, up to 65536. The usual 1024 is too few for a large job.
void raiseDescriptorLimit();

// Returns 64 bits from the kernel's secure random generator.
uint64_t randomToken();

// Every thread that Tutti starts calls this first. It names the thread and blocks all signals in it, so that signals
// are delivered to the application's threads.
void beginLibraryThread(const char* name);

}  // namespace tutti
