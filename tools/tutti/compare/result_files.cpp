#include "tutti/compare/result_files.h"

#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <set>

#include "base/files.h"
#include "common/failure.h"
#include "tutti/compare/report_page.h"

namespace tutti::cli {
namespace {

namespace fs = std::filesystem;

fs::path resolved(const std::string& path) { return fs::weakly_canonical(fs::absolute(path)); }

}  // namespace

void ResultFiles::requireWritable(std::vector<std::string> others) const {
  others.insert(others.end(), {json, csv, html});
  std::set<fs::path> seen;
  for (const std::string& path : others) {
    if (path.empty()) continue;
    std::error_code ignored;
    if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
      fail(Exit::usage, "cannot write {}: it is not a regular file.", path);
    }
    if (access((resolved(path).parent_path() / ".").c_str(), W_OK) != 0) {
      fail(Exit::usage, "cannot write {}: {}", path, std::strerror(errno));
    }
    if (!seen.insert(resolved(path)).second) fail(Exit::usage, "{} is named for two formats.", path);
  }
}

void ResultFiles::save(const Results& results) const {
  if (!json.empty()) replaceFile(json, resultsAsJson(results), results.finished);
  if (!csv.empty()) replaceFile(csv, resultsAsCsv(results), results.finished);
  if (!html.empty()) replaceFile(html, reportPage(std::vector<SavedRun>{{"", results}}), results.finished);
}

}  // namespace tutti::cli
