#include "bootstrap/mailbox.h"

#include <utility>  // Older versions of Asio use it without including it.

#include <poll.h>

#include <algorithm>
#include <atomic>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <set>
#include <thread>

#include "base/fork.h"
#include "base/log.h"
#include "base/posix.h"
#include "base/process.h"
#include "base/shared_grace.h"
#include "bootstrap/keepalive.h"
#include "bootstrap/reachability.h"

namespace tutti {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using AsioError = boost::system::error_code;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Connections that have not yet presented the token must not use up the process's descriptors. Beyond this many, new
// ones stay in the listen backlog until one has sent its handshake or has been dropped.
constexpr size_t kMaxUnauthenticated = 64;
constexpr auto kHandshakeTimeout = 10s;
constexpr auto kHandshakeTimeoutWhenFull = 250ms;
constexpr auto kAcceptRetry = 10ms;
constexpr int kAcceptRetriesUntilError = 100;

// A rank may post to thousands of peers at once, so only this many one-shot connections are open at a time.
constexpr size_t kMaxOneShots = 64;
constexpr auto kOneShotTimeout = 3s;
constexpr auto kConnectRetry = 200ms;

// A peer that has gone may have left a message on a connection that we have not accepted yet. So receive() waits this
// long before it reports the peer as gone.
constexpr auto kLastMessageGrace = 100ms;
constexpr auto kOwnThreadTimeout = 10s;
constinit SharedGrace leaveGrace(200ms);

tcp::endpoint endpointOf(const Address& address) {
  tcp::endpoint endpoint;
  std::memcpy(endpoint.data(), address.data(), address.size());
  return endpoint;
}

// Asio's own sockets are not close-on-exec, so we make each descriptor and hand it over.
template <class Socket>
AsioError adopt(Socket& socket, std::optional<ClosedInChildren>& guard, const Address& address,
                FileDescriptor descriptor) {
  if (!descriptor) return {errno, boost::system::system_category()};
  AsioError error;
  socket.assign(endpointOf(address).protocol(), descriptor.get(), error);
  if (!error) guard.emplace(descriptor.release());
  return error;
}

// Sockets that are accepted from a listener inherit the options that are set here.
FileDescriptor openSocket(const Address& address) {
  FileDescriptor tcp(socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!tcp) return tcp;
  const int on = 1;
  setsockopt(tcp.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  keepAlive(tcp.get());
  return tcp;
}

std::error_code toErrorCode(const AsioError& error) {
  return {error == asio::error::eof ? ECONNRESET : error.value(), std::generic_category()};
}

// Where the I/O thread leaves what other threads wait for: messages, the outcomes of sends, and which peers have gone.
struct Inbox {
  template <class Change>
  void update(Change change) {
    const std::scoped_lock lock(mutex);
    change();
    changed.notify_all();
  }

  template <class Ready>
  std::error_code wait(std::unique_lock<std::mutex>& lock, const WaitLimit& limit, Ready ready) {
    if (limit.deadline ? changed.wait_until(lock, limit.stop, *limit.deadline, ready)
                       : changed.wait(lock, limit.stop, ready))
      return {};
    if (limit.stop.stop_requested()) throw abortedError();
    return std::make_error_code(std::errc::timed_out);
  }

  std::mutex mutex;
  std::condition_variable_any changed;
  std::deque<Message> messages;
  std::map<uint64_t, std::error_code> gone;  // By token: the mailboxes that we cannot reach, and why.
  std::error_code acceptError;               // Set while accept() has kept failing for about a second.
};

struct PendingSend {
  Bytes bytes;
  std::optional<std::error_code> outcome;  // Guarded by the inbox's mutex.
};
using PendingSendPtr = std::shared_ptr<PendingSend>;

PendingSendPtr pendingSendOf(Bytes bytes) { return std::make_shared<PendingSend>(PendingSend{std::move(bytes)}); }

struct Connection {
  Connection(asio::io_context& io, uint64_t ownToken) : socket(io), timer(io), reader(ownToken) {}

  tcp::socket socket;
  std::optional<ClosedInChildren> guard;
  asio::steady_timer timer;
  FrameReader reader;
  std::deque<PendingSendPtr> queue;
  Clock::time_point opened = Clock::now();
  uint64_t peer = 0;  // The token of the other mailbox, or 0 unless the connection is persistent.
  bool isUp = false;
  bool isClosed = false;
  bool isWriting = false;
  bool isAuthenticated = false;
  bool endsWhenWritten = false;
};
using ConnectionPtr = std::shared_ptr<Connection>;

// A neighbour. Two mailboxes that connect to each other at the same moment have two connections. Each then writes only
// on the first that it knew of, which keeps its messages in order.
struct Peer {
  std::vector<ConnectionPtr> connections;
  std::optional<Bytes> exitNotice;
  bool hasSentHandshake = false;
};

}  // namespace

// Only the I/O thread touches the sockets. Other threads pass it work through onThread(), and wait for the results in
// the inbox.
class Mailbox::Impl {
 public:
  Impl(const Address& wanted, uint64_t token, const Options& options) : connectTime_(options.connectTime) {
    AsioError error = adopt(acceptor_, acceptorGuard_, wanted, openSocket(wanted));
    if (!error) acceptor_.set_option(tcp::acceptor::reuse_address(true), error);
    if (!error) acceptor_.bind(endpointOf(options.listensOnAllAddresses ? wanted.withAnyHost() : wanted), error);
    if (!error) acceptor_.listen(tcp::acceptor::max_listen_connections, error);
    if (error == asio::error::address_in_use && wanted.port() == 0)
      throw socketError("listen on " + wanted.host(), EADDRINUSE);
    if (error) throw systemError("listen on " + wanted.text(), error.value());
    contact = {token, wanted.withPort(acceptor_.local_endpoint().port())};
    awaitIncoming();
    thread_ = std::jthread([this] { serve(); });
  }

