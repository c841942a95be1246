#include "perf/launch.h"

#include <utility>  // Older versions of Asio use it without including it.

#include <array>
#include <boost/asio/ip/address.hpp>
#include <boost/crc.hpp>
#include <cstdlib>

#include "base/settings/sources.h"
#include "bootstrap/job_identity.h"
#include "common/failure.h"
#include "common/wording.h"

namespace tutti::perf {
namespace {

constexpr int kLastPort = 65535;
constexpr std::string_view kAloneAdvice = "To run this process as a job of its own, give --nranks 1.";

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool isSet(const char* name) { return !variable(name).empty(); }

// Returns the first host of a Slurm host list: "gpu07" for "gpu[07-09,12],cpu3", and "rack1n3" for "rack[1-2]n[3,5]".
std::string firstHost(std::string_view slurmList) {
  std::string host;
  bool inBrackets = false;
  bool skipping = false;
  for (const char letter : slurmList) {
    if (letter == ',' && !inBrackets) break;
    if (letter == '[' || letter == ']') {
      inBrackets = letter == '[';
      skipping = false;
      continue;
    }
    skipping = skipping || (inBrackets && (letter == '-' || letter == ','));
    if (!skipping) host += letter;
  }
  return host;
}

// Derives a port from the job's key, so that all ranks compute the same one. The range is below the ports that the
// kernel and torchrun hand out. Hashing makes it unlikely that neighbouring jobs collide, as they would with
// MASTER_PORT + 1.
int portOfJob(const std::string& key) {
  boost::crc_32_type checksum;
  checksum.process_bytes(key.data(), key.size());
  return 20000 + static_cast<int>(checksum.checksum() % 9000);
}

std::string slurmKey() { return fmt::format("srun {}.{}", variable("SLURM_JOB_ID"), variable("SLURM_STEP_ID")); }

std::string torchKey() {
  return fmt::format("torchrun {} {} {}", variable("MASTER_PORT"), variable("TORCHELASTIC_RUN_ID"),
                     variable("TORCHELASTIC_RESTART_COUNT"));
}

// The names of the environment variables that a launcher sets.
struct Launcher {
  const char* marker;  // If this variable is set, this launcher started the process.
  const char* rank;
  const char* size;
  Launch::Exchange exchange;
  const char* hosts = nullptr;  // With a known address, the variable whose first host runs rank 0.
  std::string (*key)() = nullptr;
};

// The first match wins, so nested launchers are listed innermost first: srun may start mpirun's daemons, and either may
// start torchrun. For Slurm only a step's variables count, because a plain batch script also has those of the job.
constexpr std::array<Launcher, 6> kLaunchers{{
    {"TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", Launch::Exchange::knownAddress, "MASTER_ADDR", torchKey},
    {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", Launch::Exchange::pmix},
    {"PMI_FD", "PMI_RANK", "PMI_SIZE", Launch::Exchange::pmi},
    {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", Launch::Exchange::knownAddress,
     "SLURM_STEP_NODELIST", slurmKey},
    {"PMI_SIZE", "PMI_RANK", "PMI_SIZE", Launch::Exchange::pmi},
    {"WORLD_SIZE", "RANK", "WORLD_SIZE", Launch::Exchange::knownAddress, "MASTER_ADDR", torchKey},
}};

Launch fromLauncher(const Launcher& launcher, bool hasRootAddress) {
  const int size = cli::numberIn<int>(variable(launcher.size)).value_or(0);
  if (size == 1) return {};
  const int rank = cli::numberIn<int>(variable(launcher.rank)).value_or(-1);
  if (rank < 0 || rank >= size) {
    fail(Exit::usage,
         "{}='{}' and {}='{}' are not a rank and a number of ranks. Set both, or give --rank and --nranks. {}",
         launcher.rank, variable(launcher.rank), launcher.size, variable(launcher.size), kAloneAdvice);
  }
  Launch launch{rank, size, launcher.exchange};
  if (launcher.hosts == nullptr) return launch;

  launch.key = launcher.key();
  launch.root = {firstHost(variable(launcher.hosts)), portOfJob(launch.key)};
  if (launch.root.host.empty() && !hasRootAddress) {
    fail(Exit::unsupported, "{}={}, but {} is not set, so the ranks cannot find each other. {} {}", launcher.size, size,
         launcher.hosts, kRootAddressAdvice, kAloneAdvice);
  }
  return launch;
}

Launch fromEnvironment(bool hasRootAddress) {
  for (const Launcher& launcher : kLaunchers) {
    if (isSet(launcher.marker)) return fromLauncher(launcher, hasRootAddress);
  }
  for (const char* marker : {"PMIX_RANK", "PMI_RANK", "PMI_ID"}) {
    if (!isSet(marker)) continue;
    fail(Exit::unsupported,
         "{} shows a launcher, but not how many ranks it started. Give --rank, --nranks and "
         "--root-address HOST:PORT. {}",
         marker, kAloneAdvice);
  }
  if (hasRootAddress) fail(Exit::usage, "without a launcher, --root-address needs --rank and --nranks.");
  return {};
}

Launch fromFlags(const LaunchFlags& flags) {
  if (flags.size == 1 && flags.rank.value_or(0) == 0) return {};
  if (!flags.rank || !flags.size) fail(Exit::usage, "give --rank and --nranks together.");
  if (*flags.rank >= *flags.size) {
    fail(Exit::usage, "--rank {} is not a rank: they run from 0 to {}.", *flags.rank, *flags.size - 1);
  }
  if (!flags.rootAddress) fail(Exit::usage, "the ranks cannot find each other. {}", kRootAddressAdvice);
  return {*flags.rank, *flags.size};
}

bool isLoopback(const RootAddress& root) {
  boost::system::error_code isName;
  return root.host == "localhost" || boost::asio::ip::make_address(root.host, isName).is_loopback();
}

// A token replaces what the launcher says of the job, so that ranks which were launched apart can meet.
std::string keyOf(const Launch& launch, const LaunchFlags& flags) {
  if (isSet("TUTTI_JOB_TOKEN")) return variable("TUTTI_JOB_TOKEN");
  const Settings settings(SettingSources::read());
  const std::string identity = jobIdentity(settings);
  if (identity.empty() && !isLoopback(launch.root))
    failWith(Exit::usage,
             describeMissingIdentity(flags.rootAddress ? "--root-address " + *flags.rootAddress : launch.root.host));
  return settings.sources().token.empty() ? identity + launch.key : identity;
}

}  // namespace

std::optional<RootAddress> RootAddress::parse(const std::string& text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos) return std::nullopt;
  std::string host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find(':') != std::string::npos) {
    return std::nullopt;
  }
  const int port = cli::numberIn<int>(std::string_view(text).substr(colon + 1)).value_or(0);
  if (host.empty() || port < 1 || port > kLastPort) return std::nullopt;
  return RootAddress{host, port};
}

std::string RootAddress::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

Launch detectLaunch(const LaunchFlags& flags) {
  Launch launch = flags.rank || flags.size ? fromFlags(flags) : fromEnvironment(flags.rootAddress.has_value());
  if (flags.rootAddress) {
    const std::optional<RootAddress> root = RootAddress::parse(*flags.rootAddress);
    if (!root) {
      fail(Exit::usage, "--root-address '{}' is not HOST:PORT or [IPv6]:PORT with a port from 1 to {}.",
           *flags.rootAddress, kLastPort);
    }
    launch.exchange = Launch::Exchange::knownAddress;
    launch.root = *root;
  }
  if (launch.size > 1 && launch.exchange == Launch::Exchange::knownAddress) launch.key = keyOf(launch, flags);
  return launch;
}

}  // namespace tutti::perf
