#include "perf/rendezvous.h"

#include <fmt/format.h>

#include <boost/asio/connect.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <thread>

#include "base/error.h"
#include "base/process.h"
#include "base/text.h"
#include "base/wire.h"
#include "bootstrap/interface.h"
#include "bootstrap/reachability.h"
#include "perf/launcher_store.h"

namespace tutti::perf {
namespace {

using Clock = std::chrono::steady_clock;

// The first message that a process sends to rank 0.
struct Hello {
  static constexpr size_t kMaxBytes = 1 << 16;

  int rank = -1;
  int size = 0;
  std::string host;
  std::string sweep;
  std::string key;

  friend auto wireFields(Hello& self) { return std::tie(self.rank, self.size, self.host, self.sweep, self.key); }
};

// Anyone can connect, so a malformed message must not end the job. It becomes a Hello with no rank, which is refused.
Hello decodeHello(std::string_view bytes) {
  try {
    return wire::decode<Hello>(bytes);
  } catch (const Error&) {
    return {};
  }
}

std::vector<Address> ownAddresses() {
  try {
    return addressesToPublish(listInterfaces(), InterfaceOptions::from(Settings::fromEnvironment()));
  } catch (const Error& error) {
    failWith(Exit::usage, error.what());
  }
}

// A host name may resolve to one address on its own machine and to another elsewhere, so for a name rank 0 listens on
// all addresses.
std::vector<tcp::endpoint> endpointsToListenOn(const Launch& launch) {
  if (launch.exchange != Launch::Exchange::knownAddress) {
    const std::vector<Address> own = ownAddresses();
    return {{asio::ip::make_address((own.size() > 1 ? own[0].withAnyHost() : own[0]).host()), 0}};
  }
  const auto port = static_cast<uint16_t>(launch.root.port);
  if (launch.root.host == "localhost") return {{asio::ip::address_v4::loopback(), port}};
  ErrorCode isName;
  const asio::ip::address address = asio::ip::make_address(launch.root.host, isName);
  if (!isName) return {{address, port}};
  return {{tcp::v6(), port}, {tcp::v4(), port}};
}

tcp::acceptor listen(asio::io_context& io, const Launch& launch) {
  std::string whyNot;
  for (const tcp::endpoint& endpoint : endpointsToListenOn(launch)) {
    try {
      tcp::acceptor acceptor(io, endpoint.protocol());
      acceptor.set_option(tcp::acceptor::reuse_address(true));
      if (endpoint.address().is_v6()) acceptor.set_option(asio::ip::v6_only(false));
      acceptor.bind(endpoint);
      acceptor.listen();
      return acceptor;
    } catch (const boost::system::system_error& error) {
      whyNot = fmt::format("{}: {}", RootAddress{endpoint.address().to_string(), endpoint.port()}.text(),
                           error.code().message());
    }
  }
  fail(Exit::unsupported, "cannot listen on {}. {}", whyNot, kRootAddressAdvice);
}

// Replaces the address and the key by those that rank 0 hands out through the launcher. It listens on `port`, and
// gives at most `mostHosts` of its addresses. Each rank takes the first of those that it can reach.
void shareRootAddress(Launch& launch, int port, size_t mostHosts, int timeoutSeconds) {
  std::string keyAndAddresses;
  if (launch.rank == 0) {
    keyAndAddresses = fmt::format("{:016x}{:016x}@", randomToken(), randomToken());
    std::vector<Address> hosts = ownAddresses();
    hosts.resize(std::min(hosts.size(), mostHosts));
    for (const Address& host : hosts) keyAndAddresses += RootAddress{host.host(), port}.text() + ",";
  }
  keyAndAddresses = shareThroughLauncher(launch, keyAndAddresses, timeoutSeconds);
  const size_t at = keyAndAddresses.find('@');
  const std::vector<std::string_view> texts = split(std::string_view(keyAndAddresses).substr(at + 1), ',');
  const std::optional<RootAddress> root = RootAddress::parse(std::string(texts.empty() ? "" : texts[0]));
  if (!root) fail(Exit::unsupported, "the launcher did not pass on the address of rank 0. {}", kRootAddressAdvice);
  launch.root = *root;
  launch.key = keyAndAddresses.substr(0, at);
  if (texts.size() == 1) return;
  std::vector<Address> addresses;
  addresses.reserve(texts.size());
  for (const std::string_view text : texts) addresses.push_back(Address::parse(std::string(text), AF_UNSPEC));
  launch.root.host = findReachable(addresses, std::chrono::seconds(timeoutSeconds), {})[0].host();
}

std::string adviceOnReaching(const Launch& launch) {
  if (launch.exchange != Launch::Exchange::knownAddress) {
    return "Set NCCL_SOCKET_IFNAME to an interface by which the machines reach each other.";
  }
  return fmt::format("Check that every rank was started, or allow longer with -T. {}", kRootAddressAdvice);
}

// Rank 0's side: accepts connections, and checks each one's Hello.
class Listener {
 public:
  Listener(tcp::acceptor& acceptor, const Hello& mine, Connections& admitted)
      : acceptor_(acceptor), mine_(mine), admitted_(admitted) {
    admitted_.resize(mine.size - 1);
    accept();
  }

