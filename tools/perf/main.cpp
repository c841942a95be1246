// The main() of every *_perf program. CMake compiles it once for each collective, which TUTTI_COLLECTIVE names.
#include "perf/perf.h"

int main(int argc, char** argv) { return tutti::perf::perfMain(TUTTI_COLLECTIVE, argc, argv); }
