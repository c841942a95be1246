"""Collectives on arrays, algorithms of your own, and a backend for torch.distributed. See docs/python.md."""

from tutti._library import Error, version
from tutti._torch_hook import register_with_torch
from tutti.builder import Algorithm, Builder, Value, algorithm
from tutti.communicator import Communicator, group, run, unique_id
from tutti.schedule import Schedule, ScheduleError

__all__ = [
    "Algorithm",
    "Builder",
    "Communicator",
    "Error",
    "Schedule",
    "ScheduleError",
    "Value",
    "algorithm",
    "group",
    "run",
    "unique_id",
    "version",
]

register_with_torch()
