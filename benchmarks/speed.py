"""Time chaosjax beside its baselines, in one run: `python benchmarks/speed.py [A B ...]`."""

import argparse
import json
from pathlib import Path

import control
import networks
import orbits
import rollouts
from timing import machine, show

ROWS = {
    "A": rollouts.row_a,
    "B": rollouts.row_b,
    "C": rollouts.row_c,
    "D": rollouts.row_d,
    "E": networks.row_e,
    "F": orbits.row_f,
    "G": control.row_g,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=str.upper, help=f"any of {' '.join(ROWS)}")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    arguments = parser.parse_args()
    lines = [line for name in arguments.rows or ROWS for line in ROWS[name]()]
    show(lines, ", ".join(f"{name} {value}" for name, value in machine().items()))
    if arguments.json:
        arguments.json.write_text(json.dumps({"machine": machine(), "rows": lines}, indent=2))
