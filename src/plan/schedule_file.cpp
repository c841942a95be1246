#include "plan/schedule_file.h"

#include <fmt/core.h>

#include <filesystem>

#include "algo/schedule_json.h"
#include "algo/verify/verifier.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"

namespace tutti {
namespace {

constexpr size_t kMostFiles = 64;

// A path may itself contain the variable's punctuation. It then stands for itself.
bool isPath(std::string_view text) {
  std::error_code ignored;
  return std::filesystem::exists(text, ignored);
}

// `range` is LEAST-MOST, of which either may be left out, or one size alone.
void readSizes(std::string_view range, ScheduleFile& file) {
  const auto size = [&](std::string_view text, size_t otherwise) {
    if (trim(text).empty() && trim(range).size() > 1) return otherwise;
    if (const std::optional<size_t> bytes = parseByteSize(trim(text))) return *bytes;
    throw Error(ncclInvalidUsage,
                fmt::format("In {}, \"{}\" is not a size. After the @, write a range such as 4K-1M, -64K or 1M-.",
                            file.entry, text));
  };
  const size_t dash = range.find('-');
  file.leastBytes = size(range.substr(0, dash), 0);
  file.mostBytes = dash == std::string_view::npos ? file.leastBytes : size(range.substr(dash + 1), SIZE_MAX);
  if (file.leastBytes > file.mostBytes)
    throw Error(ncclInvalidUsage, fmt::format("In {}, the range of sizes ends before it begins.", file.entry));
}

// FNV-1a. Tuning files keep it, so it must be the same in every build.
uint32_t digestOf(std::string_view text) {
  uint32_t digest = 2166136261;
  for (const unsigned char byte : text) digest = (digest ^ byte) * 16777619;
  return digest;
}

ScheduleFile readEntry(std::string_view entry, bool needsRankOrder) {
  ScheduleFile file{std::string(entry)};
  size_t at = entry.rfind('@');
  if (isPath(entry) || (at != std::string_view::npos && entry.find('/', at) != std::string_view::npos))
    at = std::string_view::npos;
  if (at != std::string_view::npos) readSizes(entry.substr(at + 1), file);
  const std::string path(entry.substr(0, at));
  if (!isPath(path) && path.find_first_of(":;") != std::string::npos)
    throw Error(ncclInvalidUsage, fmt::format("There is no file {}. Separate several with commas.", path));

  ScheduleFile proved = provedSchedule(parseSchedule(readFile(path, kMaxScheduleFileBytes), path), path);
  file.schedule = std::move(proved.schedule);
  file.lowering = proved.lowering;
  file.label = proved.label;
  if (needsRankOrder && info(file.schedule.collective).reduces && !addsInRankOrder(file.schedule)) {
    throw Error(ncclInvalidUsage,
                fmt::format("{} adds in an order of its own, but TUTTI_DETERMINISTIC=1 asks for rank order.", path));
  }
  return file;
}

}  // namespace

ScheduleFile provedSchedule(JobSchedule schedule, const std::string& source) {
  if (const Verification found = verify(schedule); found.outcome != Verification::Outcome::right) {
    const bool isWrong = found.outcome == Verification::Outcome::wrong;
    throw Error(ncclInvalidUsage,
                fmt::format("{} is {}. {}", source, isWrong ? "wrong" : "right, but cannot run", found.reason));
  }
  ScheduleFile file{.entry = source, .lowering = loweringOf(schedule)};
  file.label = fmt::format("{}{:08x}", kCustomLabelPrefix, digestOf(toJson(schedule)));
  file.schedule = std::move(schedule);
  return file;
}

std::string ScheduleFile::fingerprint() const {
  const bool hasRange = leastBytes > 0 || mostBytes < SIZE_MAX;
  const std::string most = mostBytes < SIZE_MAX ? std::to_string(mostBytes) : "any number of";
  return fmt::format("\"{}\" ({}){}", schedule.name, label,
                     hasRange ? fmt::format(" for {} to {} bytes", leastBytes, most) : "");
}

std::vector<ScheduleFile> readScheduleFiles(const Settings& settings) {
  const std::string text = settings.text("TUTTI_SCHEDULE_FILE");
  const std::vector<std::string_view> entries = isPath(text) ? std::vector<std::string_view>{text} : split(text, ',');
  std::vector<ScheduleFile> files;
  try {
    if (entries.size() > kMostFiles)
      throw Error(ncclInvalidUsage, fmt::format("It lists {} files, and may list {}.", entries.size(), kMostFiles));
    for (const std::string_view entry : entries)
      files.push_back(readEntry(entry, settings.enabled("TUTTI_DETERMINISTIC")));
  } catch (const Error& error) {
    throw Error(ncclInvalidUsage, fmt::format("TUTTI_SCHEDULE_FILE is refused. {}", error.what()));
  }
  return files;
}

}  // namespace tutti
