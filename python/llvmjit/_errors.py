"""How llvmjit reports that it cannot compile something."""

import warnings


class GraphBreakError(RuntimeError):
    """Under `fullgraph=True`, the function cannot be compiled as a whole."""


_has_warned = False


def warn_of_internal_error(detail: str) -> None:
    """Warns the first time only."""
    global _has_warned
    if not _has_warned:
        _has_warned = True
        warnings.warn(
            "llvmjit met an internal error and runs this code uncompiled. "
            f"Please report it: {detail}",
            RuntimeWarning,
            stacklevel=2,
        )