  ~Impl() { io_.stop(); }

  // Runs `work` on the I/O thread: immediately if that is the calling thread, and otherwise later.
  void onThread(std::function<void()> work) { asio::dispatch(io_, std::move(work)); }

  // The functions from here on run on the I/O thread.

  void enqueue(const Contact& to, const PendingSendPtr& pending, ConnectionMode mode) {
    if (const auto known = peers_.find(to.token); known != peers_.end())
      return write(known->second.connections[0], pending);
    connectTo(to, pending, mode);
  }

  void post(const Contact& to, const PendingSendPtr& pending, ConnectionMode mode) {
    if (closedPeers_.contains(to.token)) return;
    if (mode == ConnectionMode::persistent || peers_.contains(to.token)) return enqueue(to, pending, mode);
    waitingOneShots_.emplace_back(to, pending);
    startOneShots();
  }

  void postToNeighbours(const PendingSendPtr& pending) {
    for (const auto& [token, peer] : peers_) write(peer.connections[0], pending);
  }

  // Connects to `source` if there is no connection yet, so that we notice if it has gone.
  void watch(const Contact& source) {
    if (!peers_.contains(source.token) && !closedPeers_.contains(source.token))
      connectTo(source, nullptr, ConnectionMode::persistent);
  }

  void subscribe(uint32_t tag, const std::shared_ptr<Subscription::Slot>& slot) {
    handlers_[tag] = slot;
    std::deque<Message> waiting;
    inbox.update([&] {
      for (Message& message : std::exchange(inbox.messages, {}))
        (message.tag == tag ? waiting : inbox.messages).push_back(std::move(message));
    });
    for (const Message& message : waiting) slot->call(message);
  }

  void after(std::chrono::milliseconds delay, std::function<void()> work) {
    const auto timer = std::make_shared<asio::steady_timer>(io_, delay);
    timer->async_wait([timer, work = std::move(work)](AsioError) { work(); });
  }

  void repeat(std::chrono::milliseconds period, const std::shared_ptr<Subscription::Slot>& slot) {
    after(period, [this, period, slot] {
      try {
        if (!slot->call({})) return;
      } catch (...) {
        logWarning(currentError().what());
      }
      repeat(period, slot);
    });
  }

  void stopListening() {
    if (!acceptor_.is_open()) return;
    acceptorGuard_.reset();
    // A child process that has forked but not yet called exec holds the descriptor too. shutdown() stops the listening
    // for both, which close() alone would not.
    shutdown(acceptor_.native_handle(), SHUT_RDWR);
    acceptor_.close();
  }

