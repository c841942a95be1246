#include "topo/node.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/text.h"

namespace tutti::topo {
namespace {

std::optional<uint32_t> parseHex(std::string_view text) {
  if (text.starts_with("0x") || text.starts_with("0X")) text.remove_prefix(2);
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, 16);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

template <class Items, class Test>
int indexWhere(const Items& items, const Test& test) {
  const auto found = std::ranges::find_if(items, test);
  return found == items.end() ? kNone : static_cast<int>(found - items.begin());
}

template <class Device>
void number(std::vector<Device>& devices, const std::vector<PciDevice>& pci) {
  // Devices that have a number come first, in that order. The others follow by bus id, and virtual NICs come last.
  std::ranges::stable_sort(devices, {}, [&](const Device& device) -> std::pair<int, int64_t> {
    if (device.dev != kNone) return {0, device.dev};
    if (device.pci != kNone) return {1, pci[device.pci].busId};
    return {2, 0};
  });
  int next = 0;
  for (Device& device : devices) {
    if (device.dev == kNone) device.dev = next;
    next = device.dev + 1;
  }
}

}  // namespace

std::optional<BusId> parseBusId(std::string_view text) {
  const size_t dot = text.find('.');
  if (dot == std::string_view::npos) return std::nullopt;
  std::vector<std::string_view> parts = split(text.substr(0, dot), ':');
  if (parts.size() == 2) parts.insert(parts.begin(), "0");
  if (parts.size() != 3) return std::nullopt;
  parts.push_back(trim(text.substr(dot + 1)));

  constexpr std::array kBits = {32, 8, 8, 4};
  BusId id = 0;
  for (size_t part = 0; part < parts.size(); ++part) {
    const std::optional<uint32_t> value = parseHex(parts[part]);
    if (!value || BusId{*value} >> kBits[part] != 0) return std::nullopt;
    id = id << kBits[part] | *value;
  }
  return id;
}

std::string formatBusId(BusId id) {
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", id >> 20, id >> 12 & 0xff, id >> 4 & 0xff, id & 0xf);
}

std::optional<std::vector<int>> parseMask(std::string_view text) {
  constexpr int kMaxBits = 1 << 16;
  std::vector<int> bits;
  for (int base = 0; !text.empty(); base += 32) {
    const size_t comma = text.rfind(',');
    const std::string_view word = trim(text.substr(comma + 1));
    text = comma == std::string_view::npos ? "" : text.substr(0, comma);
    // hwloc leaves out words that are zero, and has a mark for "and all higher bits".
    if (word.empty() || word == "0xf...f") continue;
    const std::optional<uint32_t> value = parseHex(word);
    if (!value || base >= kMaxBits) return std::nullopt;
    for (int bit = 0; bit < 32; ++bit) {
      if (*value >> bit & 1) bits.push_back(base + bit);
    }
  }
  return bits;
}

std::string formatMask(const std::vector<int>& bits) {
  std::vector<uint32_t> words(bits.empty() ? 1 : bits.back() / 32 + 1);
  for (const int bit : bits) words[words.size() - 1 - bit / 32] |= 1U << bit % 32;
  std::string text;
  for (const uint32_t word : words) text += fmt::format("{}{:08x}", text.empty() ? "" : ",", word);
  return text;
}

double PcieLink::bandwidth() const {
  const double speed = gigatransfers > 0 ? gigatransfers : 8;
  // These are NCCL's figures for 16 lanes. PCIe 1 and 2 get less for each transfer, because they use 8b/10b encoding.
  const double sixteenLanes = speed <= 5 ? speed * 6 / 5 : speed * 3 / 2;
  return sixteenLanes * (width > 0 ? width : 16) / 16;
}

double parseLinkSpeed(const std::string& text) {
  constexpr std::array kSpeeds = {2.5, 5.0, 8.0, 16.0, 32.0, 64.0};
  double speed = 0;
  std::from_chars(text.data(), text.data() + text.size(), speed);
  return std::ranges::count(kSpeeds, speed) > 0 ? speed : 0;
}

int Node::findPci(BusId id) const {
  return indexWhere(pci, [id](const PciDevice& device) { return device.busId == id; });
}

int Node::findGpu(BusId id) const {
  return indexWhere(gpus, [&](const Gpu& gpu) { return busIdOf(gpu) == id; });
}

int Node::findCpu(int numa) const {
  return indexWhere(cpus, [numa](const Cpu& cpu) { return cpu.numa == numa; });
}

int Node::add(const PciDevice& device) {
  pci.push_back(device);
  return static_cast<int>(pci.size()) - 1;
}

void Node::numberDevices() {
  number(gpus, pci);
  number(nics, pci);
}

void Node::preferRdma() {
  if (std::ranges::none_of(nics, [](const Nic& nic) { return nic.rdma && !nic.idle; })) return;
  for (Nic& nic : nics) nic.idle = nic.idle || !nic.rdma;
}

void Node::dropUnusedBranches() {
  std::vector<bool> used(pci.size());
  const auto mark = [&](int device) {
    for (; device != kNone; device = pci[device].parent) used[device] = true;
  };
  for (const Gpu& gpu : gpus) mark(gpu.pci);
  for (const Nic& nic : nics) mark(nic.pci);

  std::vector<int> movedTo(pci.size());
  const auto follow = [&](int& device) { device = device == kNone ? kNone : movedTo[device]; };
  std::vector<PciDevice> all;
  all.swap(pci);
  for (size_t device = 0; device < all.size(); ++device) {
    if (!used[device]) continue;
    follow(all[device].parent);
    movedTo[device] = add(all[device]);
  }
  for (Gpu& gpu : gpus) follow(gpu.pci);
  for (Nic& nic : nics) follow(nic.pci);
}

Node usablePart(Node node) {
  std::erase_if(node.gpus, [](const Gpu& gpu) { return gpu.hidden; });
  std::erase_if(node.nics, [](const Nic& nic) { return nic.idle; });
  return node;
}

std::string labelOf(const Node& node, const Nic& nic) {
  return std::ranges::count(node.nics, nic.name, &Nic::name) > 1 ? fmt::format("{}:{}", nic.name, nic.port) : nic.name;
}

}  // namespace tutti::topo
