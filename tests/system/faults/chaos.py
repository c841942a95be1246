"""Kills, stops, aborts or cuts off a random rank at a random moment, and checks what becomes of every rank.

Each call's result is checked by the rank itself. TUTTI_BUILD_DIR=build python3 tests/system/faults/chaos.py ROUNDS [SEED [JOBS]]
"""

import collections
import contextlib
import functools
import multiprocessing
import random
import re
import statistics
import sys
import time

from puppets import FOR_EVER, REMOTE_ERROR, SUCCESS, SYSTEM_ERROR, Job, call, machine_puppets, namespaces, run, tell

ALGORITHMS = ("", "Ring", "Tree")
ZERO_COPY = {"NCCL_ALGO": "TwoShot", "NCCL_PROTO": "Simple"}
# What the ranks do meanwhile: calls of every kind, the same on registered buffers, one such call without a pause, or
# splits and shrinks.
WORKLOADS = ("loop", "loop", "registered", "hammer", "branch")


@functools.cache
def injuries():
    return ["kill", "kill", "abort", "stop", "resume", "pause"] + ([] if namespaces.obstacle() else ["cut"])


def await_errors(job, victim, injury, workload):
    """A survivor's calls end in an error that names the victim. One that is cut off sees the others vanish.

    In a child the victim has another number, and a rank that has failed in one aborts, so there any error will do.
    """
    for puppet in job.others(victim):
        reply = puppet.reply()
        is_named = workload == "branch" or re.search(rf"[Rr]ank {victim} on ", reply.text)
        if reply.code not in (REMOTE_ERROR, SYSTEM_ERROR) or not is_named:
            raise AssertionError(f"{workload}: {reply}\n{job.log()}")
    if injury == "cut" and job[victim].reply().code == SUCCESS:
        raise AssertionError("The rank that was cut off went on")


def resume_after_recovery(job, victim, has_registered):
    """The survivors shrink and reuse their buffers. The victim must then fail, and leave those alone."""
    survivors = job.others(victim)
    run(survivors, f"shrink {victim}")
    if has_registered:
        run(survivors, "reuse")
    job[victim].resume()
    if job[victim].reply().code == SUCCESS:
        raise AssertionError("The rank that was left behind went on")
    if has_registered:
        run(survivors, "inspect")
    run(survivors, call())


def play_round(seed, injury):
    """Gives the seconds from the injury until the last survivor had its error."""
    chance = random.Random(seed)
    size = chance.randint(2, 4)
    victim = chance.randrange(size)
    unfit = {"pause": ("hammer",), "resume": ("branch",), "abort": ("branch",), "cut": ("registered", "hammer")}
    workload = chance.choice([each for each in WORKLOADS if each not in unfit.get(injury, ())])
    has_registered = workload in ("registered", "hammer")
    variables = {"NCCL_ALGO": f"allreduce:{algorithm}" if (algorithm := chance.choice(ALGORITHMS)) else ""}
    with contextlib.ExitStack() as stack:
        if injury == "cut":
            machines = stack.enter_context(namespaces.cluster("abcd"[:size]))
            job = stack.enter_context(Job(puppets=machine_puppets(machines), **variables))
        elif has_registered:
            job = stack.enter_context(Job(size, **ZERO_COPY))
        else:
            job = stack.enter_context(Job(size, chance.randint(1, size), **variables))
        job.init()
        if injury in ("stop", "resume", "cut"):
            # Only now, and in a child, so that a slow machine cannot time out in the first init.
            for puppet in job.ranks:
                puppet.set(TUTTI_TIMEOUT=2)
            run(job.ranks, "split 0")
        if has_registered:
            run(job.ranks, "register")
        delay = chance.uniform(0, 0.15)
        if injury == "abort":
            job[victim].must(f"abort-in {int(delay * 1000)}")
        rounds = 40 if injury == "pause" else FOR_EVER
        if workload == "hammer":
            tell(job.ranks, call(chance.choice(("AllReduce", "AllGather", "AlltoAll")), 100_000, verb="hammer"))
        else:
            tell(job.ranks, f"{'branch' if workload == 'branch' else 'loop'} {seed} {rounds}")
        time.sleep(delay)
        start = time.monotonic()
        if injury == "pause":
            job[victim].stop()
            time.sleep(chance.uniform(0, 1))
            job[victim].resume()
            if (replies := [puppet.reply() for puppet in job.ranks]) != [(SUCCESS, "")] * size:
                raise AssertionError(f"A rank that was merely slow failed the job: {replies}")
            return 0
        if injury == "cut":
            machines["abcd"[victim]].plug(False)
        elif injury != "abort":
            job[victim].kill() if injury == "kill" else job[victim].stop()
        await_errors(job, victim, injury, workload)
        seconds = time.monotonic() - start
        if injury == "resume":
            resume_after_recovery(job, victim, has_registered)
        return seconds


def play_seed(seed):
    injury = injuries()[seed % len(injuries())]
    try:
        return injury, play_round(seed, injury)
    except AssertionError as error:
        raise AssertionError(f"Seed {seed}, {injury}: {error}") from error


def main(rounds, first_seed=1, jobs=1):
    seconds = collections.defaultdict(list)
    with multiprocessing.Pool(jobs) as pool:
        for injury, taken in pool.imap_unordered(play_seed, range(first_seed, first_seed + rounds)):
            seconds[injury].append(taken)
    print("injury  rounds  seconds until every survivor has its error: median, most")
    for injury, times in sorted(seconds.items()):
        print(f"{injury:7} {len(times):6}  {statistics.median(times):.2f}  {max(times):.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