  void leave(const Bytes& exitNotice, std::function<void()> whenClosed) {
    isLeaving_ = true;
    stopListening();
    for (const ConnectionPtr& connection : std::exchange(unauthenticated_, {})) close(connection, {});
    const PendingSendPtr notice = pendingSendOf(encodeMessage({kAnySender, kLeft, exitNotice}));
    for (const auto& [token, peer] : peers_) {
      for (const ConnectionPtr& connection : peer.connections) write(connection, notice);
    }
    whenClosed_ = std::move(whenClosed);
    notifyIfAllClosed();
  }

  Contact contact;
  Inbox inbox;
  std::atomic<bool> hasLeft = false;

 private:
  void serve() {
    beginLibraryThread("tutti-mailbox");
    const auto keepRunning = asio::make_work_guard(io_);
    while (!io_.stopped()) {
      try {
        io_.run();
      } catch (...) {
        logWarning(fmt::format("A control message was dropped. {}", currentError().what()));
      }
    }
  }

  void awaitIncoming() {
    acceptor_.async_wait(tcp::acceptor::wait_read, [this](AsioError error) {
      if (!error) acceptIncoming();
    });
  }

  void acceptIncoming() {
    while (acceptor_.is_open()) {
      if (unauthenticated_.size() == kMaxUnauthenticated &&
          !dropIfSilent(unauthenticated_.front(), kHandshakeTimeoutWhenFull))
        return after(kAcceptRetry, [this] { acceptIncoming(); });
      const auto incoming = std::make_shared<Connection>(io_, contact.token);
      FileDescriptor accepted(accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC));
      const AsioError error = adopt(incoming->socket, incoming->guard, contact.address, std::move(accepted));
      // With no descriptor left, accept() fails with EMFILE even if no connection is pending, so poll() must tell.
      if (error && (error == asio::error::would_block || !hasIncoming())) return awaitIncoming();
      noteAccept(error);
      if (error) return after(kAcceptRetry, [this] { acceptIncoming(); });
      incoming->isUp = true;
      unauthenticated_.push_back(incoming);
      incoming->timer.expires_after(kHandshakeTimeout);
      incoming->timer.async_wait(
          [this, incoming](AsioError cancelled) { std::ignore = cancelled || dropIfSilent(incoming); });
      read(incoming);
    }
  }

  bool hasIncoming() {
    pollfd listener{acceptor_.native_handle(), POLLIN};
    return poll(&listener, 1, 0) > 0;
  }

  void noteAccept(const AsioError& error) {
    if (error && !unauthenticated_.empty()) dropIfSilent(unauthenticated_.front(), kHandshakeTimeoutWhenFull);
    const bool wasFailing = acceptFailures_ >= kAcceptRetriesUntilError;
    acceptFailures_ = error ? acceptFailures_ + 1 : 0;
    const bool isFailing = acceptFailures_ >= kAcceptRetriesUntilError;
    if (isFailing != wasFailing)
      inbox.update([&] { inbox.acceptError = isFailing ? toErrorCode(error) : std::error_code(); });
  }

  // Closes a connection that has sent no handshake within `allowed`, and says whether it did. One with unread bytes is
  // spared, since then it is this thread that was slow.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): close() erases the pointer that was passed in.
  bool dropIfSilent(ConnectionPtr incoming, Clock::duration allowed = {}) {
    AsioError ignored;
    if (incoming->isAuthenticated || Clock::now() < incoming->opened + allowed ||
        incoming->socket.available(ignored) > 0)
      return false;
    close(incoming, {});
    return true;
  }

  ConnectionPtr connectTo(const Contact& to, const PendingSendPtr& pending, ConnectionMode mode) {
    auto connection = std::make_shared<Connection>(io_, contact.token);
    connection->endsWhenWritten = mode == ConnectionMode::oneShot;
    connection->queue.push_back(
        pendingSendOf(encodeHandshake(to.token, mode == ConnectionMode::persistent ? contact.token : 0)));
    if (pending) connection->queue.push_back(pending);
    if (mode == ConnectionMode::persistent) addToPeer(connection, to.token);
    tryConnecting(connection, to.address.seenFrom(contact.address));
    return connection;
  }

