// On the host, lendable memory is cut from shared files. Small allocations share one, which is closed with the last of
// them, so that they cost few descriptors.
#include "device/ipc_allocation.h"

#include <fcntl.h>

#include <atomic>
#include <map>
#include <mutex>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/process.h"
#include "device/cuda_device.h"
#include "device/shared_file.h"

namespace tutti {
namespace {

constexpr size_t kUsualFileBytes = 256 * kMiB;
constexpr size_t kMostFiles = 128;  // The application needs descriptors too.

struct Handle {
  SharedFile::ConnectInfo file;
  size_t offset;
  size_t bytes;
};

// Pages of a file, in place of private ones. Those have been through the system's check that so much memory exists.
void overlay(const Mapping& pages, const FileDescriptor& file, size_t offset) {
  if (mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(),
           static_cast<off_t>(offset)) == MAP_FAILED) {
    throw systemError(fmt::format("map {} bytes of shared memory", pages.size()));
  }
}

struct Cut {
  std::shared_ptr<SharedFile> file;
  size_t offset;
};

class Piece;

struct Stock {
  // A child of fork() has its parent's files, and must not cut the same pages from them.
  Cut cut(size_t bytes) {
    std::shared_ptr<SharedFile> file = files.empty() ? nullptr : files.back().lock();
    if (!file || file->connectInfo.pid != getpid() || used + bytes > kUsualFileBytes) {
      std::erase_if(files, [](const auto& each) { return each.expired(); });
      if (files.size() == kMostFiles) throw systemError("make another shared file", EMFILE);
      used = kUsualFileBytes;
      file = std::make_shared<SharedFile>("tutti-memory", std::max(bytes, kUsualFileBytes));
      files.push_back(file);
      used = 0;
    }
    return {file, std::exchange(used, used + bytes)};
  }

  std::mutex mutex;
  std::vector<std::weak_ptr<SharedFile>> files;
  size_t used = 0;  // Of the last.
  std::map<const std::byte*, std::weak_ptr<Piece>> pieces;
};

class Piece {
 public:
  explicit Piece(size_t bytes) : pages_(bytes) {}
  ~Piece() {
    if (!cut_.file) return;
    if (cut_.file->connectInfo.pid == getpid()) {
      fallocate(cut_.file->descriptor.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                static_cast<off_t>(cut_.offset), static_cast<off_t>(wholePages()));
    }
    auto& stock = processWide<Stock>();
    const std::scoped_lock lock(stock.mutex);
    stock.pieces.erase(data());
  }

  std::byte* data() const { return pages_.data(); }
  size_t size() const { return pages_.size(); }
  Handle handle() const { return {cut_.file->connectInfo, cut_.offset, size()}; }

  static void share(const std::shared_ptr<Piece>& piece) {
    auto& stock = processWide<Stock>();
    const std::scoped_lock lock(stock.mutex);
    piece->cut_ = stock.cut(piece->wholePages());
    overlay(piece->pages_, piece->cut_.file->descriptor, piece->cut_.offset);
    stock.pieces[piece->data()] = piece;
  }

 private:
  size_t wholePages() const { return roundUp(size(), sysconf(_SC_PAGESIZE)); }

  Mapping pages_;
  Cut cut_{};
};

std::shared_ptr<Piece> pieceAtOrBefore(const std::byte* address) {
  auto& stock = processWide<Stock>();
  const std::scoped_lock lock(stock.mutex);
  const auto after = stock.pieces.upper_bound(address);
  return after == stock.pieces.begin() ? nullptr : std::prev(after)->second.lock();
}

IpcAllocation findIpcAllocationOnHost(const std::byte* buffer) {
  const std::shared_ptr<Piece> piece = pieceAtOrBefore(buffer);
  if (!piece || buffer >= piece->data() + piece->size())
    throw Error(ncclInvalidUsage, "It is not shared memory from ncclMemAlloc.");
  const Handle handle = piece->handle();
  if (handle.file.pid != getpid()) throw Error(ncclInvalidUsage, "It was allocated before a fork.");
  return {
      piece->data(), piece->size(), {reinterpret_cast<const char*>(&handle), sizeof handle}, {piece, piece->data()}};
}

IpcAllocation findAllocation([[maybe_unused]] const Device& device, const void* buffer) {
  if constexpr (TUTTI_WITH_CUDA) {
    if (device.info().backend == Backend::cuda) return findIpcAllocationOnGpu(device.info().ordinal, buffer);
  }
  return findIpcAllocationOnHost(static_cast<const std::byte*>(buffer));
}

}  // namespace

IpcAllocation findIpcAllocation(const Device& device, const void* buffer, size_t bytes) {
  IpcAllocation found = findAllocation(device, buffer);
  if (bytes > static_cast<size_t>(found.base + found.bytes - static_cast<const std::byte*>(buffer)))
    throw Error(ncclInvalidUsage, "It runs past the end of its allocation.");
  return found;
}

Memory importAllocation(const Device& device, const std::string& handle) {
  if (device.info().backend == Backend::cuda) return device.importMemory(handle);
  Handle wanted{};
  handle.copy(reinterpret_cast<char*>(&wanted), sizeof wanted);
  const FileDescriptor file = openSharedFile(wanted.file);
  const auto pages = std::make_shared<Mapping>(wanted.bytes);
  overlay(*pages, file, wanted.offset);
  return {pages, pages->data()};
}

void writeWords(const Device& device, std::byte* destination, std::span<const uint64_t> words) {
  if (device.info().backend == Backend::cuda) return device.write(destination, std::as_bytes(words));
  auto* const targets = reinterpret_cast<uint64_t*>(destination);
  for (size_t index = 0; index < words.size(); ++index) std::atomic_ref(targets[index]).store(words[index]);
}

Memory allocateIpcHostMemory(size_t bytes) {
  const auto piece = std::make_shared<Piece>(bytes);
  try {
    Piece::share(piece);
  } catch (const Error& error) {
    logInfo(Subsystem::alloc, "Other processes will not be able to map the next {} bytes. {}", bytes, error.what());
    return allocateHostMemory(bytes);
  }
  return {piece, piece->data()};
}

}  // namespace tutti