  std::vector<int> missingRanks() const {
    std::vector<int> ranks;
    for (int rank = 1; rank < mine_.size; ++rank) {
      if (!admitted_[rank - 1]) ranks.push_back(rank);
    }
    return ranks;
  }

  const std::string& difference() const { return difference_; }

  void close() {
    acceptor_.close();
    for (const auto& client : unauthenticated_) client->close();
  }

 private:
  void accept() {
    acceptor_.async_accept([this](ErrorCode error, tcp::socket socket) {
      if (!acceptor_.is_open()) return;
      if (error == asio::error::no_descriptors) fail(Exit::internal, "too many open files. Raise `ulimit -n`.");
      if (!error) awaitHello(std::make_shared<Connection>(std::move(socket)));
      accept();
    });
  }

  void awaitHello(const std::shared_ptr<Connection>& client) {
    // Connections that never send a Hello must not use up the descriptors.
    constexpr size_t kMaxUnauthenticated = 64;
    if (unauthenticated_.size() == admitted_.size() + kMaxUnauthenticated) {
      unauthenticated_.front()->close();
      unauthenticated_.pop_front();
    }
    unauthenticated_.push_back(client);
    client->receive(Hello::kMaxBytes, [this, client](const std::optional<Message>& message) {
      std::erase(unauthenticated_, client);
      if (message && acceptor_.is_open()) admit(client, decodeHello(message->body));
    });
  }

  void admit(const std::shared_ptr<Connection>& client, const Hello& hello) {
    if (hello.key != mine_.key || hello.rank < 1 || hello.rank >= hello.size) {
      return client->send({.status = Exit::usage},
                          "the rank 0 at that address belongs to another job. Give each job a --root-address of its "
                          "own, and all its ranks the same TUTTI_TOKEN.");
    }
    client->peer = fmt::format("rank {} on {}", hello.rank, hello.host);
    if (hello.size != mine_.size) {
      refuse(client, fmt::format("{} expects {} ranks, and rank 0 expects {}. Give all the same --nranks.",
                                 client->peer, hello.size, mine_.size));
    }
    std::shared_ptr<Connection>& connection = admitted_[hello.rank - 1];
    if (connection)
      refuse(client, fmt::format("{} arrived after {}. Give each its own --rank.", client->peer, connection->peer));
    connection = client;
    if (hello.sweep == mine_.sweep) return;
    difference_ = fmt::format(
        "the ranks were given different sweeps. Rank 0 has `{}`, and {} has `{}`. Give all the "
        "same command.",
        mine_.sweep, client->peer, hello.sweep);
  }

  [[noreturn]] void refuse(const std::shared_ptr<Connection>& client, const std::string& why) {
    admitted_.push_back(client);  // The failure is sent to every admitted connection, and this one should get it too.
    failWith(Exit::usage, why);
  }

