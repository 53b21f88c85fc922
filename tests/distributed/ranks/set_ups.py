"""The ways in which scripts create their groups."""

import contextlib
import itertools

import torch
import torch.distributed as dist
from checking import FOLDER, RANK, TIMEOUT, run_checks
from replicas import Model, assert_matches_one_process, sharded, train
from torch.distributed.device_mesh import init_device_mesh

DEVICE = torch.device("npu", RANK)
numbers = itertools.count()


@contextlib.contextmanager
def world(*backend, **options):
    store = dist.FileStore(str(FOLDER / f"store{next(numbers)}"), 2)
    dist.init_process_group(*backend, store=store, rank=RANK, world_size=2, timeout=TIMEOUT, **options)
    try:
        yield
    finally:
        dist.destroy_process_group()


def assert_serves_both_devices(group=None):
    for device in (DEVICE, "cpu"):
        tensor = torch.tensor([RANK + 1.0], device=device)
        dist.all_reduce(tensor, group=group)
        assert tensor.item() == 3
    dist.barrier(group)


def check_names_of_gloo():
    for backend in ([], ["gloo"], ["hccl"], ["nccl"]):
        with world(*backend):
            assert dist.get_backend() == ("nccl" if backend == ["nccl"] and dist.is_nccl_available() else "gloo")
            if dist.get_backend() == "gloo":
                assert_serves_both_devices()
                assert_serves_both_devices(dist.new_group(backend="hccl"))
                dist.monitored_barrier()


def check_a_backend_for_each_device():
    for backend in ("cpu:gloo,npu:gloo", "cpu:gloo,npu:hccl"):
        with world(backend):
            assert_serves_both_devices()


def check_device_id():
    for backend in ([], ["gloo"], ["hccl"]):
        with world(*backend, device_id=DEVICE):
            assert dist.group.WORLD.bound_device_id == DEVICE
            assert_serves_both_devices()
            assert (dist.new_group([1]) == dist.GroupMember.NON_GROUP_MEMBER) == (RANK == 0)
            assert_serves_both_devices(dist.new_group())


def check_two_dimensional_mesh():
    torch.npu.set_device(DEVICE)
    for options in ({}, {"device_id": DEVICE}):
        with world(**options):
            mesh = init_device_mesh("npu", (2, 1), mesh_dim_names=("replicate", "shard"))
            model = sharded(Model(), mesh=mesh)
            train(model)
            assert_matches_one_process(model)


def check_accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator()
    assert accelerator.distributed_type == "MULTI_NPU"
    assert accelerator.device == DEVICE
    model = accelerator.prepare(Model(seed=RANK))
    train(model, backward=lambda model, batch: accelerator.backward(model(batch).square().mean()))
    assert_matches_one_process(model)
    assert accelerator.gather(torch.tensor([RANK], device=DEVICE)).tolist() == [0, 1]
    accelerator.wait_for_everyone()
    accelerator.end_training()


run_checks(globals())
