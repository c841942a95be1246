// Stands in for NVML and CUDA on the machine of the hwloc samples. Of its three H100s, the PCI tree lacks the last.
// Each has four NVLinks to NVSwitches whose addresses a virtual machine hides.
//
// FAKE_GPU lists changes to that:
//   wired      the GPUs have no other NVLinks, where otherwise each has two that are inactive
//   cut, lost, ecc, hot, mig   GPU 1 has a dead NVLink, is off the bus, has memory errors, is slowed, or is in MIG mode
//   apart      GPUs 0 and 2 have no peer access
//   unmanaged  Fabric Manager is not running
//   stale      the libraries are newer than the kernel module
//   closed     the driver has no DMA-BUF
//   hang, crash   nvmlInit never returns, or kills the process
//
// The layouts are written out as offsets from NVIDIA's manual, so that they check the product's declarations.
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

namespace {

constexpr std::array<unsigned, 3> kBuses = {0x12, 0x81, 0xc1};
constexpr int kInvalid = 2;
constexpr int kNoDevice = 100;
constexpr int kNotReady = 802;

bool has(const char* change) {
  const char* list = std::getenv("FAKE_GPU");
  return list != nullptr && std::strstr(list, change) != nullptr;
}

bool isFaulty(const unsigned* bus, const char* change) { return *bus == kBuses[1] && has(change); }

void setPci(char* info, unsigned domain, unsigned bus, unsigned device) {
  const std::array<unsigned, 5> fields = {domain, bus, device, 0x233010de, 0};
  std::memset(info, 0, 68);
  std::memcpy(info + 16, fields.data(), sizeof fields);
}

// One digit for each visible GPU.
std::string visible() {
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  std::string digits = list == nullptr ? "012" : list;
  std::erase(digits, ',');
  return digits;
}

template <class Value>
int store(Value* place, Value value) {
  *place = value;
  return 0;
}

}  // namespace

extern "C" {

int nvmlInit_v2() {
  while (has("hang")) pause();
  if (has("crash")) std::raise(SIGKILL);
  return has("stale") ? 18 : 0;
}
int nvmlShutdown() { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { return store<unsigned>(count, kBuses.size()); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, const unsigned** device) {
  return isFaulty(&kBuses.at(index), "lost") ? 15 : store(device, &kBuses.at(index));
}
int nvmlDeviceGetMaxPcieLinkGeneration(const unsigned*, unsigned* generation) { return store(generation, 5U); }
int nvmlDeviceGetMaxPcieLinkWidth(const unsigned*, unsigned* width) { return store(width, 16U); }
int nvmlDeviceGetCudaComputeCapability(const unsigned*, int* major, int* minor) {
  return store(major, 9) + store(minor, 0);
}
int nvmlDeviceGetNvLinkState(const unsigned* bus, unsigned link, int* on) {
  return link < (has("wired") ? 4U : 6U) ? store<int>(on, link < (isFaulty(bus, "cut") ? 3U : 4U)) : kInvalid;
}
int nvmlSystemGetDriverVersion(char* text, unsigned room) { return std::snprintf(text, room, "570.86.15") < 0; }
int nvmlDeviceGetName(const unsigned*, char* text, unsigned room) { return std::snprintf(text, room, "H100") < 0; }
int nvmlDeviceGetTotalEccErrors(const unsigned* bus, int kind, int period, unsigned long long* count) {
  return store<unsigned long long>(count, kind == 1 && period == 0 && isFaulty(bus, "ecc") ? 2 : 0);
}
int nvmlDeviceGetCurrentClocksThrottleReasons(const unsigned* bus, unsigned long long* reasons) {
  return store<unsigned long long>(reasons, isFaulty(bus, "hot") ? 0x48 : 0x1);
}
int nvmlDeviceGetMigMode(const unsigned* bus, unsigned* now, unsigned* next) {
  return store<unsigned>(now, isFaulty(bus, "mig")) + store(next, 0U);
}

int nvmlDeviceGetGpuFabricInfo(const unsigned*, char* info) {
  std::memset(info, 0, 28);
  info[24] = has("unmanaged") ? 2 : 3;
  return 0;
}

int nvmlDeviceGetPciInfo_v3(const unsigned* bus, char* info) {
  setPci(info, 0, *bus, 0);
  return 0;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(const unsigned*, unsigned, char* info) {
  setPci(info, 0xffffffff, 0xff, 0xff);
  return 0;
}

int cuInit(unsigned) {
  if (has("unmanaged")) return kNotReady;
  return visible().empty() ? kNoDevice : 0;
}
int cuDriverGetVersion(int* version) { return store(version, 12080); }
int cuDeviceCanAccessPeer(int* can, int from, int to) { return store<int>(can, !has("apart") || from + to != 2); }
int cuDeviceGetCount(int* count) { return store<int>(count, visible().size()); }
int cuDeviceGet(int* device, int ordinal) { return store(device, visible().at(ordinal) - '0'); }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  constexpr int kBus = 33;
  constexpr int kMajor = 75;
  constexpr int kDmaBuf = 124;
  if (attribute == kBus) return store<int>(value, kBuses.at(device));
  if (attribute == kDmaBuf) return store<int>(value, !has("closed"));
  return store<int>(value, attribute == kMajor ? 9 : 0);
}
}
