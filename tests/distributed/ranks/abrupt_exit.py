"""Ends right after a backward pass and with collectives under way, and never destroys its group."""

import torch
import torch.distributed as dist

dist.init_process_group()
torch.npu.set_device(dist.get_rank())
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4).npu())
model(torch.ones(2, 4, device="npu")).sum().backward()
print("reached the end")
for _ in range(4):
    dist.all_reduce(torch.ones(1 << 20, device="npu"), async_op=True)
