// The rendezvous of the benchmark programs, which is independent of the library that they measure. Every process of a
// launched job makes one TCP connection to rank 0. A *key* that all share keeps out the processes of other jobs.
#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/failure.h"
#include "perf/launch.h"

namespace tutti::perf {

namespace asio = boost::asio;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;

struct Message {
  static constexpr uint64_t kMagic = 0x32'66'70'69'74'74'75'54;  // "Tuttipf2"

  struct Header {
    uint64_t magic = kMagic;
    uint32_t bytes = 0;
    Exit status = Exit::success;  // With any other status, the body says why the sender is failing.
    // For barriers, in nanoseconds of the sender's steady clock. See Peers::Star::release().
    int64_t sentAt = 0;
    int64_t leaveAt = 0;
  } header;
  std::string body;

  bool isFailure() const { return header.status != Exit::success; }
};

// The caller of receive() must keep the connection alive until the handler has run.
class Connection {
 public:
  using Handler = std::function<void(std::optional<Message>)>;

  explicit Connection(tcp::socket socket) : socket_(std::move(socket)) {
    // A machine that loses power closes nothing, so the kernel probes it, and gives up after a minute of silence.
    setOption(SOL_SOCKET, SO_KEEPALIVE, 1);
    setOption(IPPROTO_TCP, TCP_KEEPIDLE, 10);
    setOption(IPPROTO_TCP, TCP_KEEPINTVL, 10);
    setOption(IPPROTO_TCP, TCP_USER_TIMEOUT, 60'000);
    setOption(IPPROTO_TCP, TCP_NODELAY, 1);
  }

  // It ignores errors. The next receive reports the broken connection, after any message in which the peer says why it
  // left.
  void send(Message::Header header, std::string_view body) {
    header.bytes = body.size();
    ErrorCode ignored;
    asio::write(socket_, std::array<asio::const_buffer, 2>{asio::buffer(&header, sizeof header), asio::buffer(body)},
                ignored);
  }

  // The handler gets nothing if the connection ends, or what arrives is not a message of at most `limit` bytes.
  void receive(size_t limit, const Handler& handler) {
    Message::Header& header = incoming_.header;
    asio::async_read(socket_, asio::buffer(&header, sizeof header), [=, this, &header](ErrorCode error, size_t) {
      if (error || header.magic != Message::kMagic || header.bytes > limit) return handler(std::nullopt);
      incoming_.body.resize(header.bytes);
      asio::async_read(socket_, asio::buffer(incoming_.body), [this, handler](ErrorCode bodyError, size_t) {
        handler(bodyError ? std::nullopt : std::optional(std::move(incoming_)));
      });
    });
  }

  void close() { socket_.close(); }

  std::string peer;  // Such as "rank 3 on gpu07".

 private:
  void setOption(int level, int name, int value) {
    setsockopt(socket_.native_handle(), level, name, &value, sizeof value);
  }

  tcp::socket socket_;
  Message incoming_;
};

using Connections = std::vector<std::shared_ptr<Connection>>;

// Fills `connections`: on rank 0 with one for each other rank, in rank order, and elsewhere with the one to rank 0.
// Each is added as soon as it is made, so that a failure can be passed to the ranks that have already arrived. Rank 0
// returns when all have arrived, and fails unless all have the same `sweep`, which describes what is to be measured.
// The other ranks return once they have sent their first message.
void rendezvous(asio::io_context& io, Launch launch, const std::string& sweep, int timeoutSeconds,
                Connections& connections);

// Gives `launch` an address for rank 0 and a key, which all ranks then know. Nothing listens at the address yet.
void agreeOnAddress(Launch& launch, int timeoutSeconds);

}  // namespace tutti::perf
