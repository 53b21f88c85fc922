"""Variables, branches and loops. A loop is unrolled. A branch is chosen while recording, unless it is for a file."""

import copy
from collections.abc import Sequence

import tensorflow as tf

from torch_npu.tensorflow import sizes
from torch_npu.tensorflow.arrays import Array, Held, Known, TensorList, Value
from torch_npu.tensorflow.operators.table import Call, lowers, supports

_MAX_PASSES = 1024

lowers("Identity IdentityN NoOp PreventGradient Snapshot StopGradient", takes_anything=True)(lambda call, *given: given)


def read_variable(variable: Array, dtype: tf.DType, is_shape_fixed: bool) -> Array:
    assert isinstance(variable.origin, Held)
    return variable.builder.array(variable.builder.host.read(variable.origin, dtype, is_shape_fixed))


@lowers("ReadVariableOp", takes_anything=True)
def _read(call: Call, variable: Array) -> Array:
    return read_variable(variable, call["dtype"], call.node.types[0][1].is_fully_defined())


@lowers("Assert", takes_anything=True)
def _assert(call: Call, condition: Array, *shown: Array) -> list[Value]:
    if call.builder.host.is_file and not (isinstance(condition.origin, Known) and condition.sizes() is True):
        call.builder.record("_assert_async.msg", condition, f"the assertion {call.node.name} failed")
    else:
        supports(condition.sizes() is True, "the assertion fails")
    return []


def _truth(condition: Value) -> bool:
    assert isinstance(condition, Array)
    supports(condition.rank == 0 and condition.dtype == tf.bool, "its condition is not one bool")
    return bool(condition.sizes())


@lowers("If StatelessIf", takes_anything=True)
def _if(call: Call, condition: Array, *arguments: Value) -> Sequence[Value]:
    if call.builder.host.is_file and not isinstance(condition.origin, Known):
        return _branch_on_device(call, condition, arguments)
    return call.record_body(call.node.bodies[_truth(condition)], arguments)


def _branch_on_device(call: Call, condition: Array, arguments: Sequence[Value]) -> list[Array]:
    builder = call.builder
    supports(condition.rank == 0 and condition.dtype == tf.bool, "its condition is not one bool")

    def arm(index: int) -> list[Array]:
        # An array keeps the sizes that it is asked for, and those must not outlive the arm.
        own = [copy.copy(each) for each in arguments]
        results = [each for each in call.record_body(call.node.bodies[index], own) if isinstance(each, Array)]
        supports(len(results) == len(call.node.types), "the data decides which list it gives")
        return [Array(builder, each.ref, each.dtype) for each in results]

    test = builder.record("npu::if", condition)
    other = builder.record("npu::else", test, first := arm(1))
    second = arm(0)
    types = [[builder.recorder.type_of(each.ref) for each in results] for results in (first, second)]
    supports(types[0] == types[1], "the data decides between results of different shapes")
    end = builder.record("npu::end", other, second)
    return [builder.computed(end.result(1 + index)) for index in range(len(second))]


@lowers("Case StatelessCase", takes_anything=True)
def _case(call: Call, choice: Array, *arguments: Value) -> list[Value]:
    branches, index = call.node.bodies, choice.integer()
    return call.record_body(branches[index if 0 <= index < len(branches) else -1], arguments)


@lowers("While StatelessWhile", takes_anything=True)
def _while(call: Call, *first: Value) -> list[Value]:
    (test, body), values, passes = call.node.bodies, list(first), 0
    while _truth(call.record_body(test, values)[0]):
        supports((passes := passes + 1) <= _MAX_PASSES, f"it makes more than {_MAX_PASSES:,} passes")
        values = call.record_body(body, values)
    return values


def _items(given: Value) -> tuple[Array | None, ...]:
    supports(isinstance(given, TensorList), "its list is one that TensorFlow made")
    assert isinstance(given, TensorList)
    return given.items


def _whole(items: tuple[Array | None, ...]) -> list[Array]:
    supports(items and None not in items, "it reads an item that was never written")
    return [item for item in items if item is not None]


@lowers("TensorListReserve", takes_anything=True)
def _reserve(call: Call, element_shape: Array, given: Array) -> TensorList:
    supports(0 <= (count := given.integer()) <= _MAX_PASSES, f"its list has more than {_MAX_PASSES:,} items")
    return TensorList((None,) * count)


@lowers("TensorListFromTensor", takes_anything=True)
def _unstack(call: Call, x: Array, element_shape: Array) -> TensorList:
    supports((count := sizes.fixed(x.shape[0])) <= _MAX_PASSES, f"its list has more than {_MAX_PASSES:,} items")
    return TensorList(tuple(x.op("select.int", 0, index) for index in range(count)))


@lowers("TensorListGetItem", takes_anything=True)
def _get_item(call: Call, given: Value, place: Array, element_shape: Array) -> Array:
    items, index = _items(given), place.integer()
    supports(0 <= index < len(items), "its index is outside the list")
    return _whole(items[index : index + 1])[0]


@lowers("TensorListSetItem", takes_anything=True)
def _set_item(call: Call, given: Value, place: Array, item: Array) -> TensorList:
    items, index = _items(given), place.integer()
    may_grow = call.node.attributes.get("resize_if_index_out_of_bounds")
    supports(0 <= index < len(items) + bool(may_grow), "its index is outside the list")
    return TensorList((*items[:index], item, *items[index + 1 :]))


@lowers("TensorListLength", takes_anything=True)
def _length(call: Call, given: Value) -> Array:
    return call.builder.array(Known.of_sizes(len(_items(given)), tf.int32))


@lowers("TensorListStack", takes_anything=True)
def _stack(call: Call, given: Value, element_shape: Array) -> Array:
    return call.builder.call("stack", _whole(_items(given)))
