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

from puppets import FOR_EVER, REMOTE_ERROR, SUCCESS, SYSTEM_ERROR, Job, machine_puppets, namespaces, run, tell

ALGORITHMS = ("", "Ring", "Tree")


@functools.cache
def injuries():
    return ["kill", "kill", "abort", "stop", "pause"] + ([] if namespaces.obstacle() else ["cut"])


def await_errors(job, victim, injury):
    """A survivor's calls end in an error that names the victim. One that is cut off sees the others vanish."""
    for puppet in job.others(victim):
        reply = puppet.reply()
        if reply.code not in (REMOTE_ERROR, SYSTEM_ERROR) or not re.search(rf"[Rr]ank {victim} on ", reply.text):
            raise AssertionError(f"{reply}\n{job.log()}")
    if injury == "cut" and job[victim].reply().code == SUCCESS:
        raise AssertionError("The rank that was cut off went on")


def play_round(seed, injury):
    """Gives the seconds from the injury until the last survivor had its error."""
    chance = random.Random(seed)
    size = chance.randint(2, 4)
    victim = chance.randrange(size)
    variables = {"NCCL_ALGO": f"allreduce:{algorithm}" if (algorithm := chance.choice(ALGORITHMS)) else ""}
    with contextlib.ExitStack() as stack:
        if injury == "cut":
            machines = stack.enter_context(namespaces.cluster("abcd"[:size]))
            job = stack.enter_context(Job(puppets=machine_puppets(machines), **variables))
        else:
            job = stack.enter_context(Job(size, chance.randint(1, size), **variables))
        job.init()
        if injury in ("stop", "cut"):
            # Only now, and in a child, so that a slow machine cannot time out in the first init.
            for puppet in job.ranks:
                puppet.set(TUTTI_TIMEOUT=2)
            run(job.ranks, "split 0")
        delay = chance.uniform(0, 0.15)
        if injury == "abort":
            job[victim].must(f"abort-in {int(delay * 1000)}")
        tell(job.ranks, f"loop {seed} {40 if injury == 'pause' else FOR_EVER}")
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
            getattr(job[victim], injury)()
        await_errors(job, victim, injury)
        return time.monotonic() - start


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
