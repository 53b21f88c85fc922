"""The sizes that a model leaves to its inputs, and the bounds that a user gives them."""

from collections.abc import Mapping, Sequence

from onnx import GraphProto, TensorShapeProto

from torch_npu._sizes.bounds import Bound, Dimension, applied
from torch_npu.onnx.reading import graphs

_NAMELESS = ("", "?", "None", "-1")  # Two axes that are called one of these need not be equal.

Shapes = Mapping[int | str, Sequence[int]]  # By the place or the name of each input.


def _open_axes(graph: GraphProto) -> list[tuple[TensorShapeProto.Dimension, int]]:
    """Gives each a name."""
    axes = []
    for value in graphs.fed_inputs(graph):
        for index, axis in enumerate(value.type.tensor_type.shape.dim):
            if not axis.HasField("dim_value") or axis.dim_value < 0:
                axis.dim_param = f"{value.name}[{index}]" if axis.dim_param in _NAMELESS else axis.dim_param
                axes.append((axis, index))
    return axes


def bind(graph: GraphProto, bounds: Mapping[str, Bound]) -> list[Dimension]:
    """Writes the sizes that are fixed, and the names of those that are equal, into the graph's inputs."""
    axes = _open_axes(graph)
    leading = {axis.dim_param for axis, index in axes if index == 0}
    found = applied({axis.dim_param: Dimension(axis.dim_param, axis.dim_param in leading) for axis, _ in axes}, bounds)
    for axis, _ in axes:
        dimension = found[axis.dim_param]
        if dimension.least == dimension.most:
            axis.dim_value = dimension.least
        else:
            axis.dim_param = dimension.name
    return [dimension for name, dimension in found.items() if name == dimension.name]


def sizes_from_shapes(graph: GraphProto, shapes: Shapes) -> dict[str, int]:
    """The dimensions that give its inputs these shapes. An input of unknown rank takes its shape as it is."""
    inputs, sizes = graphs.fed_inputs(graph), dict[str, int]()
    if len(shapes) != len(inputs):
        raise ValueError(f"The model has {len(inputs)} inputs, but {len(shapes)} shapes were given.")
    _open_axes(graph)
    for index, value in enumerate(inputs):
        if (shape := shapes.get(index, shapes.get(value.name))) is None:
            raise ValueError(f"The input {value.name!r} is missing. The inputs are {[each.name for each in inputs]}.")
        declared = value.type.tensor_type.shape
        if not value.type.tensor_type.HasField("shape"):
            declared.CopyFrom(TensorShapeProto(dim=[{"dim_value": size} for size in shape]))
        wanted = [
            sizes.setdefault(axis.dim_param, size) if axis.dim_param else axis.dim_value
            for axis, size in zip(declared.dim, shape, strict=False)
        ]
        if wanted != list(shape) or len(declared.dim) != len(shape):
            takes = ", ".join(axis.dim_param or str(axis.dim_value) for axis in declared.dim)
            raise ValueError(f"The input {value.name!r} cannot have the shape {list(shape)}. It takes [{takes}].")
    return sizes
