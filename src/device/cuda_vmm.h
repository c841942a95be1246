// GPU memory through CUDA's virtual memory management (VMM), the cuMem functions.
//
// cuMemCreate gives a *piece* of physical memory, which is then mapped at an address. The driver counts a piece's
// mappings in all processes, so its owner may free it, or exit, while peers still use it. A piece is exported as a file
// descriptor, which works across PID namespaces and for a GPU that the importer cannot see.
//
// The caller makes the device current.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "device/descriptor_offer.h"
#include "device/device.h"

namespace tutti::vmm {

bool isSupported(int ordinal);
// The size of a piece is a multiple of this.
size_t granularity(int ordinal);

// Adjacent addresses, with pieces mapped from the first on. No GPU can use them before grantAccess().
class Range {
 public:
  Range(const Range&) = delete;
  ~Range() { unmap(); }

  struct ExportedPiece {
    DescriptorTicket ticket;
    size_t bytes;

    friend auto wireFields(ExportedPiece& self) { return std::tie(self.ticket, self.bytes); }
  };

  // One new piece of at least `bytes`.
  static std::shared_ptr<Range> create(int ordinal, size_t bytes);
  static std::shared_ptr<Range> import(std::span<const ExportedPiece> pieces, const WaitLimit& limit);

  std::span<std::byte> memory() const { return {reinterpret_cast<std::byte*>(address_), bytes_}; }
  // Gives up the pieces and the addresses.
  void unmap() noexcept;
  // Gives up only the pieces. Either of the next two may then map others in their place.
  void dropPieces() noexcept;
  void mapNewPiece(int ordinal);
  void mapImported(std::span<const ExportedPiece> pieces, const WaitLimit& limit);

 private:
  struct Piece {
    unsigned long long handle;
    size_t mappedBytes = 0;
  };

  explicit Range(size_t bytes);
  // Takes over the handle.
  void append(unsigned long long handle, size_t bytes);

  unsigned long long address_ = 0;
  size_t bytes_;
  size_t mappedBytes_ = 0;
  std::vector<Piece> pieces_;
};

void grantAccess(std::span<const std::byte> pieces, int ordinal);

// Returns the whole pieces that hold `buffer`, which may be several in one of PyTorch's expandable segments. Throws
// unless all are on this GPU.
std::span<const std::byte> piecesAround(std::span<const std::byte> buffer, int ordinal);

// Adds an offer for each of the pieces.
std::vector<Range::ExportedPiece> exportPieces(std::span<const std::byte> pieces, std::deque<DescriptorOffer>& offers);

}  // namespace tutti::vmm
