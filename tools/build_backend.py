"""scikit-build-core, building against the torch of the environment that pip installs into.

The extension works only with the torch release that it was compiled against, and build isolation
hides the user's torch. Naming that version as a build requirement would download gigabytes, and
would fail for nightly and source builds, so the installed copy is lent to CMake instead.

Installers that build in a separate virtual environment, such as uv, give no way to find the target.
They get the newest torch, unless they are run with `--no-build-isolation`.
"""

import os
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from scikit_build_core import build

build_sdist = build.build_sdist
get_requires_for_build_sdist = build.get_requires_for_build_sdist
prepare_metadata_for_build_editable = build.prepare_metadata_for_build_editable
prepare_metadata_for_build_wheel = build.prepare_metadata_for_build_wheel

_PRINT_TORCH = """
from importlib.metadata import distributions
for torch in distributions(name="torch"):
    print(torch.version, torch.locate_file(""))
"""


def _torch_requirement() -> Requirement:
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    return next(r for r in map(Requirement, project["dependencies"]) if r.name == "torch")


def _find_target_torch() -> str | None:
    """Return the folder that holds the target environment's torch, unless pip will replace it."""
    # pip isolates a build through PYTHONPATH and PYTHONNOUSERSITE, which -E ignores.
    found = subprocess.check_output([sys.executable, "-E", "-P", "-c", _PRINT_TORCH], text=True)
    if not found:
        return None
    version, folder = found.splitlines()[0].split(" ", 1)
    return folder if _torch_requirement().specifier.contains(version, prereleases=True) else None


def _torch_to_download() -> list[str]:
    return [] if _find_target_torch() else [str(_torch_requirement())]


def _lend_target_torch() -> None:
    """Let the interpreters that CMake starts import the target's torch, if they have no other."""
    if not find_spec("torch") and (folder := _find_target_torch()):
        os.environ["PYTHONPATH"] = folder


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return build.get_requires_for_build_wheel(config_settings) + _torch_to_download()


def get_requires_for_build_editable(config_settings: Any = None) -> list[str]:
    return build.get_requires_for_build_editable(config_settings) + _torch_to_download()


def build_wheel(*args: Any, **kwargs: Any) -> str:
    _lend_target_torch()
    return build.build_wheel(*args, **kwargs)


def build_editable(*args: Any, **kwargs: Any) -> str:
    _lend_target_torch()
    return build.build_editable(*args, **kwargs)