  tcp::acceptor& acceptor_;
  const Hello& mine_;
  Connections& admitted_;
  std::deque<std::shared_ptr<Connection>> unauthenticated_;
  std::string difference_;
};

void receiveRanks(asio::io_context& io, tcp::acceptor& acceptor, const Launch& launch, const Hello& mine,
                  int timeoutSeconds, Connections& connections) {
  const auto deadline = Clock::now() + std::chrono::seconds(timeoutSeconds);
  Listener listener(acceptor, mine, connections);
  while (!listener.missingRanks().empty()) {
    if (io.run_one_until(deadline) > 0) continue;
    fail(Exit::timeout, "of {} ranks, these did not reach {} within {} s: {}. {}", launch.size, launch.root.text(),
         timeoutSeconds, fmt::join(listener.missingRanks(), ", "), adviceOnReaching(launch));
  }
  // A difference is reported only once all have arrived, so that no rank keeps trying to reach a rank 0 that has
  // exited.
  if (!listener.difference().empty()) failWith(Exit::usage, listener.difference());
  listener.close();
  io.run();
}

// Rank 0 may start later than we do, and in a cluster of containers even its name may appear later.
tcp::socket reachRoot(asio::io_context& io, const Launch& launch, int timeoutSeconds) {
  const auto deadline = Clock::now() + std::chrono::seconds(timeoutSeconds);
  tcp::socket socket(io);
  ErrorCode error;
  for (; Clock::now() < deadline; std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
    const auto endpoints = tcp::resolver(io).resolve(launch.root.host, std::to_string(launch.root.port),
                                                     tcp::resolver::numeric_service, error);
    if (error) continue;
    error = asio::error::timed_out;
    asio::async_connect(socket, endpoints, [&](ErrorCode result, const tcp::endpoint&) { error = result; });
    io.restart();
    io.run_until(deadline);
    // If nobody listens yet on a local port and the kernel picks that same port as our source, TCP connects the socket
    // to itself.
    if (!error && socket.local_endpoint() != socket.remote_endpoint(error)) return socket;
    socket.close();
  }
  fail(Exit::timeout, "cannot reach rank 0 at {} within {} s: {}. {}", launch.root.text(), timeoutSeconds,
       error.message(), adviceOnReaching(launch));
}

}  // namespace

void agreeOnAddress(Launch& launch, int timeoutSeconds) {
  if (launch.exchange == Launch::Exchange::knownAddress) return;
  asio::io_context io;
  // Rank 0 listens only to get a free port, and closes it before publishing the address. Otherwise a quick rank could
  // connect to this listener and not to the one that rendezvous() opens later.
  const int port = launch.rank == 0 ? listen(io, launch).local_endpoint().port() : 0;
  shareRootAddress(launch, port, 1, timeoutSeconds);
  launch.exchange = Launch::Exchange::knownAddress;
}

void rendezvous(asio::io_context& io, Launch launch, const std::string& sweep, int timeoutSeconds,
                Connections& connections) {
  std::optional<tcp::acceptor> acceptor;
  if (launch.rank == 0) acceptor = listen(io, launch);
  if (launch.exchange != Launch::Exchange::knownAddress)
    shareRootAddress(launch, acceptor ? acceptor->local_endpoint().port() : 0, SIZE_MAX, timeoutSeconds);

  const Hello mine{
      .rank = launch.rank, .size = launch.size, .host = shortHostName(), .sweep = sweep, .key = launch.key};
  if (acceptor) {
    receiveRanks(io, *acceptor, launch, mine, timeoutSeconds, connections);
  } else {
    connections.push_back(std::make_shared<Connection>(reachRoot(io, launch, timeoutSeconds)));
    connections.front()->peer = "rank 0 at " + launch.root.text();
    connections.front()->send({}, wire::encode(mine));
  }
  io.restart();
}

}  // namespace tutti::perf
