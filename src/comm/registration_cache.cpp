#include "comm/registration_cache.h"

#include <algorithm>
#include <atomic>

#include "base/log.h"
#include "base/retry.h"
#include "base/shared_grace.h"
#include "base/wire.h"
#include "comm/user_memory.h"

namespace tutti {
namespace {

// How long an importer waits for its own kernels to end, so that it can unmap memory, and how long the owner waits for
// that. Neither can wait for ever, because those kernels may be waiting for the owner.
constinit SharedGrace importerGrace(std::chrono::milliseconds(250));
constinit SharedGrace ownerGrace(std::chrono::milliseconds(500));

bool holds(std::span<const std::byte> whole, std::span<const std::byte> part) {
  return part.data() >= whole.data() && part.data() <= whole.data() + whole.size() &&
         part.size() <= static_cast<size_t>(whole.data() + whole.size() - part.data());
}

}  // namespace

Error notRegisteredError(RegistrationKind kind, const void* handle) {
  return {ncclInvalidArgument, fmt::format("{} {} is not registered with this communicator.",
                                           kind == RegistrationKind::window ? "window" : "handle", handle)};
}

// A message about an export: the owner offers it, an importer answers, and the owner later asks for its removal.
struct RegistrationCache::Notice {
  enum Kind : uint8_t { offer, answer, remove, removeAndConfirm };

  Kind kind;
  uint64_t number;  // That of the export.
  uint64_t base;    // The allocation's address in the owner's process, and its size.
  uint64_t bytes;
  Bytes ipcHandle;    // In an offer: what importMemory() needs.
  uint64_t mappedAt;  // In an answer: the address in the importer's process, or zero if it could not map the memory.

