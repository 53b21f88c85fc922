"""What the other packages need before they import this one's dependencies."""

import importlib.util
import os
import re
from pathlib import Path

GGUF_MAGIC = b"GGUF"
_HUB_NAME = re.compile(r"\w[\w-]*|\w[\w.-]*/\w[\w.-]*", re.ASCII)
_OTHER_SUFFIXES = (".npu", ".onnx", ".pt", ".pt2", ".pth", ".py", ".json", ".gguf", ".safetensors")


def is_gguf(path: Path) -> bool:
    """Some tools store these with no suffix."""
    if path.suffix.lower() == ".gguf":
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(GGUF_MAGIC)) == GGUF_MAGIC


def is_in_folder(path: Path) -> bool:
    """Whether it is a file that stands for the transformers folder around it."""
    return path.name == "config.json" or path.suffix.lower() == ".safetensors"


def is_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and not name.lower().endswith(_OTHER_SUFFIXES) and not os.path.lexists(name)


def is_language_model(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(os.fsdecode(source))
    is_named = isinstance(source, str) and is_hub_name(source)
    return is_named or (path / "config.json").is_file() or is_in_folder(path) or is_gguf(path)


def require(*packages: str) -> None:
    for package in packages:
        if importlib.util.find_spec(package) is None:
            raise RuntimeError(f'This needs {package}. In a clone of the project, run: pip install ".[language]"')
