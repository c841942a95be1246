// A fuzz target for each parser of ours. FUZZ_TARGET names the one to run.
//
// A parser of the library may refuse its input with an Error. Any other exception, a crash, a sanitizer's report or a
// broken expectation is a failure.
#include <netdb.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>

#include "algo/schedule_json.h"
#include "algo/verify/verifier.h"
#include "base/posix.h"
#include "base/protocol.h"
#include "base/settings/findings.h"
#include "base/settings/sources.h"
#include "base/text.h"
#include "base/wire.h"
#include "bootstrap/control_plane.h"
#include "bootstrap/interface.h"
#include "bootstrap/root.h"
#include "health/departure.h"
#include "health/diagnosis.h"
#include "plan/constraints.h"
#include "plan/tuning.h"
#include "topo/graph_file.h"
#include "topo/node_topology.h"
#include "topo/search.h"
#include "topo/topology_file.h"
#include "transport/net/ib/discovery.h"
#include "transport/net/ib/options.h"
#include "tutti/compare/results.h"

namespace tutti {
namespace {

void expect(bool holds, const char* claim) {
  if (holds) return;
  fmt::print(stderr, "It should be that {}.\n", claim);
  std::abort();
}

template <class Parse>
bool accepts(Parse parse) {
  try {
    parse();
    return true;
  } catch (const Error& error) {
    expect(*error.what() != '\0', "a refusal gives its cause");
    return false;
  }
}

// A path at which a parser finds the bytes.
class InputFile {
 public:
  explicit InputFile(std::string_view bytes) : file_(memfd_create("input", MFD_CLOEXEC)) {
    expect(write(file_.get(), bytes.data(), bytes.size()) == std::ssize(bytes), "the input can be stored");
  }
  std::string path() const { return fmt::format("/proc/self/fd/{}", file_.get()); }

