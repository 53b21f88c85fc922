"""The public functions. The exporter is imported when it is called, since that takes a second."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from torch_npu._controls import hiding
from torch_npu.deploy.loaded import LoadedModel, ModelSource
from torch_npu.deploy.loaded_language import LoadedLanguageModel
from torch_npu.language import description
from torch_npu.language.paths import is_language_model
from torch_npu.npu._devices import check_available
from torch_npu.onnx.paths import is_onnx
from torch_npu.tensorflow import paths as tensorflow_paths

if TYPE_CHECKING:
    import torch
    from torch.export import ExportedProgram


def _check_entry(name: object, program: object) -> None:
    from torch.export import ExportedProgram

    if not isinstance(program, ExportedProgram):
        raise TypeError(
            f"export takes the result of torch.export.export or an .onnx file, not a {type(program).__name__}"
        )
    if not isinstance(name, str) or not name.isidentifier() or name.startswith("_") or name in ("entries", "reset"):
        raise ValueError(
            f"{name!r} cannot name an entry, which becomes a method of the loaded model. "
            "Use an identifier that does not start with an underscore, other than 'entries' and 'reset'."
        )


def export(
    exported_program: "ExportedProgram | Mapping[str, ExportedProgram] | str | os.PathLike[str]",
    path: str | os.PathLike[str],
    *,
    source_map: bool = True,
    dimensions: Mapping[str, int | tuple[int, int | None] | str] | None = None,
    dump_dir: str | os.PathLike[str] | None = None,
    context: int | None = None,
    weights: "str | torch.dtype | None" = None,
    cache: "str | torch.dtype | None" = None,
    signature: str | None = None,
) -> None:
    """Compiles the result of ``torch.export.export``, and writes it with its weights as one ``.npu`` file.

    A dictionary of programs gives a file with an entry for each, and they share their weights and buffers. Without
    ``source_map``, the file does not say which layer and line each instruction came from.

    It also takes the path of an ``.onnx`` file. Then ``dimensions`` gives symbolic dimensions a size, a pair of bounds
    or the name of an equal one, and ``dump_dir`` is a folder for the text of each stage.

    It also takes the folder of a TensorFlow SavedModel, with ``dimensions`` too, and the name of its ``signature``.

    It also takes a language model: a GGUF file, or a transformers folder or hub name. Then ``context`` is how many
    tokens its cache holds, and ``weights`` and ``cache`` are their types, such as ``"int8"``.

    The file is replaced whole or not at all. If any op cannot run on the NPU, a ``RuntimeError`` lists them all.
    """
    saved_model = tensorflow_paths.saved_model_folder(exported_program)
    is_language = saved_model is None and is_language_model(exported_program)
    if not is_language and (context, weights, cache) != (None, None, None):
        raise TypeError("context, weights and cache are for a GGUF file, or a transformers folder or hub name.")
    if saved_model is not None and dump_dir is None:
        tensorflow_paths.require()
        from torch_npu.tensorflow.saved_model import write as write_signature

        write_signature(saved_model, path, source_map, signature, {} if dimensions is None else dimensions)
        return
    if signature is not None and saved_model is None:
        raise TypeError("signature is for a TensorFlow SavedModel.")
    if isinstance(exported_program, str | os.PathLike) and is_onnx(exported_program):
        from torch_npu.onnx import compilation, source_model, stages

        source = source_model.SourceModel(exported_program, dimensions, dump=stages.StageDump(dump_dir))
        compilation.write(source, path, source_map)
        return
    if dimensions is not None or dump_dir is not None:
        raise TypeError("dimensions and dump_dir are for an .onnx file. torch.export.export takes dynamic_shapes.")
    if is_language and isinstance(exported_program, str | os.PathLike):
        from torch_npu.language.compilation import write

        write(exported_program, path, source_map, context, weights, cache)
        return
    from torch_npu.deploy import writer

    entries: Mapping[str, Any]
    entries = exported_program if isinstance(exported_program, Mapping) else {"forward": exported_program}
    if not entries:
        raise ValueError("The dictionary of programs to export is empty.")
    for name, program in entries.items():
        _check_entry(name, program)
    hiding.name_device()
    writer.write(entries, path, source_map)


def load(path: ModelSource) -> LoadedModel:
    """Verifies a ``.npu`` file, and puts its model on the current NPU. Raises ``RuntimeError`` if it is damaged.

    ``path`` may also be the file's bytes, or an open binary file. The weights are then copied. Given a path, weights of
    16 MiB or more are mapped: they are copied if the file is written to, unless only another user can write it.
    """
    check_available()
    model = LoadedModel(path)
    described = description.find(model._model.entries) if "prefill" in model else None
    return model if described is None else LoadedLanguageModel(model, described)
