"""Rewriting the manifests of older model files, one format at a time."""

from collections.abc import Callable
from typing import Any

from learnpool.encoding.pixels import smaller_white

Node = dict[str, Any]
"""An object in a manifest: its "class", its "params" and its "fitted" attributes."""


def _to_format_2(node: Node) -> None:
    params = node["params"]
    if node["class"] == "PixelScale":
        # Format 1 knows only the peak that 95% of the training images exceed.
        dim = params.pop("dim")
        del params["narrow"]
        peak = max(-params["low"], params["high"])
        params.update(faint=min(smaller_white(peak), dim / 2), binary=False)


# Each step edits one object in place, from the format of its key to the next.
_STEPS: dict[int, Callable[[Node], None]] = {1: _to_format_2}
FORMAT_VERSION = max(_STEPS) + 1


def _visit(node: Any, step: Callable[[Node], None]) -> None:
    """Apply ``step`` to every object in ``node``, parts before their owners."""
    if isinstance(node, list | dict):
        for child in node.values() if isinstance(node, dict) else node:
            _visit(child, step)
    if isinstance(node, dict) and node.keys() == {"class", "params", "fitted"}:
        step(node)


def migrate(manifest: dict[str, Any]) -> None:
    """Rewrite a manifest, in place, in the present format."""
    while manifest["format"] < FORMAT_VERSION:
        _visit(manifest["model"], _STEPS[manifest["format"]])
        manifest["format"] += 1