  friend auto wireFields(Notice& self) {
    return std::tie(self.kind, self.number, self.base, self.bytes, self.ipcHandle, self.mappedAt);
  }
};

RegistrationCache::RegistrationCache(const Device& device, ControlPlane& plane, const ClusterTopology& map,
                                     const Settings& settings, std::stop_token interrupt)
    : device_(device),
      plane_(plane),
      map_(map),
      interrupt_(std::move(interrupt)),
      grantsLeases_(settings.enabled("NCCL_GRAPH_REGISTER") && settings.enabled("NCCL_GRAPH_MIXING_SUPPORT")),
      arena_(device) {
  door_->cache = this;
  if (!map.allowsZeroCopy()) return;
  const std::vector<uint64_t> words(plane.size(), kMapped);
  std::byte* const memory = arena_.take(words.size() * sizeof(uint64_t));
  device.writeWords(memory, words);
  sameAddress_ = reinterpret_cast<PeerOffsets>(memory);
  notices_ = plane.mailbox().subscribe(tags::kRegistration, [this](const Message& message) {
    if (message.sender >= 0 && message.sender < plane_.size())
      tasks_.add([this, message] { hear(message.sender, message.body); });
  });
}

RegistrationCache::~RegistrationCache() {
  closing_.request_stop();
  const std::scoped_lock lock(door_->mutex);
  door_->cache = nullptr;
}

bool RegistrationCache::isInSymmetricWindow(const void* buffer, size_t bytes) {
  if (!hasSymmetricWindows_) return false;
  const Range range(static_cast<const std::byte*>(buffer), bytes);
  const std::scoped_lock lock(looking_);
  return std::ranges::any_of(symmetricWindows_, [&](const auto& window) { return holds(window.second, range); });
}

bool RegistrationCache::isRegistered(const void* buffer, size_t bytes) {
  const Range range(static_cast<const std::byte*>(buffer), bytes);
  const std::scoped_lock lock(looking_);
  return std::ranges::any_of(handles_, [&](const auto& each) { return holds(each.second.second, range); });
}

std::span<std::byte> RegistrationCache::findWindow(const void* handle) {
  const std::scoped_lock lock(looking_);
  const auto found = handles_.find(handle);
  if (found == handles_.end() || found->second.first != RegistrationKind::window) return {};
  const Range range = found->second.second;
  return {const_cast<std::byte*>(range.data()), range.size()};
}

PeerOffsets RegistrationCache::offsetsOf(const void* buffer, size_t bytes) {
  if (bytes == 0 || map_.expectsZeroCopy()) return sameAddress_;
  const auto* const first = static_cast<const std::byte*>(buffer);
  const std::scoped_lock lock(looking_);
  for (auto next = exports_.upper_bound({first, SIZE_MAX}); next != exports_.begin();) {
    auto& [place, exported] = *--next;
    for (const auto& [handle, range] : exported.registrations) {
      if (!holds(range, {first, bytes})) continue;
      exported.wasUsed = true;
      return reinterpret_cast<PeerOffsets>(exported.offsets);
    }
    if (static_cast<size_t>(first - place.first) >= longestOverlapping_) break;
  }
  return nullptr;
}

void* RegistrationCache::add(RegistrationKind kind, const void* buffer, size_t bytes, bool isSymmetric) {
  // A handle is a number that is never reused, so a stale one or that of another communicator is recognised.
  static std::atomic<uintptr_t> lastHandle = 0;
  void* const handle = reinterpret_cast<void*>(lastHandle += 16);
  exportRange(handle, buffer, bytes);
  const std::scoped_lock lock(looking_);
  handles_[handle] = {kind, {static_cast<const std::byte*>(buffer), bytes}};
  if (isSymmetric && map_.allowsZeroCopy() && !map_.expectsZeroCopy()) {
    symmetricWindows_[handle] = {static_cast<const std::byte*>(buffer), bytes};
    hasSymmetricWindows_ = true;
  }
  return handle;
}

void RegistrationCache::remove(RegistrationKind kind, const void* handle, Executor& executor) {
  {
    const std::scoped_lock lock(looking_);
    const auto found = handles_.find(handle);
    if (found == handles_.end() || found->second.first != kind) throw notRegisteredError(kind, handle);
    handles_.erase(found);
    symmetricWindows_.erase(handle);
  }
  withdrawRange(handle, executor);
}

void RegistrationCache::exportRange(const void* handle, const void* buffer, size_t bytes) {
  if (map_.expectsZeroCopy()) return logInfo(Subsystem::reg, "{} bytes at {} need no registration", bytes, buffer);
  try {
    if (!map_.allowsZeroCopy())
      throw Error(ncclInvalidUsage, "Zero copy is turned off, or some ranks cannot map each other's memory.");
    const std::scoped_lock change(changing_);
    const Range range(static_cast<const std::byte*>(buffer), bytes);
    const Allocation allocation = device_.findAllocation(range);
    if (!holds(allocation.memory, range)) throw Error(ncclInvalidUsage, "It runs past the end of its allocation.");
    Export& exported = openExport(allocation);
    const std::scoped_lock lock(looking_);
    exported.registrations[handle] = range;
  } catch (const Error& error) {
    logInfo(Subsystem::reg, "The {} bytes at {} will go through the links' slots. {}", bytes, buffer, error.what());
  }
}

RegistrationCache::Export& RegistrationCache::openExport(const Allocation& allocation) {
  const Place place(allocation.memory.data(), allocation.memory.size());
  if (const auto known = exports_.find(place); known != exports_.end()) return known->second;
  const bool mayOverlap = device_.info().backend == Backend::cuda && !allocation.usesLegacyIpc;
  if (const auto near = exports_.lower_bound({place.first, 0});
      !mayOverlap && near != exports_.end() && near->first.first == place.first)
    throw Error(ncclInvalidUsage, "Memory at that address was freed while it was registered.");
  Export made = makeExport(allocation);
  std::byte*& offsets = offsets_[place];
  if (offsets == nullptr) offsets = arena_.take(plane_.size() * sizeof(uint64_t));
  made.offsets = offsets;
  Export& kept = [&]() -> Export& {
    const std::scoped_lock lock(looking_);
    if (mayOverlap) longestOverlapping_ = std::max(longestOverlapping_, place.second);
    return exports_.emplace(place, std::move(made)).first->second;
  }();
  offer(kept);
  return kept;
}

RegistrationCache::Export RegistrationCache::makeExport(const Allocation& allocation) {
  Export made{.allocation = allocation, .number = ++lastNumber_, .words = std::vector(plane_.size(), kMapped)};
  for (int peer = 0; peer < plane_.size(); ++peer) {
    if (!mustImport(peer, allocation)) continue;
    made.importers.push_back(peer);
    made.words[peer] = 0;
  }
  if (!made.importers.empty()) made.exported = device_.exportMemory(allocation);
  return made;
}

void RegistrationCache::offer(const Export& exported) {
  publish(exported);
  tellImporters(exported, {.kind = Notice::offer,
                           .number = exported.number,
                           .base = reinterpret_cast<uint64_t>(exported.allocation.memory.data()),
                           .bytes = exported.allocation.memory.size(),
                           .ipcHandle = exported.exported.handle});
}

RegistrationCache::Lease RegistrationCache::lease(std::span<const std::byte> buffer) {
  try {
    if (!grantsLeases_) throw Error(ncclInvalidUsage, "NCCL_GRAPH_REGISTER or NCCL_GRAPH_MIXING_SUPPORT is 0.");
    const Allocation allocation = device_.findAllocation(buffer);
    if (allocation.id == 0 || !(allocation.usesLegacyIpc || isUserMemory(buffer.data())))
      throw Error(ncclInvalidUsage, "Its owner could map it anew, so a graph does not register it unasked.");
    if (!holds(allocation.memory, buffer)) throw Error(ncclInvalidUsage, "It runs past the end of its allocation.");
    // Such a process unmaps nothing while the communicator lives. See KernelSource::holdReleases().
    const auto imports = [&](int peer) { return mustImport(peer, allocation); };
    if (map_.peerTable().hasRanksInOneProcess() && std::ranges::any_of(plane_.everyone(), imports))
      throw Error(ncclInvalidUsage, "Ranks that share a process could not unmap it when the graph is destroyed.");
    Lease lease;
    const std::scoped_lock change(changing_);
    lease.offsets = reinterpret_cast<PeerOffsets>(openLease(allocation, lease.holder).offsets);
    return lease;
  } catch (const Error& error) {
    logInfo(Subsystem::reg, "The {} bytes at {} will go through the links' slots. {}", buffer.size(),
            static_cast<const void*>(buffer.data()), error.what());
    return {};
  }
}

RegistrationCache::Export& RegistrationCache::openLease(const Allocation& allocation, std::shared_ptr<void>& holder) {
  for (auto& [number, known] : leased_) {
    if (known.allocation.id != allocation.id || !holds(known.allocation.memory, allocation.memory)) continue;
    holder = known.leaseHolder.lock();
    if (holder) return known;
  }
  Export made = makeExport(allocation);
  if (spareOffsets_.empty()) spareOffsets_.push_back(arena_.take(plane_.size() * sizeof(uint64_t)));
  made.offsets = spareOffsets_.back();
  spareOffsets_.pop_back();
  made.leaseHolder = holder = {made.offsets, [door = door_, number = made.number](void* /*offsets*/) {
                                 const std::scoped_lock lock(door->mutex);
                                 if (RegistrationCache* const cache = door->cache)
                                   cache->tasks_.add([cache, number] { cache->endLease(number); });
                               }};
  Export& kept = leased_.emplace(made.number, std::move(made)).first->second;
  offer(kept);
  return kept;
}

// The last replay has ended, so no kernel has the offsets, and every peer has finished with the buffer or been told
// that it was withdrawn.
void RegistrationCache::endLease(uint64_t number) {
  const std::scoped_lock change(changing_);
  const auto ended = leased_.extract(number);
  if (!ended) return;
  const Export& exported = ended.mapped();
  if (!interrupt_.stop_requested()) tellImporters(exported, {.kind = Notice::remove, .number = number});
  device_.writeWords(exported.offsets, std::vector<uint64_t>(plane_.size()));
  spareOffsets_.push_back(exported.offsets);
}

void RegistrationCache::withdrawRange(const void* handle, Executor& executor) {
  std::unique_lock change(changing_);
  std::unique_lock lock(looking_);
  const auto found =
      std::ranges::find_if(exports_, [&](const auto& each) { return each.second.registrations.contains(handle); });
  if (found == exports_.end()) return;
  found->second.registrations.erase(handle);
  if (!found->second.registrations.empty()) return;
  const Export exported = std::move(exports_.extract(found).mapped());
  lock.unlock();
  device_.writeWords(exported.offsets, std::vector<uint64_t>(plane_.size()));
  change.unlock();
  // A kernel that has already read the peer offsets needs the peers' mappings until it ends.
  if (exported.wasUsed) executor.drain();
  // A frozen peer may be in the middle of reading for a call that was given up. It unmaps when its communicator ends.
  if (interrupt_.stop_requested()) return;
  if (exported.allocation.usesLegacyIpc) return awaitUnmapping(exported);
  tellImporters(exported, {.kind = Notice::remove, .number = exported.number});
}

void RegistrationCache::awaitUnmapping(const Export& exported) {
  const std::scoped_lock lock(awaiting_);
  tellImporters(exported, {.kind = Notice::removeAndConfirm, .number = exported.number});
  const WaitLimit limit{.deadline = ownerGrace.deadline()};
  for (const int peer : exported.importers) {
    // Confirmations that came too late for earlier waits are passed over.
    const Mailbox::Wanted wanted{peer, tags::kUnmapped, plane_.member(peer).contact};
    for (Message message{}; message.body != toBytes(exported.number);) {
      if (departed_.contains(peer) || interrupt_.stop_requested()) break;
      const std::error_code error = plane_.mailbox().receive(wanted, message, limit);
      if (error == std::errc::timed_out) return ownerGrace.noteRunOut();
      if (error) departed_.insert(peer);
    }
  }
}

// Another GPU of this process maps memory of cuMemCreate for itself too, so that the owner cannot unmap it under that
// GPU's kernel after an abort. Memory of cudaMalloc it reaches by peer access.
bool RegistrationCache::mustImport(int peer, const Allocation& allocation) const {
  const PeerInfo& self = map_.peerTable().peers[plane_.rank()];
  const PeerInfo& other = map_.peerTable().peers[peer];
  return !self.sharesProcess(other) || (self.device.uuid != other.device.uuid && !allocation.usesLegacyIpc);
}

// Writes the peer offsets for the executor once every peer has mapped the export. Until then they stay all zero,
// because zero copy needs either all peers or none.
void RegistrationCache::publish(const Export& exported) const {
  if (std::ranges::count(exported.words, 0) != 0) return;
  device_.writeWords(exported.offsets, exported.words);
  logInfo(Subsystem::reg, "Every rank can address the {} bytes at {}", exported.allocation.memory.size(),
          static_cast<const void*>(exported.allocation.memory.data()));
}

void RegistrationCache::tellImporters(const Export& exported, const Notice& notice) {
  const Bytes encoded = wire::encode(notice);
  for (const int peer : exported.importers) plane_.post(peer, tags::kRegistration, encoded);
}

void RegistrationCache::hear(int sender, std::string_view message) {
  const auto notice = wire::decode<Notice>(message);
  if (notice.kind == Notice::offer) {
    const Notice answer{.kind = Notice::answer,
                        .number = notice.number,
                        .base = notice.base,
                        .bytes = notice.bytes,
                        .mappedAt = importFrom(sender, notice.number, notice.ipcHandle)};
    plane_.post(sender, tags::kRegistration, wire::encode(answer));
  } else if (notice.kind == Notice::answer) {
    onAnswer(sender, notice);
  } else {
    unmap(sender, notice);
  }
}

void RegistrationCache::unmap(int owner, const Notice& request) {
  const bool ownerWaits = request.kind == Notice::removeAndConfirm;
  if (imports_.erase({owner, request.number}) != 0) {
    const WaitLimit limit{.deadline = importerGrace.deadline()};
    bool isUnmapped = false;
    while (!(isUnmapped = device_.releaseDropped(Urgency::background)) && ownerWaits && !limit.isPastDeadline())
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    if (ownerWaits && limit.isPastDeadline()) importerGrace.noteRunOut();
    isUnmapped ? logUnmapped(owner) : lateUnmappings_.add([this, owner] { unmapWhenIdle(owner); });
  }
  if (ownerWaits) plane_.post(owner, tags::kUnmapped, toBytes(request.number));
}

// The owner's memory goes back to its GPU only once every peer has unmapped it.
void RegistrationCache::unmapWhenIdle(int owner) {
  while (!device_.releaseDropped(Urgency::background)) {
    if (!trySleepFor(std::chrono::milliseconds(20), closing_.get_token())) return;
  }
  logUnmapped(owner);
}

void RegistrationCache::logUnmapped(int owner) const {
  logInfo(Subsystem::reg, "Rank {} has unmapped a buffer of rank {}", plane_.rank(), owner);
}

uint64_t RegistrationCache::importFrom(int owner, uint64_t number, const Bytes& handle) {
  try {
    const Memory& memory = imports_[{owner, number}] = device_.importMemory(handle, {closing_.get_token()});
    return reinterpret_cast<uint64_t>(memory.get());
  } catch (const Error& error) {
    logInfo(Subsystem::reg, "Rank {} cannot map a buffer of rank {}. {}", plane_.rank(), owner, error.what());
    return 0;
  }
}

void RegistrationCache::onAnswer(int peer, const Notice& answer) {
  const std::scoped_lock change(changing_);
  const auto leased = leased_.find(answer.number);
  const auto registered = exports_.find({reinterpret_cast<const std::byte*>(answer.base), answer.bytes});
  if (leased == leased_.end() && (registered == exports_.end() || registered->second.number != answer.number)) return;
  Export& exported = leased != leased_.end() ? leased->second : registered->second;
  if (++exported.answers == exported.importers.size()) exported.exported = {};
  if (answer.mappedAt == 0) {
    return logInfo(Subsystem::reg, "The memory at {} will go through the links' slots. Rank {} cannot map it.",
                   reinterpret_cast<const void*>(answer.base), peer);
  }
  exported.words[peer] = kMapped + answer.mappedAt - answer.base;
  publish(exported);
}

}  // namespace tutti
