#include "topo/sysfs.h"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "base/posix.h"
#include "base/text.h"

namespace tutti::topo {
namespace {

namespace fs = std::filesystem;

SystemPort rdmaPort(const fs::path& hca, const std::string& number) {
  constexpr int kActive = 4;
  const fs::path folder = hca / "ports" / number;
  SystemPort port = locateDevice(hca / "device");
  port.nic = {.name = hca.filename(),
              .port = leadingNumber<int>(number),
              .speed = static_cast<int>(leadingNumber<double>(readText(folder / "rate")) * 1000),
              .rdma = true,
              .idle = leadingNumber<int>(readText(folder / "state")) != kActive};
  std::string guid = readText(hca / "sys_image_guid");
  std::erase(guid, ':');
  std::from_chars(guid.data(), guid.data() + guid.size(), port.nic.guid, 16);
  return port;
}

PcieLink limitsOf(const fs::path& device) {
  const int width = leadingNumber<int>(readText(device / "max_link_width"));
  return {parseLinkSpeed(readText(device / "max_link_speed")), width > 32 ? 0 : width};
}

template <class Number>
Number leastKnown(Number a, Number b) {
  return a == 0 || b == 0 ? std::max(a, b) : std::min(a, b);
}

}  // namespace

SystemPort locateDevice(const fs::path& folder) {
  std::error_code ignored;
  for (fs::path at = fs::canonical(folder, ignored); at.has_relative_path(); at = at.parent_path()) {
    if (const std::optional<BusId> busId = parseBusId(at.filename().string())) {
      return {.busId = busId, .numa = leadingNumber(readText(at / "numa_node"), kNone)};
    }
  }
  return {};
}

std::string readText(const fs::path& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 128> text{};
  const ssize_t count = file ? read(file.get(), text.data(), text.size()) : 0;
  return std::string(trim({text.data(), static_cast<size_t>(std::max<ssize_t>(count, 0))}));
}

std::set<std::string> namesIn(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored))
    names.insert(entry.path().filename());
  return names;
}

std::vector<SystemPort> Sysfs::ports() const {
  std::vector<SystemPort> found;
  for (const std::string& name : namesIn(root_ / "class/infiniband")) {
    const fs::path hca = root_ / "class/infiniband" / name;
    for (const std::string& number : namesIn(hca / "ports")) found.push_back(rdmaPort(hca, number));
  }
  for (const std::string& name : namesIn(root_ / "class/net")) {
    std::error_code ignored;
    if (fs::exists(root_ / "class/net" / name / "device", ignored)) found.push_back(interface(name));
  }
  return found;
}

SystemPort Sysfs::interface(const std::string& name) const {
  const fs::path folder = root_ / "class/net" / name;
  SystemPort port = locateDevice(folder / "device");
  port.nic = {.name = name,
              .speed = std::max(0, leadingNumber<int>(readText(folder / "speed"))),
              .gdr = false,
              .idle = readText(folder / "operstate") == "down"};
  return port;
}

PcieLink Sysfs::uplinkOf(BusId device) const {
  const fs::path folder = root_ / "bus/pci/devices" / formatBusId(device);
  const PcieLink own = limitsOf(folder);
  const PcieLink port = limitsOf(folder / "..");
  return {leastKnown(own.gigatransfers, port.gigatransfers), leastKnown(own.width, port.width)};
}

}  // namespace tutti::topo
