// Streams, events, captures and launches. Work is done as it is issued, but for the kernels that are held.
#include "streams.h"

#include <cuda.h>

#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <vector>

#include "launch_check.h"
#include "machine.h"

namespace cuda_double {
namespace {

struct HeldKernel {
  bool isRunning() const { return !hasEnded && (uses.stopRequested == nullptr || *uses.stopRequested == 0); }

  int gpu;
  KernelUses uses;
  bool hasEnded = false;
};

// It is destroyed with the graph that has retained it.
struct UserObject {
  UserObject(void* data, cudaHostFn_t destroy) : owned(data, destroy) {}

  std::unique_ptr<void, cudaHostFn_t> owned;
};

struct Capture {
  explicit Capture(unsigned long long number) : id(number) {}

  unsigned long long id;
  int eventNodes = 0;
  std::vector<std::unique_ptr<UserObject>> userObjects;
  std::deque<char> nodes;  // A node is the address of one of these.
  cudaGraphNode_t front = addNode();
  cudaGraphEdgeData frontEdge{.type = cudaGraphDependencyTypeProgrammatic};

  cudaGraphNode_t addNode() { return reinterpret_cast<cudaGraphNode_t>(&nodes.emplace_back()); }
};

// A stream or an event. What follows it waits for `last`.
struct Timeline {
  int gpu;
  unsigned long long id;
  const HeldKernel* last = nullptr;
  std::unique_ptr<Capture> capture;

  bool isPending() const { return last != nullptr && last->isRunning(); }
};

struct KernelFunction {
  std::string name;
  unsigned loadedGpus = 0;
};

bool holdsKernels = false;
unsigned long long lastId = 0;
std::list<HeldKernel> heldKernels;
std::map<const void*, std::unique_ptr<Timeline>> timelines;
thread_local bool isCapturing = false;
thread_local cudaStreamCaptureMode captureMode = cudaStreamCaptureModeGlobal;

// Kernels are registered while the library is loaded.
std::map<const void*, KernelFunction>& kernelFunctions() {
  static std::map<const void*, KernelFunction> functions;
  return functions;
}

template <class Handle>
cudaError_t addTimeline(Handle* handle) {
  const auto lock = lockDouble();
  auto made = std::make_unique<Timeline>(Timeline{currentGpu(), ++lastId});
  *handle = reinterpret_cast<Handle>(made.get());
  timelines[*handle] = std::move(made);
  return cudaSuccess;
}

// As every such call of the runtime does, it makes a context if the thread has none.
Timeline& timelineOf(const void* handle) {
  currentGpu();
  require(timelines.contains(handle), "a stream or an event is used that does not exist");
  return *timelines[handle];
}

cudaError_t removeTimeline(const void* handle) {
  const auto lock = lockDouble();
  timelineOf(handle);
  timelines.erase(handle);
  return cudaSuccess;
}

Timeline& streamOfThisDevice(const char* call, cudaStream_t stream) {
  Timeline& found = timelineOf(stream);
  require(found.gpu == currentGpu(), "{} is given a stream of GPU {} while GPU {} is current", call, found.gpu,
          currentGpu());
  return found;
}

Capture& captureOf(cudaGraph_t graph) { return *reinterpret_cast<Capture*>(graph); }

// Kernels are loaded at their first use on each GPU, which may wait for it.
KernelFunction& load(const void* kernel) {
  KernelFunction& function = kernelFunctions().at(kernel);
  if ((function.loadedGpus >> currentGpu() & 1) == 0) noteDeviceWait("loading a kernel", currentGpu());
  function.loadedGpus |= 1U << currentGpu();
  return function;
}

}  // namespace

void noteUnsafeCall(const char* call) {
  require(!isCapturing || captureMode == cudaStreamCaptureModeRelaxed, "{} would invalidate a capture", call);
}

void noteDeviceWait(const char* call, int gpu) {
  noteUnsafeCall(call);
  for (const HeldKernel& kernel : heldKernels) {
    require(!kernel.isRunning() || (kernel.gpu != gpu && !isPeerAccessEnabled(kernel.gpu, gpu)),
            "{} may wait for GPU {}, where a kernel is waiting for a peer", call, kernel.gpu);
  }
}

void requireUnused(const char* call, const Region& region) {
  for (HeldKernel& kernel : heldKernels) {
    kernel.hasEnded = !kernel.isRunning();  // Its flag may be about to go.
    require(kernel.hasEnded || !kernel.uses.regions.contains(region.first),
            "{} releases memory that a running kernel uses", call);
  }
}

void holdKernels(bool holds) {
  const auto lock = lockDouble();
  holdsKernels = holds;
  for (HeldKernel& kernel : heldKernels) kernel.hasEnded |= !holds;
}

void beginCapture(cudaStream_t stream) {
  const auto lock = lockDouble();
  timelineOf(stream).capture = std::make_unique<Capture>(++lastId);
  isCapturing = true;
}

int endCapture(cudaStream_t stream) {
  std::unique_ptr<Capture> graph;  // Its user objects are destroyed after the lock is released.
  const auto lock = lockDouble();
  isCapturing = false;
  graph = std::move(timelineOf(stream).capture);
  return graph->eventNodes;
}

}  // namespace cuda_double

