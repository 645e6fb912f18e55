"""The primitives of lib/Capture/Primitives.cpp, as globals that the tracer reads without guards."""

from .._extension import _C

NOTHING = _C.NOTHING
advance = _C.advance
allocate = _C.allocate
has_type_flag = _C.has_type_flag
look_up_in_type = _C.look_up_in_type
look_up_special = _C.look_up_special
resume = _C.resume
