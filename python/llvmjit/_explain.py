"""`llvmjit.explain`: what one call compiles to."""

import collections
import dataclasses
import re
from collections.abc import Callable
from typing import Any

from ._extension import _C

_STAGES = ("trace", "linalg", "llvm", "asm", "ptx")
# Reason::Severity, in lib/Capture/Breaks.h.
_KINDS = ("seam", "break", "fallback")
_GUARDS_SHOWN = 20


@dataclasses.dataclass(frozen=True)
class Break:
    """Where and why a graph ends before the function does."""

    kind: str
    file: str
    line: int
    reason: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.kind} at {self.file}:{self.line}: {self.reason}. {self.remedy}".rstrip()


class Explanation:
    """Print it for a report."""

    def __init__(self, traces: list[dict[str, Any]], result: Any) -> None:
        self._traces = traces
        self.result = result
        self.graphs: int = sum(trace["has_graph"] for trace in traces)
        self.kernels: int = sum(trace["kernels"] for trace in traces)
        self.guards: list[str] = [guard for trace in traces for guard in trace["guards"]]
        self.library_calls = collections.Counter(
            name for trace in traces for name in trace["library_calls"]
        )
        endings = dict.fromkeys(filter(None, map(_ending_of, traces)))
        self.breaks = [ending for ending in endings if ending.kind != "seam"]

    def ir(self, stage: str, *, arch: str = "sm_90") -> str:
        """The text of a stage. `trace-opt` reads that of "trace" and "linalg".

        "ptx" is the kernels as they would be compiled for a GPU of the architecture `arch`.
        """
        if stage not in _STAGES:
            raise ValueError(f"There is no stage {stage!r}. The stages are: {', '.join(_STAGES)}.")
        if stage == "ptx":
            return _C.generate_ptx(self.ir("trace"), arch)
        parts = [text for trace in self._traces for text in trace["listings"].get(stage, ())]
        return _join_modules(parts) if stage in ("trace", "linalg") else "\n".join(parts)

    def __str__(self) -> str:
        lines = [
            f"graphs: {self.graphs}, kernels: {self.kernels}, "
            f"library calls: {self.library_calls.total()}, guards: {len(self.guards)}, "
            f"breaks: {len(self.breaks)}"
        ]
        for number, trace in enumerate(self._traces, 1):
            contents = f"kernels: {trace['kernels']}" if trace["has_graph"] else "no tensor work"
            lines += ["", f"Trace {number} ({contents})"]
            for name, count in collections.Counter(trace["library_calls"]).items():
                lines.append(f"  calls {name}" + (f" {count} times" if count > 1 else ""))
            lines += [f"  guard: {guard}" for guard in trace["guards"][:_GUARDS_SHOWN]]
            if (hidden := len(trace["guards"]) - _GUARDS_SHOWN) > 0:
                lines.append(f"  and {hidden} more guards")
            lines.append(f"  {_ending_of(trace) or 'returns'}")
        return "\n".join(lines)

    __repr__ = __str__


def _join_modules(modules: list[str]) -> str:
    """One module with the contents of all, whose symbols are numbered to keep them apart."""
    lines = []
    for number, module in enumerate(modules, 1):
        for line in module.replace(" loc(unknown)", "").splitlines()[1:-1]:
            # Even-numbered pieces are outside strings.
            pieces = re.split(r'("(?:[^"\\]|\\.)*")', line)
            pieces[::2] = (re.sub(r"@(\w+)", rf"@\1.{number}", piece) for piece in pieces[::2])
            lines.append("".join(pieces))
    return "\n".join(["module {", *lines, "}", ""])


def _ending_of(trace: dict[str, Any]) -> Break | None:
    ending = trace["ending"]
    if ending is None:
        return None
    reason = ending["reason"] + (f" ({ending['detail']})" if ending["detail"] else "")
    return Break(
        _KINDS[ending["severity"]], ending["file"], ending["line"], reason, ending["remedy"]
    )


def explain(fn: Callable[..., Any]) -> Callable[..., Explanation]:
    """Return a function that calls `fn` once, compiling it afresh, and reports on that."""

    def run(*args: Any, **kwargs: Any) -> Explanation:
        traces: list[dict[str, Any]] = []
        result = _C.compile_function(fn, False, None, True, False, traces)(*args, **kwargs)
        return Explanation(traces, result)

    return run
