"""Run clang-tidy on each source that was recompiled since it last passed. Build first.

An object file is rebuilt whenever its source, a header or a flag changes, so its age tells when
the verdict may have changed too.
"""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"


def passes(entry: dict[str, str]) -> bool:
    """Check one entry of the compilation database."""
    source = Path(entry["file"]).resolve()
    if source.is_relative_to(BUILD):
        return True
    command = shlex.split(entry["command"])
    object_file = Path(entry["directory"], command[command.index("-o") + 1])
    stamp = object_file.with_suffix(".tidy")
    changed = max(object_file.stat().st_mtime, (ROOT / ".clang-tidy").stat().st_mtime)
    if stamp.exists() and stamp.stat().st_mtime > changed:
        return True
    done = subprocess.run(
        ["clang-tidy-22", "--quiet", "-p", str(BUILD), entry["file"]],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        print(done.stdout, flush=True)
        return False
    print(source.relative_to(ROOT), flush=True)
    stamp.touch()
    return True


def main() -> None:
    entries = json.loads((BUILD / "compile_commands.json").read_bytes())
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, entries)).count(False)
    if failures:
        sys.exit(f"clang-tidy rejected {failures} of {len(entries)} sources")


if __name__ == "__main__":
    main()
