// Finds NVIDIA's devices among those that sysfs lists.
#pragma once

#include "topo/sysfs.h"

namespace tutti::doctor {

inline constexpr std::string_view kDisplayClass = "0x03";
inline constexpr std::string_view kSwitchClass = "0x0680";

// Returns the sysfs folders of the NVIDIA devices whose class code begins with `kind`. In a container, this finds all
// devices of the host.
inline std::vector<std::filesystem::path> nvidiaDevices(const std::filesystem::path& sysfs, std::string_view kind) {
  std::vector<std::filesystem::path> found;
  for (const std::string& name : topo::namesIn(sysfs / "bus/pci/devices")) {
    const std::filesystem::path folder = sysfs / "bus/pci/devices" / name;
    if (topo::readText(folder / "vendor") == "0x10de" && topo::readText(folder / "class").starts_with(kind)) {
      found.push_back(folder);
    }
  }
  return found;
}

}  // namespace tutti::doctor