  void tryConnecting(const ConnectionPtr& connection, const Address& address) {
    const AsioError failure = isLeaving_ && !connection->endsWhenWritten
                                  ? asio::error::shut_down
                                  : adopt(connection->socket, connection->guard, address, openSocket(address));
    const auto connected = [this, connection, address](AsioError error) {
      // If nobody listens on a local port and the kernel picks that same port as our source, TCP connects the socket to
      // itself. That counts as a refusal.
      if (!error && connection->socket.local_endpoint(error) == endpointOf(address))
        error = asio::error::connection_refused;
      if (isTransient(toErrorCode(error)) && Clock::now() < connection->opened + connectTime_)
        return reconnectLater(connection, address);
      if (error) return close(connection, toErrorCode(error));
      connection->isUp = true;
      writeNext(connection);
      if (!connection->endsWhenWritten) read(connection);
    };
    failure ? after(0ms, [connected, failure] { connected(failure); })
            : connection->socket.async_connect(endpointOf(address), connected);
  }

  void reconnectLater(const ConnectionPtr& connection, const Address& address) {
    AsioError ignored;
    connection->guard.reset();
    connection->socket.close(ignored);
    after(kConnectRetry, [this, connection, address] {
      if (!connection->isClosed) tryConnecting(connection, address);
    });
  }

  void startOneShots() {
    for (; oneShots_.size() < kMaxOneShots && !waitingOneShots_.empty(); waitingOneShots_.pop_front()) {
      const ConnectionPtr oneShot =
          connectTo(waitingOneShots_.front().first, waitingOneShots_.front().second, ConnectionMode::oneShot);
      oneShots_.insert(oneShot);
      oneShot->timer.expires_after(kOneShotTimeout);
      oneShot->timer.async_wait([this, oneShot](AsioError cancelled) {
        if (!cancelled) close(oneShot, std::make_error_code(std::errc::timed_out));
      });
    }
  }

  void addToPeer(const ConnectionPtr& connection, uint64_t token) {
    connection->peer = token;
    peers_[token].connections.push_back(connection);
    inbox.update([&] { inbox.gone.erase(token); });
  }

  void write(const ConnectionPtr& connection, const PendingSendPtr& pending) {
    connection->queue.push_back(pending);
    writeNext(connection);
  }

  // A failed write does not close a persistent connection. Its reader does that, after it has delivered the messages
  // that had already arrived.
  void writeNext(const ConnectionPtr& connection) {
    if (!connection->isUp || connection->isWriting) return;
    if (connection->queue.empty()) return connection->endsWhenWritten ? close(connection, {}) : void();
    const PendingSendPtr pending = std::move(connection->queue.front());
    connection->queue.pop_front();
    connection->isWriting = true;
    asio::async_write(connection->socket, asio::buffer(pending->bytes),
                      [this, connection, pending](AsioError error, size_t) {
                        inbox.update([&] { pending->outcome = error ? toErrorCode(error) : std::error_code(); });
                        connection->isWriting = false;
                        writeNext(connection);
                      });
  }

  void read(const ConnectionPtr& connection) {
    const std::span<char> buffer = connection->reader.nextBuffer();
    asio::async_read(connection->socket, asio::buffer(buffer.data(), buffer.size()),
                     [this, connection](AsioError error, size_t) { onRead(connection, error); });
  }

  void onRead(const ConnectionPtr& connection, const AsioError& error) {
    if (!connection->isUp) return;
    const FrameReader::Event event = error ? FrameReader::Event::invalid : connection->reader.filled();
    if (event == FrameReader::Event::invalid) {
      if (!connection->isAuthenticated) return close(connection, std::make_error_code(std::errc::permission_denied));
      return close(connection, error ? toErrorCode(error) : std::make_error_code(std::errc::bad_message));
    }
    if (event == FrameReader::Event::handshake) onHandshake(connection);
    if (event != FrameReader::Event::message) return read(connection);
    Message message = connection->reader.takeMessage();
    if (message.tag == kLeft) {
      if (connection->peer != 0) peers_.at(connection->peer).exitNotice = std::move(message.body);
      return close(connection, std::make_error_code(std::errc::connection_reset));
    }
    read(connection);  // The next read starts first, because the handler may throw.
    deliver(std::move(message));
  }

