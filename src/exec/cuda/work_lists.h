// Keeps the work lists of the launches that need one. See ManyWorks.
#pragma once

#include <deque>
#include <span>

#include "device/cuda.h"
#include "device/device.h"
#include "exec/cuda/kernel.h"

namespace tutti {

// Lists are cut one after another from *pages* of pinned memory. A page is used again once the last launch that read it
// has ended, and no graph holds it. The GPU must be the current device.
class WorkLists {
 public:
  explicit WorkLists(const Device& device) : device_(device) {}

  // The answer lasts until the next. A launch that uses it needs one of the next two.
  const StoredWorks& store(std::span<const Work> works);
  void noteLaunch(cudaStream_t stream);
  // What a captured launch must keep for as long as its graph.
  Memory currentPage() const { return current_->mapped; }

 private:
  struct Page {
    Memory host;
    Memory mapped;
    size_t capacity;  // In works.
    CudaEvent lastLaunch;
  };

  Page& findFreePage(size_t capacity);

  const Device& device_;
  StoredWorks stored_{};
  std::deque<Page> pages_;
  Page* current_ = nullptr;
  size_t used_ = 0;  // Of the current page.
};

}  // namespace tutti
