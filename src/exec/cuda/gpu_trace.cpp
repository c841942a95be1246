#include "exec/cuda/gpu_trace.h"

#include <atomic>
#include <limits>

#include "device/cuda.h"
#include "exec/cuda/kernel.h"

namespace tutti {
namespace {

// Trace::now(), less the GPU's timer. A reading can only be seen late, so the least of several is the truest.
int64_t measureClockOffset(const Device& device) {
  constexpr int kReadings = 8;
  const Memory host = allocateHostMemory(sizeof(uint64_t));
  const Memory mapped = device.pin(host, sizeof(uint64_t));
  const std::atomic_ref reading(*reinterpret_cast<uint64_t*>(host.get()));
  const CudaStream stream = makeUrgentStream();
  int64_t offset = std::numeric_limits<int64_t>::max();
  for (int count = 0; count < kReadings; ++count) {
    reading = 0;
    checkCuda(launchClockReader(reinterpret_cast<uint64_t*>(mapped.get()), stream.get()), "read the GPU's clock");
    constexpr uint64_t kLongestSpin = 1'000'000;
    for (const uint64_t start = Trace::now(); reading == 0 && Trace::now() - start < kLongestSpin;) {
    }
    if (reading == 0) checkCuda(cudaStreamSynchronize(stream.get()), "read the GPU's clock");
    offset = std::min(offset, static_cast<int64_t>(Trace::now() - reading));
  }
  checkCuda(cudaStreamSynchronize(stream.get()), "read the GPU's clock");
  return offset;
}

}  // namespace

GpuTrace::GpuTrace(Trace& trace, const Device& device, int channels)
    : state_(device.allocate(sizeof(TraceRings) + channels * kTracksPerChannel * sizeof(uint32_t))) {
  std::vector<std::string> names;
  for (int lane = 0; lane < kMaxLanes; ++lane) {
    names.push_back(fmt::format("lane {}", lane));
    names.push_back(fmt::format("lane {} waits", lane));
  }
  names.emplace_back("Direct");
  const Trace::Tracks& tracks = trace.addTracks(channels, names, measureClockOffset(device));
  records_ = device.pin(tracks.memory, tracks.bytes);
  const TraceRings rings{reinterpret_cast<TraceRecord*>(records_.get()),
                         reinterpret_cast<uint32_t*>(state_.get() + sizeof(TraceRings)), tracks.rings.length};
  device.write(state_.get(), std::as_bytes(std::span(&rings, 1)));
}

}  // namespace tutti