  void onHandshake(const ConnectionPtr& connection) {
    connection->isAuthenticated = true;
    connection->timer.cancel();
    const uint64_t token = connection->reader.peerToken();
    if (std::erase(unauthenticated_, connection) > 0 && token != 0) {
      addToPeer(connection, token);
      write(connection, pendingSendOf(encodeHandshake(token, contact.token)));
    }
    if (connection->peer != 0) peers_.at(connection->peer).hasSentHandshake = true;
  }

  void deliver(Message message) {
    const auto handler = handlers_.find(message.tag);
    if (handler == handlers_.end()) return inbox.update([&] { inbox.messages.push_back(std::move(message)); });
    std::shared_ptr(handler->second)->call(message);
  }

  void close(const ConnectionPtr& connection, std::error_code why) {
    AsioError ignored;
    connection->isUp = false;
    connection->isClosed = true;
    connection->guard.reset();
    connection->socket.close(ignored);
    connection->timer.cancel();
    inbox.update([&] {
      for (const PendingSendPtr& pending : std::exchange(connection->queue, {})) pending->outcome = why;
    });
    std::erase(unauthenticated_, connection);
    if (oneShots_.erase(connection) > 0) startOneShots();
    if (const uint64_t token = std::exchange(connection->peer, 0); token != 0) {
      std::erase(peers_.at(token).connections, connection);
      if (peers_.at(token).connections.empty()) removePeer(token, why);
    }
    notifyIfAllClosed();
  }

  // The last connection to a peer has ended. If the peer was ever authenticated, this delivers kLeft or kLost.
  void removePeer(uint64_t token, std::error_code why) {
    const Peer peer = std::move(peers_.extract(token).mapped());
    inbox.update([&] { inbox.gone[token] = why; });
    if (!peer.hasSentHandshake) return;
    closedPeers_.insert(token);
    if (!isLeaving_)
      deliver({kAnySender, peer.exitNotice ? kLeft : kLost, peer.exitNotice.value_or(why.message()), token});
  }

  void notifyIfAllClosed() {
    if (whenClosed_ && peers_.empty() && oneShots_.empty()) std::exchange(whenClosed_, nullptr)();
  }

  std::chrono::seconds connectTime_;
  asio::io_context io_;
  tcp::acceptor acceptor_{io_};
  std::optional<ClosedInChildren> acceptorGuard_;
  int acceptFailures_ = 0;
  std::deque<ConnectionPtr> unauthenticated_;  // The oldest is first.
  std::map<uint64_t, Peer> peers_;
  std::set<uint64_t> closedPeers_;  // The tokens of former neighbours. Posts to them are dropped.
  std::set<ConnectionPtr> oneShots_;
  std::deque<std::pair<Contact, PendingSendPtr>> waitingOneShots_;
  std::map<uint32_t, std::shared_ptr<Subscription::Slot>> handlers_;
  bool isLeaving_ = false;
  std::function<void()> whenClosed_;

  std::jthread thread_;  // Declared last, so that it ends before the members that it uses.
};

Mailbox::Mailbox(const Address& address, uint64_t token, const Options& options) {
  raiseDescriptorLimit();
  try {
    impl_ = std::make_unique<Impl>(address, token, options);
  } catch (const boost::system::system_error& error) {
    throw systemError("listen on " + address.text(), error.code().value());
  }
}

Mailbox::~Mailbox() { leave({}); }

const Contact& Mailbox::contact() const { return impl_->contact; }

std::error_code Mailbox::send(const Contact& to, const Message& message, const WaitLimit& limit, ConnectionMode mode) {
  if (message.body.size() > kMaxMessageBytes) return std::make_error_code(std::errc::message_size);
  const PendingSendPtr pending = pendingSendOf(encodeMessage(message));
  impl_->onThread([impl = impl_.get(), to, pending, mode] { impl->enqueue(to, pending, mode); });
  std::unique_lock lock(impl_->inbox.mutex);
  const std::error_code error = impl_->inbox.wait(lock, limit, [&] { return pending->outcome.has_value(); });
  return pending->outcome.value_or(error);
}

