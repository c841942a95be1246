// Knows which of this rank's buffers its peers can address, and where.
//
// Ranks of one process on one device can address everything. Otherwise a buffer has to be registered, and its whole
// allocation becomes a *loan*. The owner offers that to the ranks of other processes, which map it in the background
// and answer with the address. The answers go into the loan's PeerOffsets, which an executor reads when a call runs. So
// registering waits for nobody, and until the answers are in, calls go through the slots.
//
// Between the GPUs of one process, too, only registered memory is lent. Peer access does not cover all kinds of memory,
// and what the driver said of an address is true only until that is freed, of which nobody tells us.
#pragma once

#include <map>
#include <mutex>

#include "bootstrap/control_plane.h"
#include "device/arena.h"
#include "device/ipc_allocation.h"
#include "device/task_queue.h"
#include "exec/executor.h"
#include "plan/cluster_topology.h"

namespace tutti {

// Whether a handle came from ncclCommRegister or from ncclCommWindowRegister.
enum class RegistrationKind { buffer, window };

// The error for a handle that a communicator does not know.
Error notRegisteredError(RegistrationKind kind, const void* handle);

// Any thread may use it.
class RegistrationCache {
 public:
  RegistrationCache(const Device& device, ControlPlane& plane, const ClusterTopology& map);

  // Returns the user's handle, which is unique in the process. A registration is only a hint: if the peers cannot map
  // the buffer, the log says why and the handle is valid all the same.
  void* add(RegistrationKind kind, const void* buffer, size_t bytes);
  // Throws unless add() gave `handle` for `kind`. Waits for `executor` if a call may still be using the export.
  void remove(RegistrationKind kind, const void* handle, Executor& executor);

  // Null if no peer can. A buffer of no bytes is one that the call does not use, and stands in nobody's way.
  PeerOffsets offsetsOf(const void* buffer, size_t bytes);

 private:
  using Range = std::span<const std::byte>;

  struct Export {
    IpcAllocation memory;
    uint64_t number;
    std::byte* offsets;
    std::vector<uint64_t> words;  // Of the view.
    std::map<const void*, Range> registrations;
    bool wasUsed = false;
  };

  struct Notice;

  void exportRange(const void* handle, const void* buffer, size_t bytes);
  void withdrawRange(const void* handle, Executor& executor);
  bool sharesProcess(int peer) const;
  Export& openExport(IpcAllocation memory);
  void publish(const Export& exported) const;
  void tellOtherProcesses(const Notice& notice);
  void hear(int sender, std::string_view message);
  uint64_t importFrom(int owner, uint64_t number, const Bytes& handle);
  void onAnswer(int peer, const Notice& answer);

  const Device& device_;
  ControlPlane& plane_;
  const ClusterTopology& map_;
  PeerOffsets sameAddress_ = nullptr;

  std::mutex changing_;  // Held throughout a change, which may call the driver.
  Arena arena_;
  uint64_t lastNumber_ = 0;
  // A captured graph keeps the address of a view, so a view only ever serves allocations of one place and size.
  std::map<std::pair<const std::byte*, size_t>, std::byte*> offsets_;

  std::mutex looking_;  // Taken second, and only for a moment, so that a call never waits behind the driver.
  std::map<const std::byte*, Export> exports_;
  std::map<const void*, RegistrationKind> handles_;

  std::map<std::pair<int, uint64_t>, Memory> imports_;  // By owner and number. Only errands touch it.
  TaskQueue tasks_{"tutti-register", device_};
  Subscription notices_;
};

}  // namespace tutti
