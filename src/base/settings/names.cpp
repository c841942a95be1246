#include "base/settings/names.h"

#include <fnmatch.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "base/settings/table.h"
#include "base/text.h"

namespace tutti {
namespace {

constexpr auto kFormerNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"NCCL_MIN_NRINGS", "NCCL_MIN_NCHANNELS"},
    {"NCCL_MAX_NRINGS", "NCCL_MAX_NCHANNELS"},
    {"NCCL_IB_GDR_LEVEL", "NCCL_NET_GDR_LEVEL"},
});

// clang-format off
// It need not be complete: a name that is missing is also said to have no effect, but may get a needless suggestion.
constexpr auto kOnlyNccls = std::to_array<std::string_view>({
  "NCCL_ALLOC_P2P_NET_LL_BUFFERS", "NCCL_CGA_CLUSTER_SIZE", "NCCL_CHECKS_DISABLE", "NCCL_COLLNET_ENABLE",
  "NCCL_COLLNET_NODE_THRESHOLD", "NCCL_COMM_SHRINK_SHARE_RESOURCES", "NCCL_COMM_SPLIT_SHARE_RESOURCES",
  "NCCL_CTA_POLICY", "NCCL_CUMEM_ENABLE", "NCCL_CUMEM_HOST_ENABLE", "NCCL_DEBUG_TIMESTAMP_FORMAT",
  "NCCL_DEBUG_TIMESTAMP_LEVELS", "NCCL_ENV_PLUGIN", "NCCL_GDRCOPY_ENABLE", "NCCL_GDR_FLUSH_DISABLE",
  "NCCL_GRAPH_MIXING_SUPPORT", "NCCL_GRAPH_REGISTER", "NCCL_IB_ADAPTIVE_ROUTING", "NCCL_IB_AR_THRESHOLD",
  "NCCL_IB_ECE_ENABLE", "NCCL_IB_FIFO_TC", "NCCL_IB_MERGE_NICS", "NCCL_IB_MERGE_VFS", "NCCL_IB_RETURN_ASYNC_EVENTS",
  "NCCL_IB_ROUTABLE_FLID_GID_INDEX", "NCCL_IB_USE_INLINE", "NCCL_IGNORE_CPU_AFFINITY", "NCCL_IGNORE_DISABLED_P2P",
  "NCCL_LAUNCH_MODE", "NCCL_LAUNCH_ORDER_IMPLICIT", "NCCL_LAUNCH_RACE_FATAL", "NCCL_LEGACY_CUDA_REGISTER",
  "NCCL_LL128_BUFFSIZE", "NCCL_LL128_NTHREADS", "NCCL_LL_BUFFSIZE", "NCCL_LL_THRESHOLD", "NCCL_LOCAL_REGISTER",
  "NCCL_MAX_P2P_NCHANNELS", "NCCL_MEM_SYNC_DOMAIN", "NCCL_MIN_P2P_NCHANNELS", "NCCL_MNNVL_ENABLE",
  "NCCL_NCHANNELS_PER_NET_PEER", "NCCL_NETDEVS_POLICY", "NCCL_NET_GDR_C2C", "NCCL_NET_MERGE_LEVEL",
  "NCCL_NET_SHARED_COMMS", "NCCL_NVB_DISABLE", "NCCL_NVLS_CHUNKSIZE", "NCCL_NVLS_NCHANNELS", "NCCL_OOB_NET_ENABLE",
  "NCCL_OOB_NET_IFNAME", "NCCL_P2P_LL_THRESHOLD", "NCCL_P2P_NET_CHUNKSIZE",
  "NCCL_P2P_NVL_CHUNKSIZE", "NCCL_P2P_PCI_CHUNKSIZE", "NCCL_P2P_PXN_LEVEL", "NCCL_P2P_READ_ENABLE",
  "NCCL_P2P_USE_CUDA_MEMCPY", "NCCL_PAT_ENABLE", "NCCL_PROFILER_PLUGIN", "NCCL_PXN_C2C", "NCCL_RAS_ADDR",
  "NCCL_RAS_ENABLE", "NCCL_RAS_TIMEOUT_FACTOR", "NCCL_RINGS", "NCCL_RUNTIME_CONNECT", "NCCL_SET_STACK_SIZE",
  "NCCL_SET_THREAD_NAME", "NCCL_SHM_USE_CUDA_MEMCPY", "NCCL_SINGLE_RING_THRESHOLD", "NCCL_SOCKET_RETRY_CNT",
  "NCCL_SOCKET_RETRY_SLEEP_MSEC", "NCCL_THREAD_THRESHOLDS", "NCCL_TREE_THRESHOLD", "NCCL_UID_STAGGER_RATE",
  "NCCL_UID_STAGGER_THRESHOLD", "NCCL_WIN_ENABLE",
});

