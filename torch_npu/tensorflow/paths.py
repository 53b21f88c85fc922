"""What the other packages need before they import TensorFlow."""

import importlib.util
import os
from pathlib import Path

_GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")


def saved_model_folder(source: object) -> Path | None:
    """If ``source`` is a SavedModel, or the file of its graph."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(os.fsdecode(source))
    if path.name in _GRAPH_FILES and path.is_file():
        return path.parent
    return path if any((path / name).is_file() for name in _GRAPH_FILES) else None


def require() -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise RuntimeError('This needs TensorFlow. In a clone of the project, run: pip install ".[tensorflow]"')
