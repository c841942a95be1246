// The buffers that the user has registered, and the addresses at which the peers can reach them for zero copy.
//
// Ranks in one process on one device can address all of each other's memory. Otherwise a buffer has to be registered,
// and the whole allocation that it lies in becomes an *export*. The owner offers the export to the other ranks, which
// import it in the background and answer with its address there. The answers become the export's *peer offsets*, which
// an executor reads when a call runs. So registering waits for no peer, and calls go through the links' slots until
// every answer has arrived.
//
// Between the GPUs of one process, too, only registered memory is used for zero copy. Peer access does not cover every
// kind of memory, and what the driver says of an address holds only until that is freed, which we would not learn of.
//
// The buffers of a captured call are exported unasked, under a *lease* that its graph holds. A graph's addresses are
// valid whenever it is replayed, but the memory may be freed while it lives. So such an export serves only graphs, is
// known by its allocation's id, and is made only of memory that cannot be mapped anew at the same address.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include "bootstrap/control_plane.h"
#include "device/arena.h"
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
  // Both are null if the buffer cannot be exported. Dropping the last holder calls nothing of CUDA, and waits for
  // nobody.
  struct Lease {
    PeerOffsets offsets = nullptr;
    std::shared_ptr<void> holder;
  };

  RegistrationCache(const Device& device, ControlPlane& plane, const ClusterTopology& map, const Settings& settings,
                    std::stop_token interrupt);
  RegistrationCache(const RegistrationCache&) = delete;
  ~RegistrationCache();

  // Returns the user's handle, which is unique in the process. A registration is only a hint: if the peers cannot map
  // the buffer, the log says why and the handle is valid all the same.
  void* add(RegistrationKind kind, const void* buffer, size_t bytes, bool isSymmetric);
  // Throws unless add() gave `handle` for `kind`. Waits for `executor` if a call may still be using the export, and
  // briefly for the peers to unmap memory that must not be freed before they have.
  void remove(RegistrationKind kind, const void* handle, Executor& executor);

  // Returns the peer offsets of a buffer, or null if it is not exported. A buffer of no bytes is one that the call does
  // not use, so it never prevents zero copy.
  PeerOffsets offsetsOf(const void* buffer, size_t bytes);
  // It goes by what the user declared, whether or not the peers could map the window, so that all ranks answer alike.
  bool isInSymmetricWindow(const void* buffer, size_t bytes);
  // Whether the user has registered it, in either way.
  bool isRegistered(const void* buffer, size_t bytes);
  // It is empty unless the handle is that of a window.
  std::span<std::byte> findWindow(const void* handle);
  size_t deviceBytes() const { return arena_.bytes(); }

  Lease lease(std::span<const std::byte> buffer);

 private:
  using Range = std::span<const std::byte>;

  struct Export {
    Allocation allocation;
    ExportedMemory exported;  // Its offer is dropped with the last answer.
    std::vector<int> importers;
    size_t answers = 0;
    uint64_t number;              // Names it in messages, since an address can be reused.
    std::byte* offsets;           // Its peer offsets, in the executor's memory.
    std::vector<uint64_t> words;  // The host's copy of the peer offsets, filled in as the answers arrive.
    std::map<const void*, Range> registrations;  // By handle.
    bool wasUsed = false;
    std::weak_ptr<void> leaseHolder;
  };

  // An export's address and size. Exports overlap where buffers share some pieces of a cuMem range.
  using Place = std::pair<const std::byte*, size_t>;

  struct Notice;

  // Leases may outlive the cache, so they reach it through this.
  struct Door {
    std::mutex mutex;
    RegistrationCache* cache = nullptr;
  };

  void exportRange(const void* handle, const void* buffer, size_t bytes);
  void withdrawRange(const void* handle, Executor& executor);
  bool mustImport(int peer, const Allocation& allocation) const;
  Export& openExport(const Allocation& allocation);
  Export makeExport(const Allocation& allocation);
  void offer(const Export& exported);
  Export& openLease(const Allocation& allocation, std::shared_ptr<void>& holder);
  void endLease(uint64_t number);
  void awaitUnmapping(const Export& exported);
  void publish(const Export& exported) const;
  void tellImporters(const Export& exported, const Notice& notice);
  void hear(int sender, std::string_view message);
  void unmap(int owner, const Notice& request);
  void unmapWhenIdle(int owner);
  void logUnmapped(int owner) const;
  uint64_t importFrom(int owner, uint64_t number, const Bytes& handle);
  void onAnswer(int peer, const Notice& answer);

  const Device& device_;
  ControlPlane& plane_;
  const ClusterTopology& map_;
  std::stop_token interrupt_;  // Requested once a call may have been given up.
  // Without the event nodes of graph mixing, a peer could not tell when its replays allow it to unmap.
  bool grantsLeases_;
  std::shared_ptr<Door> door_ = std::make_shared<Door>();
  std::stop_source closing_;
  PeerOffsets sameAddress_ = nullptr;

  std::mutex awaiting_;     // Held by the thread that takes the kUnmapped messages.
  std::set<int> departed_;  // The peers that it has found to be gone.

  std::mutex changing_;  // Held throughout a change to the exports, which may call the CUDA driver.
  Arena arena_;
  uint64_t lastNumber_ = 0;
  // A captured graph keeps the address of its peer offsets. So their memory is never freed, and is reused only for an
  // allocation with the same address and size.
  std::map<Place, std::byte*> offsets_;
  std::map<uint64_t, Export> leased_;     // By number.
  std::vector<std::byte*> spareOffsets_;  // Of leases that have ended, and which therefore no graph has.

  // Guards the members of this block. It is taken after changing_ and held only briefly, so that a data call never
  // waits behind the driver.
  std::mutex looking_;
  std::map<Place, Export> exports_;
  size_t longestOverlapping_ = 0;  // The bytes of the longest export that others may overlap.
  std::map<const void*, std::pair<RegistrationKind, Range>> handles_;
  std::map<const void*, Range> symmetricWindows_;  // By handle. They are kept only where they can change a plan.
  std::atomic<bool> hasSymmetricWindows_ = false;

  // The peers' exports, by owner and number. Only the thread of tasks_ touches this.
  std::map<std::pair<int, uint64_t>, Memory> imports_;
  TaskQueue lateUnmappings_{"tutti-unmap", device_};
  TaskQueue tasks_{"tutti-register", device_};
  Subscription notices_;
};

}  // namespace tutti