 private:
  FileDescriptor file_;
};

constexpr uint64_t kToken = 0x0123456789abcdef;

std::vector<Message> messagesIn(std::string_view stream) {
  std::vector<Message> messages;
  for (FrameReader reader(kToken); reader.nextBuffer().size() <= stream.size();) {
    stream.remove_prefix(stream.copy(reader.nextBuffer().data(), reader.nextBuffer().size()));
    const FrameReader::Event event = reader.filled();
    if (event == FrameReader::Event::invalid) break;
    if (event == FrameReader::Event::message) messages.push_back(reader.takeMessage());
    expect(reader.nextBuffer().size() <= kMaxMessageBytes, "a frame's size is limited");
  }
  return messages;
}

void readBody(const Bytes& body) {
  constexpr int kRanks = 4;
  accepts([&] { wire::decode<CheckIn>(body).member.place(); });
  accepts([&] { topo::decodeTopology(body); });
  accepts([&] {
    const auto answer = wire::decode<RootAnswer>(body);
    const Bytes again = wire::encode(answer);
    expect(wire::encode(wire::decode<RootAnswer>(again)) == again, "an answer survives being written and read");
    if (answer.error) expect(answer.error->toError().code() != ncclSuccess, "a failure is not taken for a success");
  });
  accepts([&] {
    const RankStatus status = wire::decode<ExitNotice>(body).status;
    validate(status, kRanks);
    for (const RecordedCall& call : status.recent) describe(call);
    for (const DepartedRank& departed : status.departed) describe(departed.how);
  });
}

// The bytes are what follows the handshake.
void fuzzFrames(std::string_view bytes) {
  expect(messagesIn(encodeHandshake(kToken + 1, 0).append(bytes)).empty(), "nothing is read without the token");
  messagesIn(bytes);
  Bytes again;
  for (const Message& message : messagesIn(encodeHandshake(kToken, 0).append(bytes))) {
    again += encodeMessage(message);
    readBody(message.body);
  }
  expect(bytes.starts_with(again), "the messages are what was sent");
}

void readValues(const Settings& settings) {
  examine(settings);
  settings.jobValues();
  accepts([&] { ib::Options::from(settings, std::nullopt); });
  accepts([&] { InterfaceOptions::from(settings); });
}

void fuzzConf(std::string_view bytes) {
  const ConfFile file = readConfFile(InputFile(bytes).path());
  expect(file.problem.empty() == (file.state == ConfFile::State::read), "only a file that is not read has a problem");
  readValues(Settings(SettingSources{file.assignments, {&file}}));
}

void readValue(const std::string& text) {
  if (const auto number = parseInteger(text))
    expect(parseInteger(std::to_string(*number)) == number, "a number can be read again");
  accepts([&] {
    AllowList("NCCL_PROTO", text, {kProtocolNames.begin(), kProtocolNames.end()}).allows(Collective::allReduce, {"LL"});
  });
  parseByteSize(text);
  topo::parseLevel(text);
  if (!text.starts_with('^'))
    expect(NameList(text).selects("eth0") != NameList("^" + text).selects("eth0"), "^ inverts a list of interfaces");
  ib::PortList(text).selects("mlx5_0", 1);
  if (const auto subnet = ib::Subnet::parse(text)) expect(subnet->holds(subnet->base), "a subnet holds its base");
  accepts([&] { expect(Address::parse(text, AF_UNSPEC).port() != 0, "an address has a port"); });
}

// Each line is offered to every grammar that a variable's value has.
void fuzzValues(std::string_view bytes) {
  for (const std::string_view line : split(bytes.substr(0, bytes.find('\0')), '\n')) readValue(std::string(line));
}

void fuzzTopology(std::string_view bytes) {
  topo::Node node;
  if (!accepts([&] { node = topo::usablePart(topo::readTopologyFile(InputFile(bytes).path())); })) return;
  const topo::Paths paths(node, {});
  // A search of more could take seconds.
  for (const bool multiNode : {false, true}) {
    if (!node.gpus.empty() && node.gpus.size() <= 4) accepts([&] { topo::searchGraphs(paths, multiNode, {}); });
  }
  const std::string dump = topo::toNcclXml(node);
  size_t gpus = 0;
  if (accepts([&] { gpus = topo::readTopologyFile(InputFile(dump).path()).gpus.size(); }))
    expect(gpus >= node.gpus.size(), "a dump has every GPU");
}

void fuzzGraph(std::string_view bytes) {
  static const topo::Node node = topo::readTopologyFile(TUTTI_SAMPLE_TOPOLOGY);
  static const topo::Paths paths(node, {});
  for (const bool multiNode : {false, true}) {
    topo::Graphs graphs;
    if (!accepts([&] { graphs = topo::readGraphFile(InputFile(bytes).path(), node, multiNode); })) continue;
    graphs = topo::searchGraphs(paths, multiNode, {}, graphs);
    for (const topo::Graph* graph : {&graphs.ring, &graphs.tree}) {
      expect(!graph->channels.empty(), "a job has a channel");
      for (const topo::Channel& channel : graph->channels)
        expect(std::ranges::is_permutation(channel.order, std::array{0, 1, 2, 3}), "a channel visits each GPU once");
    }
    topo::toGraphXml(graphs, node);
  }
}

void fuzzSchedule(std::string_view bytes) {
  JobSchedule schedule;
  if (!accepts([&] { schedule = parseSchedule(bytes, "input"); })) return;
  const std::string text = toJson(schedule);
  expect(toJson(parseSchedule(text, "output")) == text, "a schedule survives being written and read");
  verify(schedule);
}

void fuzzTuning(std::string_view bytes) {
  Tuning tuning;
  if (!accepts([&] { tuning = Tuning::read(InputFile(bytes).path()); })) return;
  for (const auto& [job, tables] : tuning.jobs) {
    for (const auto& [collective, table] : tables) {
      for (const size_t size : {1, 5000, 1 << 24}) {
        const double time = interpolate(table, {"Ring", Protocol::simple}, size).value_or(1);
        expect(time > 0 && std::isfinite(time), "a tuned time can be compared with others");
      }
    }
  }
  // `tutti tune` adds to the file that is there.
  expect(accepts([&] { Tuning::read(InputFile(tuning.toJson()).path()); }), "a tuning survives being written and read");
}

// These readers refuse with any exception, and leave it to their caller to look at the figures.
void fuzzResults(std::string_view bytes) {
  const auto readJson = [](std::string_view text) { return cli::resultsOfJson(std::string(text)); };
  for (const auto read : {+readJson, cli::resultsOfCsv, cli::resultsOfLog}) {
    try {
      for (const cli::Sample& sample : read(bytes).samples) sample.what.title();
    } catch (const std::exception& error) {
      expect(*error.what() != '\0', "a refusal gives its cause");
    }
  }
}

}  // namespace
}  // namespace tutti

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. No random host name may be sent to a name server.
extern "C" int __real_getaddrinfo(const char* host, const char* port, const addrinfo* hints, addrinfo** found);
extern "C" int __wrap_getaddrinfo(const char* host, const char* port, const addrinfo* hints, addrinfo** found) {
  addrinfo numeric = *hints;
  numeric.ai_flags |= AI_NUMERICHOST;
  return __real_getaddrinfo(host, port, &numeric, found);
}
// NOLINTEND(bugprone-reserved-identifier)

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tutti;
  static const auto target = [] {
    const std::map<std::string, void (*)(std::string_view)> targets = {
        {"frames", fuzzFrames}, {"tuning", fuzzTuning},     {"results", fuzzResults}, {"conf", fuzzConf},
        {"values", fuzzValues}, {"topology", fuzzTopology}, {"graph", fuzzGraph},     {"schedule", fuzzSchedule}};
    const char* name = std::getenv("FUZZ_TARGET");
    expect(name != nullptr && targets.contains(name), "FUZZ_TARGET names a target of tests/fuzz/CMakeLists.txt");
    return targets.at(name);
  }();
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
