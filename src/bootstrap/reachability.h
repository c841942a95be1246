// Finds out which addresses of another machine can be reached from this one. An interface's name and address do not
// tell: a container bridge, a BMC's port or an uncabled fabric looks like any other.
#pragma once

#include <chrono>
#include <optional>
#include <stop_token>
#include <system_error>
#include <vector>

#include "base/error.h"
#include "base/settings/settings.h"
#include "bootstrap/address.h"

namespace tutti {

// How long to keep trying to connect to a peer that is known to be running: a minute, or TUTTI_INIT_TIMEOUT if less.
inline constexpr std::chrono::seconds kMaxConnectTime{60};
std::chrono::seconds connectTime(const Settings& settings);

// Whether a connection that failed so is worth trying again. Linux gives up after three seconds without an answer to
// ARP, which happens on a busy fabric, or while a pod's network is coming up.
inline bool isTransient(std::error_code error) {
  return error == std::errc::host_unreachable || error == std::errc::timed_out;
}

// The error for a failed bind() or connect(). It says so if the machine has run out of ports.
Error socketError(const std::string& action, int number, SourceLine where = SourceLine::here());

// Connects to all the addresses at once, and gives for each 0 if it accepted within `patience`, or else an errno.
std::vector<int> probe(const std::vector<Address>& addresses, std::chrono::milliseconds patience,
                       const std::stop_token& stop);

// Given the addresses of one listener, returns those that accept a connection, in the same order. If none answers, it
// returns one for the caller to fail on.
std::vector<Address> findReachable(const std::vector<Address>& addresses, std::chrono::milliseconds patience,
                                   const std::stop_token& stop);

// The address from which this machine would send to `peer`, if it has a route there. Nothing is sent.
std::optional<Address> sourceAddressFor(const Address& peer);

}  // namespace tutti
