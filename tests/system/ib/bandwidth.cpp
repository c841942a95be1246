// Streams messages from one HCA to another through a connection and prints the rate, as ib_write_bw does.
#include <chrono>
#include <future>

#include "device/backend.h"
#include "end.h"

namespace {

using namespace tutti;

std::unique_ptr<Network> openOn(const std::string& hca) {
  setenv("NCCL_IB_HCA", ("=" + hca).c_str(), 1);
  std::unique_ptr<Network> network = openIbNetwork(*openDevice(Backend::host, 0), Settings::fromEnvironment(), {});
  if (!network) throw Error(ncclSystemError, "This machine has no RDMA device.");
  return network;
}

void pump(const test::End& end, uint64_t count) {
  for (uint64_t posted = 0, complete = 0; complete < count; complete = end.connection->poll()) {
    while (posted < std::min(count, complete + kSlots)) end.connection->post(end.slot(posted++));
  }
}

double measure(const char* from, const char* to, size_t bytes, uint64_t count) {
  const std::unique_ptr<Network> near = openOn(from);
  const std::unique_ptr<Network> far = openOn(to);
  const test::End sender(*near, true, bytes);
  const test::End receiver(*far, false, bytes);
  test::join(sender, receiver);

  const auto start = std::chrono::steady_clock::now();
  std::future<void> receiving = std::async(std::launch::async, [&] { pump(receiver, count); });
  pump(sender, count);
  receiving.get();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return static_cast<double>(bytes * count) / kMiB / time.count();
}

}  // namespace

int main(int argc, char** argv) {
  const int64_t bytes = argc == 5 ? parseInteger(argv[3]).value_or(0) : 0;
  const int64_t count = argc == 5 ? parseInteger(argv[4]).value_or(0) : 0;
  if (bytes <= 0 || count <= 0) {
    fmt::print(stderr, "Usage: ib_bandwidth FROM_CARD TO_CARD BYTES COUNT. It prints MiB/s.\n");
    return 2;
  }
  try {
    fmt::print("{:.2f}\n", measure(argv[1], argv[2], bytes, count));
  } catch (const Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
