#include "comm/registration_cache.h"

#include "base/log.h"
#include "bootstrap/encoding.h"

namespace tutti {

struct Lender::Notice {
  enum Kind : uint64_t { offer, answer, recall };

  Kind kind;
  uint64_t number;
  const std::byte* base;  // In the owner's process.
  uint64_t seenAt;        // Of an answer: the address in the borrower's, or zero if it could not map the memory.
};

Lender::Lender(const Device& device, ControlPlane& plane, const JobMap& map)
    : device_(device), plane_(plane), map_(map), arena_(device) {
  if (!map.allowsZeroCopy()) return;
  const std::vector<uint64_t> words(plane.size(), kSeen);
  std::byte* const memory = arena_.take(words.size() * sizeof(uint64_t));
  writeWords(device, memory, words);
  sameAddress_ = reinterpret_cast<View>(memory);
  notices_ = plane.mailbox().subscribe(tags::kLoan, [this](const Letter& letter) {
    if (letter.sender >= 0 && letter.sender < plane_.size())
      errands_.add([this, letter] { hear(letter.sender, letter.body); });
  });
}

View Lender::viewOf(const void* buffer, size_t bytes) {
  if (bytes == 0 || map_.expectsZeroCopy()) return sameAddress_;
  const auto* const first = static_cast<const std::byte*>(buffer);
  const std::scoped_lock lock(looking_);
  const auto after = loans_.upper_bound(first);
  if (after == loans_.begin()) return nullptr;
  Loan& loan = std::prev(after)->second;
  for (const auto& [handle, range] : loan.registrations) {
    if (first < range.data() || first + bytes > range.data() + range.size()) continue;
    loan.wasUsed = true;
    return reinterpret_cast<View>(loan.view);
  }
  return nullptr;
}

void Lender::lend(const void* handle, const void* buffer, size_t bytes) {
  if (map_.expectsZeroCopy()) return logInfo(Subsystem::reg, "{} bytes at {} need no registration", bytes, buffer);
  try {
    if (!map_.allowsZeroCopy())
      throw Error(ncclInvalidUsage, "Zero copy is turned off, or some ranks cannot map each other's memory.");
    const std::scoped_lock change(changing_);
    Loan& loan = openLoan(findLendable(device_, buffer, bytes));
    const std::scoped_lock lock(looking_);
    loan.registrations[handle] = {static_cast<const std::byte*>(buffer), bytes};
  } catch (const Error& error) {
    logInfo(Subsystem::reg, "The {} bytes at {} will go through the links' slots. {}", bytes, buffer, error.what());
  }
}

Lender::Loan& Lender::openLoan(Lendable memory) {
  const std::byte* const base = memory.base;
  if (const auto known = loans_.find(base); known != loans_.end()) {
    if (known->second.memory.bytes != memory.bytes)
      throw Error(ncclInvalidUsage, "Memory at that address was freed while it was registered.");
    return known->second;
  }
  std::byte*& view = views_[{base, memory.bytes}];
  if (view == nullptr) view = arena_.take(plane_.size() * sizeof(uint64_t));
  Loan loan{std::move(memory), ++lastNumber_, view};
  for (int peer = 0; peer < plane_.size(); ++peer) loan.words.push_back(sharesProcess(peer) ? kSeen : 0);
  Loan& kept = [&]() -> Loan& {
    const std::scoped_lock lock(looking_);
    return loans_.emplace(base, std::move(loan)).first->second;
  }();
  publish(kept);
  tellOtherProcesses({Notice::offer, kept.number, base}, kept.memory.handle);
  return kept;
}

void Lender::recall(const void* handle, Executor& executor) {
  std::unique_lock change(changing_);
  std::unique_lock lock(looking_);
  const auto found =
      std::ranges::find_if(loans_, [&](const auto& each) { return each.second.registrations.contains(handle); });
  if (found == loans_.end()) return;
  found->second.registrations.erase(handle);
  if (!found->second.registrations.empty()) return;
  const Loan loan = std::move(loans_.extract(found).mapped());
  lock.unlock();
  writeWords(device_, loan.view, std::vector<uint64_t>(plane_.size()));
  change.unlock();
  // A kernel that has already read the view needs the peers' mappings until it ends.
  if (loan.wasUsed) executor.drain();
  tellOtherProcesses({Notice::recall, loan.number});
}

bool Lender::sharesProcess(int peer) const {
  return map_.roster().sites[peer].sharesProcess(map_.roster().sites[plane_.rank()]);
}

// The peers must all be able to address a buffer before any may, so a view that is not whole stays empty.
void Lender::publish(const Loan& loan) const {
  if (std::ranges::count(loan.words, 0) != 0) return;
  writeWords(device_, loan.view, loan.words);
  logInfo(Subsystem::reg, "Every rank can address the {} bytes at {}", loan.memory.bytes,
          static_cast<const void*>(loan.memory.base));
}

void Lender::tellOtherProcesses(const Notice& notice, const Bytes& handle) {
  for (int peer = 0; peer < plane_.size(); ++peer) {
    if (!sharesProcess(peer)) plane_.post(peer, tags::kLoan, toBytes(notice) + handle);
  }
}

void Lender::hear(int sender, std::string_view letter) {
  const auto notice = take<Notice>(letter);
  if (notice.kind == Notice::offer) {
    const uint64_t address = borrow(sender, notice.number, Bytes(letter));
    plane_.post(sender, tags::kLoan, toBytes(Notice{Notice::answer, notice.number, notice.base, address}));
  } else if (notice.kind == Notice::answer) {
    noteAnswer(sender, notice);
  } else if (borrowed_.erase({sender, notice.number}) != 0) {
    device_.releaseDropped();
    logInfo(Subsystem::reg, "Rank {} has let go of a buffer of rank {}", plane_.rank(), sender);
  }
}

uint64_t Lender::borrow(int owner, uint64_t number, const Bytes& handle) {
  try {
    const Memory& memory = borrowed_[{owner, number}] = borrowMemory(device_, handle);
    return reinterpret_cast<uint64_t>(memory.get());
  } catch (const Error& error) {
    logInfo(Subsystem::reg, "Rank {} cannot map a buffer of rank {}. {}", plane_.rank(), owner, error.what());
    return 0;
  }
}

void Lender::noteAnswer(int peer, const Notice& answer) {
  const std::scoped_lock change(changing_);
  const auto found = loans_.find(answer.base);
  if (found == loans_.end() || found->second.number != answer.number) return;
  if (answer.seenAt == 0) {
    return logInfo(Subsystem::reg, "The memory at {} will go through the links' slots. Rank {} cannot map it.",
                   static_cast<const void*>(answer.base), peer);
  }
  found->second.words[peer] = kSeen + answer.seenAt - reinterpret_cast<uint64_t>(answer.base);
  publish(found->second);
}

}  // namespace tutti
