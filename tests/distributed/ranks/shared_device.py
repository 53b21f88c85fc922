"""Both ranks on npu:0, as when there is one device."""

import torch
import torch.distributed as dist
from checking import RANK, TIMEOUT, run_checks
from replicas import Model, assert_matches_one_process, sharded, train
from torch.nn.parallel import DistributedDataParallel


def check_ddp():
    model = DistributedDataParallel(Model(seed=RANK))
    train(model)
    assert_matches_one_process(model)


def check_fsdp2():
    model = sharded(Model())
    train(model)
    assert model.layers[0].weight.device == torch.device("npu", 0)
    assert_matches_one_process(model)


dist.init_process_group("gloo", timeout=TIMEOUT)
run_checks(globals())
dist.destroy_process_group()
