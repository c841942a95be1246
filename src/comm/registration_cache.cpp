#include "comm/registration_cache.h"

#include <algorithm>
#include <atomic>

#include "base/log.h"
#include "base/wire.h"

namespace tutti {

Error notRegisteredError(RegistrationKind kind, const void* handle) {
  return {ncclInvalidArgument, fmt::format("{} {} is not registered with this communicator.",
                                           kind == RegistrationKind::window ? "window" : "handle", handle)};
}

// A message about an export: the owner offers it, an importer answers, and the owner later asks for its removal.
struct RegistrationCache::Notice {
  enum Kind : uint8_t { offer, answer, remove };

  Kind kind;
  uint64_t number;    // That of the export.
  uint64_t base;      // The allocation's address in the owner's process.
  Bytes ipcHandle;    // In an offer: what importAllocation() needs.
  uint64_t mappedAt;  // In an answer: the address in the importer's process, or zero if it could not map the memory.

  friend auto wireFields(Notice& self) {
    return std::tie(self.kind, self.number, self.base, self.ipcHandle, self.mappedAt);
  }
};

RegistrationCache::RegistrationCache(const Device& device, ControlPlane& plane, const ClusterTopology& map,
                                     std::stop_token interrupt)
    : device_(device), plane_(plane), map_(map), interrupt_(std::move(interrupt)), arena_(device) {
  if (!map.allowsZeroCopy()) return;
  const std::vector<uint64_t> words(plane.size(), kMapped);
  std::byte* const memory = arena_.take(words.size() * sizeof(uint64_t));
  writeWords(device, memory, words);
  sameAddress_ = reinterpret_cast<PeerOffsets>(memory);
  notices_ = plane.mailbox().subscribe(tags::kRegistration, [this](const Message& message) {
    if (message.sender >= 0 && message.sender < plane_.size())
      tasks_.add([this, message] { hear(message.sender, message.body); });
  });
}

PeerOffsets RegistrationCache::offsetsOf(const void* buffer, size_t bytes) {
  if (bytes == 0 || map_.expectsZeroCopy()) return sameAddress_;
  const auto* const first = static_cast<const std::byte*>(buffer);
  const std::scoped_lock lock(looking_);
  const auto after = exports_.upper_bound(first);
  if (after == exports_.begin()) return nullptr;
  Export& exported = std::prev(after)->second;
  for (const auto& [handle, range] : exported.registrations) {
    if (first < range.data() || first + bytes > range.data() + range.size()) continue;
    exported.wasUsed = true;
    return reinterpret_cast<PeerOffsets>(exported.offsets);
  }
  return nullptr;
}

void* RegistrationCache::add(RegistrationKind kind, const void* buffer, size_t bytes) {
  // A handle is a number that is never reused, so a stale one or that of another communicator is recognised.
  static std::atomic<uintptr_t> lastHandle = 0;
  void* const handle = reinterpret_cast<void*>(lastHandle += 16);
  exportRange(handle, buffer, bytes);
  const std::scoped_lock lock(looking_);
  handles_[handle] = kind;
  return handle;
}

void RegistrationCache::remove(RegistrationKind kind, const void* handle, Executor& executor) {
  {
    const std::scoped_lock lock(looking_);
    const auto found = handles_.find(handle);
    if (found == handles_.end() || found->second != kind) throw notRegisteredError(kind, handle);
    handles_.erase(found);
  }
  withdrawRange(handle, executor);
}

void RegistrationCache::exportRange(const void* handle, const void* buffer, size_t bytes) {
  if (map_.expectsZeroCopy()) return logInfo(Subsystem::reg, "{} bytes at {} need no registration", bytes, buffer);
  try {
    if (!map_.allowsZeroCopy())
      throw Error(ncclInvalidUsage, "Zero copy is turned off, or some ranks cannot map each other's memory.");
    const std::scoped_lock change(changing_);
    Export& exported = openExport(findIpcAllocation(device_, buffer, bytes));
    const std::scoped_lock lock(looking_);
    exported.registrations[handle] = {static_cast<const std::byte*>(buffer), bytes};
  } catch (const Error& error) {
    logInfo(Subsystem::reg, "The {} bytes at {} will go through the links' slots. {}", bytes, buffer, error.what());
  }
}

RegistrationCache::Export& RegistrationCache::openExport(IpcAllocation memory) {
  const std::byte* const base = memory.base;
  if (const auto known = exports_.find(base); known != exports_.end()) {
    if (known->second.memory.bytes != memory.bytes)
      throw Error(ncclInvalidUsage, "Memory at that address was freed while it was registered.");
    return known->second;
  }
  std::byte*& offsets = offsets_[{base, memory.bytes}];
  if (offsets == nullptr) offsets = arena_.take(plane_.size() * sizeof(uint64_t));
  Export exported{.memory = std::move(memory), .number = ++lastNumber_, .offsets = offsets};
  for (int peer = 0; peer < plane_.size(); ++peer) exported.words.push_back(sharesProcess(peer) ? kMapped : 0);
  Export& kept = [&]() -> Export& {
    const std::scoped_lock lock(looking_);
    return exports_.emplace(base, std::move(exported)).first->second;
  }();
  publish(kept);
  tellOtherProcesses({.kind = Notice::offer,
                      .number = kept.number,
                      .base = reinterpret_cast<uint64_t>(base),
                      .ipcHandle = kept.memory.handle});
  return kept;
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
  writeWords(device_, exported.offsets, std::vector<uint64_t>(plane_.size()));
  change.unlock();
  // A kernel that has already read the peer offsets needs the peers' mappings until it ends.
  if (exported.wasUsed) executor.drain();
  // A frozen peer may be in the middle of reading for a call that was given up. It unmaps when its communicator ends.
  if (!interrupt_.stop_requested()) tellOtherProcesses({.kind = Notice::remove, .number = exported.number});
}

bool RegistrationCache::sharesProcess(int peer) const {
  return map_.peerTable().peers[peer].sharesProcess(map_.peerTable().peers[plane_.rank()]);
}

// Writes the peer offsets for the executor once every peer has mapped the export. Until then they stay all zero,
// because zero copy needs either all peers or none.
void RegistrationCache::publish(const Export& exported) const {
  if (std::ranges::count(exported.words, 0) != 0) return;
  writeWords(device_, exported.offsets, exported.words);
  logInfo(Subsystem::reg, "Every rank can address the {} bytes at {}", exported.memory.bytes,
          static_cast<const void*>(exported.memory.base));
}

void RegistrationCache::tellOtherProcesses(const Notice& notice) {
  const Bytes encoded = wire::encode(notice);
  for (int peer = 0; peer < plane_.size(); ++peer) {
    if (!sharesProcess(peer)) plane_.post(peer, tags::kRegistration, encoded);
  }
}

void RegistrationCache::hear(int sender, std::string_view message) {
  const auto notice = wire::decode<Notice>(message);
  if (notice.kind == Notice::offer) {
    const uint64_t address = importFrom(sender, notice.number, notice.ipcHandle);
    const Notice answer{.kind = Notice::answer, .number = notice.number, .base = notice.base, .mappedAt = address};
    plane_.post(sender, tags::kRegistration, wire::encode(answer));
  } else if (notice.kind == Notice::answer) {
    onAnswer(sender, notice);
  } else if (imports_.erase({sender, notice.number}) != 0) {
    device_.releaseDropped();
    logInfo(Subsystem::reg, "Rank {} has unmapped a buffer of rank {}", plane_.rank(), sender);
  }
}

uint64_t RegistrationCache::importFrom(int owner, uint64_t number, const Bytes& handle) {
  try {
    const Memory& memory = imports_[{owner, number}] = importAllocation(device_, handle);
    return reinterpret_cast<uint64_t>(memory.get());
  } catch (const Error& error) {
    logInfo(Subsystem::reg, "Rank {} cannot map a buffer of rank {}. {}", plane_.rank(), owner, error.what());
    return 0;
  }
}

void RegistrationCache::onAnswer(int peer, const Notice& answer) {
  const std::scoped_lock change(changing_);
  const auto found = exports_.find(reinterpret_cast<const std::byte*>(answer.base));
  if (found == exports_.end() || found->second.number != answer.number) return;
  if (answer.mappedAt == 0) {
    return logInfo(Subsystem::reg, "The memory at {} will go through the links' slots. Rank {} cannot map it.",
                   reinterpret_cast<const void*>(answer.base), peer);
  }
  found->second.words[peer] = kMapped + answer.mappedAt - answer.base;
  publish(found->second);
}

}  // namespace tutti
