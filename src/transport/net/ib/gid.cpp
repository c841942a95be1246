#include "transport/net/ib/gid.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "transport/net/ib/verbs.h"

namespace tutti::ib {
namespace {

constexpr ibv_gid kIpv4Block{.raw = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
constexpr int kIpv4BlockBits = 96;
constexpr ibv_gid kLinkLocalBlock{.raw = {0xfe, 0x80}};

int roceVersionOf(const ibv_gid_entry& entry) { return entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 2 : 1; }

std::string describe(const GidTable& table) {
  std::string text;
  for (const ibv_gid_entry& entry : table) {
    text += fmt::format("{}[{}] {}", text.empty() ? "" : ", ", entry.gid_index, textOf(entry.gid));
    if (entry.gid_type != IBV_GID_TYPE_IB) text += fmt::format(" (RoCE v{})", roceVersionOf(entry));
  }
  return text.empty() ? "no GID" : text;
}

const ibv_gid_entry* entryAt(const GidTable& table, uint32_t index) {
  const auto found = std::ranges::find(table, index, &ibv_gid_entry::gid_index);
  return found == table.end() ? nullptr : &*found;
}

bool suits(const ibv_gid_entry& entry, const GidOptions& options) {
  return !isLinkLocal(entry.gid) && isIpv4(entry.gid) == (options.family == AF_INET) &&
         roceVersionOf(entry) == options.roceVersion && (!options.range || options.range->holds(entry.gid));
}

}  // namespace

bool isIpv4(const ibv_gid& gid) { return Subnet{kIpv4Block, kIpv4BlockBits}.holds(gid); }

bool isLinkLocal(const ibv_gid& gid) { return Subnet{kLinkLocalBlock, 64}.holds(gid); }

std::string textOf(const ibv_gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET6, gid.raw, text.data(), text.size());
}

std::optional<Subnet> Subnet::parse(const std::string& text) {
  const size_t slash = text.find('/');
  if (slash == std::string::npos) return std::nullopt;
  uint8_t length = 0;
  const char* end = text.data() + text.size();
  const std::from_chars_result read = std::from_chars(text.data() + slash + 1, end, length);
  if (read.ec != std::errc() || read.ptr != end) return std::nullopt;

  const bool ipv4 = text.find(':') == std::string::npos;
  const std::string address = (ipv4 ? "::ffff:" : "") + text.substr(0, slash);
  Subnet subnet{{}, length + (ipv4 ? kIpv4BlockBits : 0), text};
  if (subnet.bits > 128 || inet_pton(AF_INET6, address.c_str(), subnet.base.raw) != 1) return std::nullopt;
  return subnet;
}

bool Subnet::holds(const ibv_gid& gid) const {
  for (int bit = 0; bit < bits; ++bit) {
    if (((gid.raw[bit / 8] ^ base.raw[bit / 8]) & 0x80 >> bit % 8) != 0) return false;
  }
  return true;
}

ibv_gid_entry chooseRoceGid(const GidTable& table, const GidOptions& options, const std::string& port) {
  if (options.index >= 0) {
    if (const ibv_gid_entry* entry = entryAt(table, options.index)) return *entry;
    throw Error(ncclInvalidUsage, fmt::format("NCCL_IB_GID_INDEX={} is an empty entry of {}, which has {}. Name one of "
                                              "those, or unset the variable to have the GID found.",
                                              options.index, port, describe(table)));
  }
  for (const ibv_gid_entry& entry : table) {
    if (suits(entry, options)) return entry;
  }
  const std::string lack =
      fmt::format("{} has no RoCE v{} GID for {}{}: it has {}.", port, options.roceVersion,
                  options.family == AF_INET ? "IPv4" : "IPv6",
                  options.range ? " in NCCL_IB_ADDR_RANGE=" + options.range->text : "", describe(table));
  const char* remedy = "Give its network interface such an address, or leave the port out with NCCL_IB_HCA.";
  const ibv_gid_entry* first = entryAt(table, 0);
  if (first == nullptr) throw Error(ncclSystemError, fmt::format("{} {}", lack, remedy));
  // HCAs on one switch can talk without an IP address, so this deserves a warning only if the user asked for a range.
  if (options.range) {
    logWarning(fmt::format("NET/IB : {} GID 0 is used. {}", lack, remedy));
  } else {
    logIb("{} GID 0 is used.", lack);
  }
  return *first;
}

// The other entries serve only InfiniBand routers, and may hold a GUID that nobody has been given.
ibv_gid_entry chooseInfinibandGid(const GidTable& table, const std::string& port) {
  if (const ibv_gid_entry* first = entryAt(table, 0)) return *first;
  throw Error(ncclSystemError, fmt::format("GID 0 of {} is empty. Check that a subnet manager is running.", port));
}

}  // namespace tutti::ib
