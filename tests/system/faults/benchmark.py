"""What a host rank needs as the job grows, eight ranks to a pretended node; and how soon four ranks have their errors.

TUTTI_BUILD_DIR=build python3 tests/system/faults/benchmark.py [RANKS...]
"""

import sys
import time

import puppets
from puppets import Job, Puppet, call, run, tell


def measure(size):
    with Job(puppets=[Puppet(TUTTI_BACKEND="host") for _ in range(size)], nodes=max(size // 8, 1)) as job:
        before = [(each.entries("fd"), each.kilobytes("RssAnon")) for each in job.ranks]
        start = time.monotonic()
        job.init()
        seconds = time.monotonic() - start
        run(job.ranks, call(count=100_000))
        descriptors = max(each.entries("fd") - old[0] for each, old in zip(job.ranks, before, strict=True))
        private = max(each.kilobytes("RssAnon") - old[1] for each, old in zip(job.ranks, before, strict=True))
        shared = max(each.kilobytes("RssShmem") for each in job.ranks)
        threads = max(each.entries("task") - 1 for each in job.ranks)
        run(job.ranks, "destroy")
        print(f"{size:5} {descriptors:12} {threads:8} {private:12} {shared:11} {seconds:7.1f}", flush=True)


def seconds_until_errors(injure):
    with Job(4) as job:
        run(job.init().ranks, call())
        start = time.monotonic()
        for puppet in injure(job):
            if puppet.reply().code == puppets.SUCCESS:
                puppet.await_failure()
        return time.monotonic() - start


def kill(job):
    job[0].kill()
    tell(job.others(0), call())
    return job.others(0)


def disagree(job):
    tell(job.others(0), call())
    job[0].tell(call(count=998))
    return job.ranks


def seconds_to_abort():
    with Job(4) as job:
        run(job.init().ranks, call())
        job[1].stop()
        job[0].must("abort-in 100")
        job[0].ask(call())
        return float(job[0].must("join"))


if __name__ == "__main__":
    puppets.PATIENCE = 600
    print("The longest of five, in seconds:")
    print(f"  a kill, until all have the error     {max(seconds_until_errors(kill) for _ in range(5)):.2f}")
    print(f"  a wrong count, likewise              {max(seconds_until_errors(disagree) for _ in range(5)):.2f}")
    print(f"  ncclCommAbort, with a peer stopped   {max(seconds_to_abort() for _ in range(5)):.2f}")
    print("After a checked AllReduce of 400 kB, the most that any rank has gained:")
    print("ranks  descriptors  threads  private KiB  shared KiB  init s")
    for ranks in map(int, sys.argv[1:] or (16, 32, 64, 128, 256)):
        measure(ranks)
