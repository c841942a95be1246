// Environment variables and the library's log, each set for a scope. Make these while no rank is running.
#pragma once

#include <optional>
#include <string>

namespace test {

class Variable {
 public:
  // std::nullopt unsets the variable.
  Variable(const char* name, const std::optional<std::string>& value);
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable();

 private:
  const char* name_;
  std::optional<std::string> previous_;
};

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string file(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

std::string readFile(const std::string& path);

// NCCL_DEBUG, NCCL_DEBUG_SUBSYS and NCCL_DEBUG_FILE, which the library reads again at both ends of the scope.
class LogSettings {
 public:
  using Value = std::optional<std::string>;
  LogSettings(const Value& level, const Value& subsystems, const Value& file);

 private:
  struct Reload {
    ~Reload();
  } reload_;  // first, so that it runs after the variables have been restored
  Variable level_;
  Variable subsystems_;
  Variable file_;
};

// Collects this process's log in a file. The name holds the process id, which keeps a child's lines out.
class Log {
 public:
  explicit Log(const char* level = "INFO", const LogSettings::Value& subsystems = "ALL")
      : settings_(level, subsystems, folder_.file("%p")) {}

  std::string text() const;

 private:
  TemporaryFolder folder_;
  LogSettings settings_;
};

// A pattern for the log line of a link. `from` and `to` are patterns for ranks.
std::string linkPattern(const std::string& from, const std::string& to, const std::string& transport = "");

}  // namespace test
