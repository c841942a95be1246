/* What Tutti offers beyond NCCL's interface. A library that exports tuttiGetVersion is Tutti. */
#ifndef TUTTI_H_
#define TUTTI_H_

#include "nccl.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { tuttiBackendHost = 0, tuttiBackendCuda = 1 } tuttiBackend_t;

/* How a call would run. The strings live as long as the library. */
typedef struct {
  const char* algorithm; /* such as "Ring", "Direct", "Bruck", "Pairwise" or "Local"; "Custom" for a schedule file */
  const char* protocol;  /* "LL", "LL128" or "Simple" */
  int channels;
} tuttiPlan_t;

/* One way in which a call could run. */
typedef struct {
  const char* algorithm; /* as in tuttiPlan_t, but "OneShot" or "TwoShot" in place of "Direct" */
  const char* protocol;
  int channels;
  int chosen;          /* 1 for the way in which it will run */
  double microseconds; /* by the cost model */
} tuttiCandidate_t;

/* What a tuning file knows a communicator by. */
typedef struct {
  char device[128]; /* the model of this rank's GPU or CPU */
  char job[256];    /* the ranks, where they run and what joins them; the same on every rank */
} tuttiDescription_t;

/* Tutti's own version, as "major.minor.patch". ncclGetVersion gives the version of the interface. */
const char* tuttiGetVersion(void);

/* The back end that a communicator made now would use, and so the kind of memory that ncclMemAlloc gives. */
ncclResult_t tuttiGetBackend(tuttiBackend_t* backend);

/* Plans a call without running it. `collective` is the function's name without its prefix: "AllReduce", "Send"... */
ncclResult_t tuttiCommGetPlan(ncclComm_t comm, const char* collective, size_t count, ncclDataType_t type,
                              tuttiPlan_t* plan);

/* The ways that are safe and that the settings allow. `*number` is the room in `candidates`, and becomes how many ways
 * there are, which may be more than were written. */
ncclResult_t tuttiCommGetCandidates(ncclComm_t comm, const char* collective, size_t count, ncclDataType_t type,
                                    tuttiCandidate_t* candidates, int* number);

ncclResult_t tuttiCommDescribe(ncclComm_t comm, tuttiDescription_t* description);

/* Gives a variable a value for the communicators, ids and memory that this thread makes from now on, before that of the
 * environment. A null value takes that back. */
ncclResult_t tuttiSetThreadVariable(const char* name, const char* value);

/* ---- Schedules, as the JSON text of docs/schedules.md. A text that is given back lasts until the thread's next call
 * of one of these. A schedule that is malformed is ncclInvalidUsage ---- */

typedef enum { tuttiViewText = 0, tuttiViewSvg = 1, tuttiViewHtml = 2 } tuttiView_t;

/* `*fault` is empty if the schedule is right and can run, and otherwise says why not. */
ncclResult_t tuttiScheduleVerify(const char* schedule, const char** fault);

/* As `tutti show --file`, for a larger buffer of `bytes`. */
ncclResult_t tuttiScheduleShow(const char* schedule, tuttiView_t view, int nodes, size_t bytes, const char** text);

/* As `tutti simulate --machine`, for `count` sizes of the larger buffer. With 0 nodes, there are as few as hold the
 * ranks. */
ncclResult_t tuttiScheduleSimulate(const char* schedule, const char* machine, int nodes, const size_t* bytes, int count,
                                   double* microseconds);

#ifdef __cplusplus
}
#endif
#endif
