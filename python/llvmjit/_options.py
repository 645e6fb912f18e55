"""The `options` that users pass to the compiler."""

import dataclasses
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Options:
    # The user promises that the weights stay fixed.
    freeze: bool = False


def parse_options(given: Mapping[str, Any] | None) -> Options:
    types = {field.name: type(field.default) for field in dataclasses.fields(Options)}
    for name, value in (given or {}).items():
        if name not in types:
            raise ValueError(
                f"llvmjit has no option {name!r}. The valid options are: {', '.join(types)}."
            )
        if not isinstance(value, types[name]):
            raise TypeError(
                f"The llvmjit option {name!r} takes a {types[name].__name__}, not {value!r}."
            )
    return Options(**(given or {}))