using namespace cuda_double;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-reserved-identifier)
cudaError_t cudaDeviceGetStreamPriorityRange(int* /*lowest*/, int* highest) { return answer(highest, -1, cudaSuccess); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int /*priority*/) {
  return addTimeline(stream);
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) { return addTimeline(event); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return removeTimeline(stream); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return removeTimeline(event); }

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  const auto lock = lockDouble();
  return answer(id, timelineOf(stream).id, cudaSuccess);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, captureMode);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  const auto lock = lockDouble();
  require(!isCapturing, "cudaDeviceSynchronize would invalidate a capture");
  noteDeviceWait("cudaDeviceSynchronize", currentGpu());
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto lock = lockDouble();
  noteUnsafeCall("cudaStreamSynchronize");
  require(!timelineOf(stream).isPending(), "cudaStreamSynchronize waits for a kernel that is waiting for a peer");
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const auto lock = lockDouble();
  noteUnsafeCall("cudaEventQuery");
  return timelineOf(event).isPending() && !isPlanted("never-busy") ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto lock = lockDouble();
  require(timelineOf(event).gpu == timelineOf(stream).gpu, "an event is recorded on a stream of another GPU");
  timelineOf(event).last = timelineOf(stream).last;
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  const auto lock = lockDouble();
  Timeline& waiter = timelineOf(stream);
  if (waiter.capture && flags == cudaEventWaitExternal) ++waiter.capture->eventNodes;
  if (!waiter.capture && timelineOf(event).isPending()) waiter.last = timelineOf(event).last;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* first, int value, size_t bytes, cudaStream_t stream) {
  const auto lock = lockDouble();
  std::byte* const contents = contentsOf(streamOfThisDevice("a memset", stream).gpu, first, bytes, "what is cleared");
  if (value != 0) std::memset(contents, value, bytes);  // Tutti clears only new memory, which takes no pages so.
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  const auto lock = lockDouble();
  const int gpu = streamOfThisDevice("a copy", stream).gpu;
  if (kind == cudaMemcpyDeviceToHost) {
    std::memcpy(to, contentsOf(gpu, from, bytes, "a copy's source"), bytes);
  } else {
    std::memcpy(contentsOf(gpu, to, bytes, "a copy's destination"), from, bytes);
  }
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t** nodes, const cudaGraphEdgeData** edges,
                                     size_t* count) {
  const auto lock = lockDouble();
  Capture* const capture = timelineOf(stream).capture.get();
  *status = capture != nullptr ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  if (capture == nullptr) return cudaSuccess;
  if (id != nullptr) *id = capture->id;
  if (nodes == nullptr) return cudaSuccess;
  if (edges == nullptr || isPlanted("edge-data-ignored")) return cudaErrorLossyQuery;
  *graph = reinterpret_cast<cudaGraph_t>(capture);
  *nodes = &capture->front;
  *edges = &capture->frontEdge;
  return answer(count, 1, cudaSuccess);
}

cudaError_t cudaGraphAddEventRecordNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* /*after*/,
                                        size_t /*count*/, cudaEvent_t /*event*/) {
  ++captureOf(graph).eventNodes;
  return answer(node, captureOf(graph).addNode(), cudaSuccess);
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* data, cudaHostFn_t destroy, unsigned /*references*/,
                                 unsigned /*flags*/) {
  return answer(object, reinterpret_cast<cudaUserObject_t>(new UserObject(data, destroy)), cudaSuccess);
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned /*count*/, unsigned flags) {
  require(flags == cudaGraphUserObjectMove && captureOf(graph).userObjects.empty(),
          "a user object is not handed over, or a graph gets a second one");
  captureOf(graph).userObjects.emplace_back(reinterpret_cast<UserObject*>(object));
  return cudaSuccess;
}

cudaError_t cudaGraphAddDependencies(cudaGraph_t /*graph*/, const cudaGraphNode_t* from, const cudaGraphNode_t* to,
                                     const cudaGraphEdgeData* /*edges*/, size_t /*count*/) {
  require(*from != nullptr && *to != nullptr, "an edge of a graph lacks a node");
  return cudaSuccess;
}

cudaError_t cudaGraphRemoveDependencies(cudaGraph_t graph, const cudaGraphNode_t* from, const cudaGraphNode_t* to,
                                        const cudaGraphEdgeData* edges, size_t count) {
  return cudaGraphAddDependencies(graph, from, to, edges, count);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  const auto lock = lockDouble();
  load(kernel);
  *attributes = {};
  attributes->ptxVersion = 90;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute /*attribute*/, int /*value*/) {
  const auto lock = lockDouble();
  load(kernel);
  return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void** arguments) {
  const auto lock = lockDouble();
  static cudaStream_t firstStream = config->stream;
  Timeline& stream = streamOfThisDevice("a launch", isPlanted("stream-mixed-up") ? firstStream : config->stream);
  require(load(kernel).name.find("Arguments") != std::string::npos, "a kernel of unknown arguments is launched");
  KernelUses uses = checkLaunch(stream.gpu, load(kernel).name, *config, arguments[0]);
  if (stream.capture) {
    stream.capture->front = stream.capture->addNode();
  } else if (holdsKernels) {
    stream.last = &heldKernels.emplace_back(HeldKernel{stream.gpu, std::move(uses)});
  }
  return cudaSuccess;
}

extern "C" {

void** __cudaRegisterFatBinary(void* /*binary*/) { return nullptr; }
void __cudaRegisterFatBinaryEnd(void** /*binary*/) {}
void __cudaUnregisterFatBinary(void** /*binary*/) {}
void __cudaRegisterFunction(void** /*binary*/, const char* kernel, char* name) { kernelFunctions()[kernel] = {name}; }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-reserved-identifier)
