"""How the fit is compiled."""

from typing import Any

# The fit allocates nothing. Without numba's reference counts, it compiles and runs much faster.
FAST: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "arcp"},
    "_nrt": False,
}
PART: dict[str, Any] = FAST | {"no_cpython_wrapper": True}  # for what only compiled code calls
