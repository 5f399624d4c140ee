"""Two spawned processes each train, and read a tensor of their parent's through CUDA IPC."""

import torch

from torch_model import new_model, require_trained, train
from workload import require


def child(_, inbox):
    require_trained(train(new_model().cuda(), "cuda"))
    shared = inbox.get()
    require(shared.is_cuda and shared.tolist() == list(range(8)), f"it was sent {shared}")


if __name__ == "__main__":
    tensor = torch.arange(8).cuda()
    outbox = torch.multiprocessing.get_context("spawn").SimpleQueue()
    for _ in range(2):
        outbox.put(tensor)
    torch.multiprocessing.spawn(child, (outbox,), nprocs=2)
    print("both processes trained, and read the shared tensor")