void Mailbox::post(const Contact& to, const Message& message, ConnectionMode mode) {
  impl_->onThread([impl = impl_.get(), to, pending = pendingSendOf(encodeMessage(message)), mode] {
    impl->post(to, pending, mode);
  });
}

void Mailbox::postToNeighbours(const Message& message) {
  impl_->onThread(
      [impl = impl_.get(), pending = pendingSendOf(encodeMessage(message))] { impl->postToNeighbours(pending); });
}

std::error_code Mailbox::receive(const Wanted& wanted, Message& message, const WaitLimit& limit) {
  Inbox& inbox = impl_->inbox;
  const auto find = [&] {
    return std::ranges::find_if(inbox.messages, [&](const Message& each) {
      return (wanted.tag == kAnyTag || each.tag == wanted.tag) &&
             (wanted.sender == kAnySender || each.sender == wanted.sender);
    });
  };
  const auto hasArrived = [&] { return find() != inbox.messages.end(); };
  const auto failure = [&] {
    const auto gone = wanted.source ? inbox.gone.find(wanted.source->token) : inbox.gone.end();
    return gone != inbox.gone.end() ? gone->second : inbox.acceptError;
  };
  std::unique_lock lock(inbox.mutex);
  if (wanted.source && !hasArrived() && !failure())
    impl_->onThread([impl = impl_.get(), source = *wanted.source] { impl->watch(source); });
  if (const auto error = inbox.wait(lock, limit, [&] { return hasArrived() || failure(); })) return error;
  const std::error_code why = failure();
  if (inbox.wait(lock, {limit.stop, Clock::now() + kLastMessageGrace}, hasArrived)) return why;
  const auto found = find();
  message = std::move(*found);
  inbox.messages.erase(found);
  return {};
}

Subscription Mailbox::subscribe(uint32_t tag, Subscription::Handler handler) {
  const auto slot = std::make_shared<Subscription::Slot>(std::move(handler));
  impl_->onThread([impl = impl_.get(), tag, slot] { impl->subscribe(tag, slot); });
  return Subscription(slot);
}

Subscription Mailbox::every(std::chrono::milliseconds period, std::function<void()> handler) {
  Subscription subscription = Subscription::to(std::move(handler));
  impl_->onThread([impl = impl_.get(), period, slot = subscription.slot()] { impl->repeat(period, slot); });
  return subscription;
}

void Mailbox::callAfter(std::chrono::milliseconds delay, const Subscription& handler) {
  impl_->onThread(
      [impl = impl_.get(), delay, slot = handler.slot()] { impl->after(delay, [slot] { slot->call({}); }); });
}

// The I/O thread runs its work in order, and tries a write on an idle connection immediately. So once it has reached
// this marker, the earlier posts are with the kernel.
void Mailbox::flush() {
  const auto reached = std::make_shared<std::promise<void>>();
  const std::future<void> isReached = reached->get_future();
  impl_->onThread([reached] { reached->set_value(); });
  isReached.wait_for(kOwnThreadTimeout);
}

void Mailbox::stopListening() {
  const auto closed = std::make_shared<std::promise<void>>();
  const std::future<void> isClosed = closed->get_future();
  impl_->onThread([impl = impl_.get(), closed] {
    impl->stopListening();
    closed->set_value();
  });
  isClosed.wait();
}

// Closing a socket that has unread bytes resets the connection and discards its unsent data, which could lose the exit
// notice. So we wait for each peer to close first, which it does when it reads the notice.
void Mailbox::leave(const Bytes& exitNotice) {
  if (impl_->hasLeft.exchange(true)) return;
  const auto allClosed = std::make_shared<std::promise<void>>();
  const std::future<void> areAllClosed = allClosed->get_future();
  impl_->onThread([impl = impl_.get(), exitNotice, allClosed] {
    impl->leave(exitNotice, [allClosed] { allClosed->set_value(); });
  });
  // On a loaded machine our own I/O thread may be slow, so the short timeout starts only once it has sent the notices.
  // Without one, the peers would report this rank as dead.
  flush();
  if (areAllClosed.wait_until(leaveGrace.deadline()) != std::future_status::ready) leaveGrace.noteRunOut();
}

}  // namespace tutti
