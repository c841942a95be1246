// Error, the one exception type that Tutti throws. It holds an NCCL result code and a message for the user.
#pragma once

#include <fmt/core.h>
#include <nccl.h>

#include <cerrno>
#include <stdexcept>
#include <string>

namespace tutti {

// A place in Tutti's source. As a default argument, here() gives the place of the caller.
struct SourceLine {
  const char* file;
  int line;

  static SourceLine here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }
};

// The message says what was seen, where, and what to do. The C entry points log it and return the code.
class Error : public std::runtime_error {
 public:
  Error(ncclResult_t code, const std::string& message, SourceLine where = SourceLine::here())
      : std::runtime_error(message), code_(code), where_(where) {}

  ncclResult_t code() const { return code_; }
  SourceLine where() const { return where_; }

 private:
  ncclResult_t code_;
  SourceLine where_;
};

// Returns an ncclSystemError that reads "Cannot <action>: <the text of the errno value `number`>."
Error systemError(const std::string& action, int number = errno, SourceLine where = SourceLine::here());

// Returns the error that a wait throws when its communicator is aborted or revoked.
Error abortedError(SourceLine where = SourceLine::here());

// Converts the exception being handled, of whatever type, to an Error. Call it only inside a catch block.
Error currentError();

}  // namespace tutti
