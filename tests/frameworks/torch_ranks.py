"""torchrun starts two ranks of DistributedDataParallel: on a card each, or both on the only one."""

import os
import sys

import torch
import torch.distributed.run

from torch_model import batches, new_model, require_trained, train


def run_rank(rank):
    device = rank % torch.cuda.device_count()
    torch.cuda.set_device(device)
    # NCCL wants a card for each rank, and moves data only with kernels.
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(new_model().cuda(), [device])
    halves = [(images[rank::2], targets[rank::2]) for images, targets in batches()]
    require_trained(train(model, "cuda", halves))
    sys.stdout.write(f"rank {rank} trained on GPU-{torch.cuda.get_device_properties().uuid}\n")
    torch.distributed.destroy_process_group()


if "LOCAL_RANK" in os.environ:
    run_rank(int(os.environ["LOCAL_RANK"]))
else:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torch.distributed.run.main([*rendezvous, "--nproc-per-node=2", *sys.argv])