// Patterns, as a shell has them.
constexpr std::array kOthers = {
  // Builds and container images
  "NCCL_*VERSION", "NCCL_*HOME", "NCCL_ROOT*", "NCCL_*DIR", "NCCL_*DIRS", "NCCL_*PATH", "NCCL_INC*", "NCCL_LIB*",
  "NCCL_PREFIX", "NCCL_INSTALL*", "NCCL_PACKAGE*", "NCCL_BUILD*",
  // PyTorch, before it renamed them TORCH_NCCL_*
  "NCCL_ASYNC_ERROR_HANDLING", "NCCL_BLOCKING_WAIT", "NCCL_DESYNC_DEBUG", "NCCL_ENABLE_TIMING",
  "NCCL_AVOID_RECORD_STREAMS", "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
  // nccl-tests, and Tutti's own tools and tests
  "NCCL_TESTS_*", "TUTTI_*DIR", "TUTTI_TEST*", "TUTTI_SOAK_ROUNDS", "TUTTI_JOB_TOKEN",
};
// clang-format on

// Insertions, deletions, changes and swaps of neighbours count one each.
size_t editDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1);
  std::vector<size_t> previous(b.size() + 1);
  std::vector<size_t> current(b.size() + 1);
  std::iota(current.begin(), current.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(current);
    current[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      current[j] = std::min({previous[j] + 1, current[j - 1] + 1, previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) current[j] = std::min(current[j], older[j - 2] + 1);
    }
  }
  return current.back();
}

// A name less its first word, so that NCCL_ in place of TUTTI_ is no difference.
struct Stem {
  explicit Stem(std::string_view name) {
    const std::string text = upperCase(name.substr(name.find('_') + 1));
    for (const std::string_view word : split(text, '_')) letters += words.emplace_back(word);
    std::ranges::sort(words);
  }

  std::string letters;
  std::vector<std::string> words;
};

constexpr size_t kUnlike = 5;

size_t unlikeness(const Stem& given, const Stem& known) {
  if (given.words == known.words) return 0;  // DISABLE_P2P
  const size_t shorter = std::min(given.letters.size(), known.letters.size());
  const size_t gap = std::max(given.letters.size(), known.letters.size()) - shorter;
  if (gap > 6) return kUnlike;
  const size_t distance = editDistance(given.letters, known.letters);
  const size_t slips = shorter < 5 ? 1 : shorter < 12 ? 2 : 3;
  if (distance <= slips) return distance;
  const bool isLonger = given.letters.starts_with(known.letters);  // ALGORITHM
  const bool lacksWord = known.letters.ends_with(given.letters);   // IFNAME
  return shorter > 3 && (isLonger || lacksWord) ? kUnlike - 1 : kUnlike;
}

}  // namespace

bool hasOurPrefix(std::string_view name) {
  return equalsIgnoringCase(name.substr(0, 5), "NCCL_") || equalsIgnoringCase(name.substr(0, 6), "TUTTI_");
}

std::optional<size_t> rowNamed(std::string_view name) {
  for (const auto& [former, present] : kFormerNames) {
    if (name == former) name = present;
  }
  const auto row = std::ranges::find(kSettingRows, name, &SettingRow::name);
  return row == kSettingRows.end() ? std::nullopt : std::optional<size_t>(row - kSettingRows.begin());
}

bool isOnlyNccls(std::string_view name) { return std::ranges::find(kOnlyNccls, name) != kOnlyNccls.end(); }

bool belongsToOthers(std::string_view name) {
  const std::string text = upperCase(name);
  return std::ranges::any_of(kOthers, [&](const char* pattern) { return fnmatch(pattern, text.c_str(), 0) == 0; });
}

std::string_view nearestName(std::string_view name) {
  const Stem given(name);
  std::string_view nearest;
  size_t least = kUnlike;
  const auto consider = [&](std::string_view known) {
    const size_t score = unlikeness(given, Stem(known));
    if (score < least) nearest = known;
    least = std::min(least, score);
  };
  for (const SettingRow& row : kSettingRows) consider(row.name);
  for (const std::string_view known : kOnlyNccls) consider(known);
  return nearest;
}

}  // namespace tutti
