import inspect
import re
import warnings

_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")


def name_of(node: object) -> str:
    """The text that places a node, which may be any object."""
    name = f"{node}"
    if not isinstance(node, str) and _MEMORY_ADDRESS.search(name):
        warn(
            f"the node {name} is placed by a repr that holds its memory address, so every "
            "process will build another ring; give its class a __str__, or use a str"
        )
    return name


def warn(message: str) -> None:
    """Blames the first caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
