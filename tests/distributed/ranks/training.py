"""DDP, FSDP2, tensor parallelism and checkpoints, with one NPU for each rank."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from checking import FOLDER, RANK, TIMEOUT, run_checks
from replicas import Model, assert_matches_one_process, backward, sharded, train, whole
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

import torch_npu


def replicated(with_unused=False, **options):
    """Rank 1 starts from other weights, which DDP must replace."""
    return DistributedDataParallel(Model(seed=RANK, with_unused=with_unused), device_ids=[RANK], **options)


def check_ddp():
    for options in ({}, {"gradient_as_bucket_view": True}, {"static_graph": True}, {"bucket_cap_mb": 1e-5}):
        model = replicated(**options)
        train(model)
        assert_matches_one_process(model)


def check_ddp_with_unused_parameters():
    model = replicated(with_unused=True, find_unused_parameters=True)
    train(model)
    assert model.module.unused.weight.grad is None
    assert_matches_one_process(model, with_unused=True)


def check_ddp_accumulates_under_no_sync():
    def in_two_halves(model, batch):
        with model.no_sync():
            (model(batch[:2]).square().mean() / 2).backward()
        (model(batch[2:]).square().mean() / 2).backward()

    model = replicated()
    train(model, backward=in_two_halves)
    assert_matches_one_process(model)


def check_ddp_with_a_communication_hook():
    model = replicated()
    model.register_comm_hook(None, fp16_compress_hook)
    train(model)
    assert_matches_one_process(model, tolerance=1e-3)


def check_synchronized_batch_norm():
    def step(norm, batch):
        batch = batch.npu().requires_grad_()
        output = norm(batch)
        output.tanh().sum().backward()
        return output, batch.grad

    batch, rows = torch.randn(8, 3, 5, generator=torch.Generator().manual_seed(2)), [slice(0, 3), slice(3, 8)][RANK]
    alone, together = torch.nn.BatchNorm1d(3).npu(), torch.nn.SyncBatchNorm(3).npu()
    with torch_npu.fallback_policy("error"):
        torch.testing.assert_close(step(together, batch[rows]), [result[rows] for result in step(alone, batch)])
    for parameter, expected in zip(together.parameters(), alone.parameters(), strict=True):
        dist.all_reduce(parameter.grad)
        torch.testing.assert_close(parameter.grad, expected.grad)
    torch.testing.assert_close(together.state_dict(), alone.state_dict())


def check_fsdp2():
    model = sharded(Model())
    train(model)
    assert model.layers[0].weight.to_local().shape == (5 - RANK, 6)
    assert_matches_one_process(model)


def check_fsdp2_in_mixed_precision():
    model = sharded(Model(), mp_policy=MixedPrecisionPolicy(param_dtype=torch.bfloat16))
    train(model)
    assert_matches_one_process(model, tolerance=1e-2)


def check_fsdp2_with_a_divide_factor():
    model = sharded(Model())
    for module in (model.layers[0], model.layers[3], model):
        module.set_gradient_divide_factor(4.0)
    train(model, backward=lambda model, batch: [backward(model, batch) for _ in range(2)])
    assert_matches_one_process(model)


def check_dtensors_are_redistributed():
    mesh, host = init_device_mesh("npu", (2,)), torch.arange(24.0).view(4, 6)
    rows = distribute_tensor(host.npu(), mesh, [Shard(0)])
    columns = rows.redistribute(placements=[Shard(1)])
    assert torch.equal(columns.to_local().cpu(), host.chunk(2, dim=1)[RANK])
    assert torch.equal((columns @ columns.t()).redistribute(placements=[Replicate()]).to_local().cpu(), host @ host.t())


def check_checkpoint_restores_shards_and_optimizer():
    def state_of(model, optimizer):
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

    def tensors_of(model, optimizer):
        momenta = [optimizer.state[each]["momentum_buffer"] for each in model.parameters()]
        return whole([*model.parameters(), *model.buffers(), *momenta])

    model = sharded(Model())
    optimizer = train(model)
    checkpoint.save(state_of(model, optimizer), checkpoint_id=FOLDER / "saved")
    checkpoint.async_save(state_of(model, optimizer), checkpoint_id=FOLDER / "saved_async").result()
    for name in ("saved", "saved_async"):
        fresh = sharded(Model(seed=5))
        fresh_optimizer = torch.optim.SGD(fresh.parameters(), lr=0.05, momentum=0.9)
        state = state_of(fresh, fresh_optimizer)
        checkpoint.load(state, checkpoint_id=FOLDER / name)
        set_state_dict(fresh, fresh_optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        torch.testing.assert_close(tensors_of(fresh, fresh_optimizer), tensors_of(model, optimizer), rtol=0, atol=0)


torch.npu.set_device(RANK)
dist.init_process_group("gloo", timeout=TIMEOUT)
run_checks(globals())
dist.destroy_process_group()
