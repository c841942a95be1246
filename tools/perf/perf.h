// The entry point of the *_perf programs, which parses the flags, runs the sweep and prints the table.
#pragma once

namespace tutti::perf {

// `collective` is the program's name without "_perf". Returns the exit code.
int perfMain(const char* collective, int argc, char** argv);

}  // namespace tutti::perf
