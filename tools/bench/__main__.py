"""Time engines side by side, and check their results against eager on new inputs.

figures:
  steady  median time of one call, with the engines taking turns in one process
  cold    compilation and the first three calls (of each shape) in a new process, with empty caches
  warm    the same, with the caches that the cold run filled
  limit   of a model, the time that this machine's measured FLOP/s or bandwidth allows, over steady
  memory  peak resident size of those two processes, without any compiler that they start
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# Writes Dynamo's bytecode files in a new environment, a cost that is no part of a cold start.
import torch._dynamo  # noqa: F401

from bench import capture, generate, limits, report, shapes, training
from bench.engines import ENGINES
from bench.workloads import WORKLOADS


def measure_in_new_process(cache: Path, *task: str) -> dict[str, float]:
    folders = {
        "LLVMJIT_CACHE_DIR": str(cache / "llvmjit"),
        "TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor"),
    }
    done = subprocess.run(
        [sys.executable, "-m", "bench.measure", *task],
        env=os.environ | folders,
        capture_output=True,
        text=True,
        check=True,
    )
    return dict(json.loads(done.stdout.splitlines()[-1]))


def measure(name: str, engines: list[str], *, steady_only: bool) -> report.Figures:
    starts: report.Figures = {}
    with tempfile.TemporaryDirectory() as caches:
        for engine in [] if steady_only else engines:
            cold = measure_in_new_process(Path(caches, engine), "start", name, engine)
            warm = measure_in_new_process(Path(caches, engine), "start", name, engine)
            starts.setdefault("cold", {})[engine] = cold["seconds"]
            starts.setdefault("warm", {})[engine] = warm["seconds"]
            starts.setdefault("memory", {})[engine] = max(cold["megabytes"], warm["megabytes"])
        # Reusing Inductor's cache saves compiling the slowest engine again.
        steady = measure_in_new_process(Path(caches, "inductor"), "steady", name, *engines)
        figures = {"steady": steady}
        if WORKLOADS[name].group == "models":
            floor, limit = limits.find_floor(measure_in_new_process(Path(caches), "needs", name))
            figures[f"{limit} limit"] = {engine: floor / steady[engine] for engine in engines}
    return figures | starts


def add_names_option(
    parser: argparse.ArgumentParser, flag: str, valid: list[str], default: list[str], meaning: str
) -> None:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        for name in names:
            if name not in valid:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(valid)}")
        return names

    description = f"{meaning}: {', '.join(valid)}"
    parser.add_argument(flag, type=parse, default=default, metavar="NAME,...", help=description)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tools/dev bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    groups = dict.fromkeys(workload.group for workload in WORKLOADS.values())
    names = [*groups, *WORKLOADS]
    add_names_option(parser, "--only", names, names, "groups or workloads to run (default: all)")
    usual = [name for name, engine in ENGINES.items() if engine.is_default]
    meaning = f"engines to compare (default: the first {len(usual)})"
    add_names_option(parser, "--engines", list(ENGINES), usual, meaning)
    parser.add_argument("--steady-only", action="store_true", help="skip start-up and memory")
    parser.add_argument(
        "--capture", action="store_true", help="time guards, and compile time against size, instead"
    )
    parser.add_argument(
        "--shapes",
        type=int,
        nargs="?",
        const=0,
        metavar="SEED",
        help="time lone products, convolutions and attentions of random shapes instead",
    )
    parser.add_argument(
        "--training",
        action="store_true",
        help="measure peak memory in training, and AdamW steps, instead",
    )
    parser.add_argument("--generate", action="store_true", help="time text generation instead")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    if options.capture:
        return capture.main()
    if options.shapes is not None:
        return shapes.main(options.shapes)
    if options.training:
        return training.main()
    if options.generate:
        return generate.main(options.engines)
    results: dict[str, report.Figures] = {}
    failed = []
    report.print_row("workload", "figure", options.engines)
    for name, workload in WORKLOADS.items():
        if name not in options.only and workload.group not in options.only:
            continue
        try:
            results[name] = measure(name, options.engines, steady_only=options.steady_only)
        except subprocess.CalledProcessError as error:
            print(f"{name}: {error}\n{error.stderr[-2000:]}", file=sys.stderr)
            failed.append(name)
            continue
        report.print_workload(name, results[name])
        if options.json:
            options.json.write_text(json.dumps(results, indent=2) + "\n")
    report.print_summary(results, options.engines)
    if failed:
        sys.exit(f"Failed, and left out of the means: {', '.join(failed)}")


if __name__ == "__main__":
    main()
