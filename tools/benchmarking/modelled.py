"""Send/Recv on machines that are only described by a file. These figures are the cost model's, and no measurement."""

import json
import subprocess
from pathlib import Path

from .raw import BadFile

RESULTS = "modelled.json"


def predict(tutti: Path, machines: list[str], folder: Path) -> None:
    """A machine is FILE or FILE:NODES."""
    rows = []
    for machine in machines:
        file, _, nodes = machine.rpartition(":")
        if not nodes.isdigit():
            file, nodes = machine, "1"
        command = [str(tutti), "explain", "sendrecv", "--size", "1G", "--file", file, "--nodes", nodes, "--json"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise BadFile(result.stderr.strip())
        answer = json.loads(result.stdout)
        chosen = answer["chosen"]
        rows.append([Path(file).name, nodes, answer["ranks"], chosen["channels"], f"{chosen['bus_bw']:.0f}"])
    if rows:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / RESULTS).write_text(json.dumps(rows), encoding="utf-8")


def rows(folder: Path) -> list[list[str]]:
    file = folder / RESULTS
    return [[str(cell) for cell in row] for row in json.loads(file.read_bytes())] if file.exists() else []
