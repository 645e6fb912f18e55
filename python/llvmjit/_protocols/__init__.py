"""What the tracer inlines where CPython would go from C back into Python code.

The tracer interprets these functions like any other, so a graph can break inside one. They are
trusted: nothing in them is guarded, and they never show in a traceback. Each must behave as the
operation that it stands for, and must not use that operation on the same operands.
"""

from .builtin import *  # noqa: F403
from .containers import *  # noqa: F403
from .language import *  # noqa: F403
from .pytorch import *  # noqa: F403
from .training import checkpoint, leave_to_autograd  # noqa: F401
