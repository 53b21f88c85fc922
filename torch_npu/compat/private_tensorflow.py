"""What the TensorFlow front end needs of TensorFlow's private parts. Importing this imports TensorFlow."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.function.trace_type import default_types
from tensorflow.python import pywrap_tfe
from tensorflow.python.autograph.impl import api as autograph
from tensorflow.python.eager import context, execute, record
from tensorflow.python.eager.polymorphic_function import (
    atomic_function,
    function_type_utils,
    polymorphic_function,
    tracing_compilation,
)
from tensorflow.python.framework import op_def_registry

not_recording = record.stop_recording


def is_stateful(op: tf.Operation) -> bool:
    return bool(op._is_stateful)


def is_stateful_type(op: str) -> bool:
    return bool(getattr(op_def_registry.get(op), "is_stateful", False))


def called_graph(caller: tf.Graph, name: str) -> tf.Graph:
    """The graph that was traced has the lines of its ops. It is taken apart once its ``tf.function`` has gone."""
    function = caller._get_function(name)
    traced = function._cached_graph
    return traced if hasattr(traced, "outputs") else atomic_function.to_func_graph(function)


def _eager_attribute(value: Any) -> object:
    if isinstance(value, list):
        return [_eager_attribute(each) for each in value]
    if isinstance(value, tf.DType):
        return value.as_datatype_enum
    if type(value).__name__ == "TensorShapeProto":
        return None if value.unknown_rank else tf.TensorShape(value).as_list()
    return value


def eager_op(name: str, attributes: Mapping[str, object], outputs: int) -> Callable[[list[tf.Tensor]], list[tf.Tensor]]:
    """Runs any op on a flat list of inputs, with attributes as ``Operation.get_attr`` gives them."""
    flat = tuple(part for key, value in attributes.items() for part in (key, _eager_attribute(value)))
    return lambda inputs: execute.quick_execute(name.encode(), outputs, inputs, flat, context.context()) or []


def variable_reader(dtypes: Sequence[tf.DType]) -> Callable[[list[tf.Tensor]], list[tf.Tensor]]:
    """Reads many handles at once, in a sixth of the time that one by one would take."""
    return eager_op("_ReadVariablesOp", {"N": len(dtypes), "dtypes": list(dtypes)}, len(dtypes))


def canonical_arguments(function: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> tuple[Any, Any]:
    """With the defaults of a ``tf.function``, and converted as its input signature says."""
    bound = function_type_utils.canonicalize_function_inputs(
        args, kwargs, function._function_type, function._default_values, function._is_pure
    )
    return bound.args, bound.kwargs


def flat_inputs(concrete: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> list[tf.Tensor]:
    """A tensor for each input of the graph."""
    bound = function_type_utils.canonicalize_function_inputs(args, kwargs, concrete.function_type)
    return [*concrete.function_type.unpack_inputs(bound), *concrete.captured_inputs]


def is_tape_recording() -> bool:
    return bool(record.could_possibly_record())


def is_second_trace_for_variables(options: Any) -> bool:
    """A function that creates variables is traced once more, with that forbidden."""
    return bool(options.scope_type == tracing_compilation.ScopeType.NO_VARIABLE_CREATION)


def parameter_types(function_type: Any) -> dict[str, Any]:
    return {name: parameter.type_constraint for name, parameter in function_type.parameters.items()}


def parts_of(kind: Any) -> tuple[str, dict[str, Any]] | None:
    """If the type of an argument is a container's: its name, and the types inside by their subscripts."""
    if isinstance(kind, default_types.List | default_types.Tuple):
        components = getattr(kind, "components_tuple", kind).components
        return type(kind).__name__.lower(), {f"[{index}]": each for index, each in enumerate(components)}
    if isinstance(kind, default_types.Dict):
        return "dict", {f"[{key!r}]": each for key, each in kind.mapping.items()}
    if isinstance(kind := getattr(kind, "named_attributes", kind), default_types.NamedTuple):
        fields = zip(kind.attribute_names, kind.attributes.components, strict=True)
        return kind.type_name, {f".{name}": each for name, each in fields}
    return None


def python_value(kind: Any) -> tuple[object] | None:
    """If the type of an argument is one Python object, that. It is None if it has been freed."""
    if isinstance(kind, default_types.Weakref):
        return (kind._ref(),)
    return (kind.value,) if isinstance(kind, default_types.Literal) else None


def is_by_identity(kind: Any) -> bool:
    return isinstance(kind, default_types.Weakref)


def earlier_traces(options: Any) -> list[Any]:
    return list(options.function_cache.values())


@contextlib.contextmanager
def _wrapped(owner: object, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, args, kwargs))
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextlib.contextmanager
def watch(
    on_call: Callable[[Any, Callable[[], Any], tuple[Any, ...], dict[str, Any]], Any],
    on_trace: Callable[[Any, Any, Callable[[], Any]], Any],
    on_choice: Callable[[Any], None],
    on_conversion: Callable[[Any, dict[tuple[str, int], tuple[str, int]]], None],
    on_op: Callable[[str], None],
) -> Iterator[None]:
    """TensorFlow counts traces, but tells nobody of them.

    ``on_call(function, proceed, args, kwargs)`` stands in for each call of a ``tf.function``, and
    ``on_trace(function type, options, proceed)`` for each trace. ``on_choice`` is given the concrete function that was
    found or made for a call. ``on_conversion`` is given each function that AutoGraph rewrites, with the line that each
    new line came from. ``on_op`` is given the type of each op that is about to run eagerly.
    """

    def call(original: Any, args: Any, kwargs: Any) -> Any:
        return on_call(args[0], lambda: original(*args, **kwargs), args[1:], kwargs)

    def trace(original: Any, args: Any, kwargs: Any) -> Any:
        function_type, _, _, options = args
        return (
            original(*args)
            if options.function_cache is None
            else on_trace(function_type, options, lambda: original(*args))
        )

    def choose(original: Any, args: Any, kwargs: Any) -> Any:
        on_choice(concrete := original(*args, **kwargs))
        return concrete

    def convert(original: Any, args: Any, kwargs: Any) -> Any:
        converted = original(*args, **kwargs)
        lines = {tuple(new): (old.loc.filename, old.loc.lineno) for new, old in converted.ag_source_map.items()}
        on_conversion(args[0], lines)
        return converted

    def run_op(place: int, original: Any, args: Any, kwargs: Any) -> Any:
        on_op(tf.compat.as_str(args[place]))
        return original(*args, **kwargs)

    with (
        _wrapped(pywrap_tfe, "TFE_Py_FastPathExecute", functools.partial(run_op, 1)),
        _wrapped(pywrap_tfe, "TFE_Py_Execute", functools.partial(run_op, 2)),
        _wrapped(polymorphic_function.Function, "__call__", call),
        _wrapped(tracing_compilation, "_create_concrete_function", trace),
        _wrapped(tracing_compilation, "_maybe_define_function", choose),
        _wrapped(autograph, "_convert_actual", convert),
    ):
        yield
