"""PyTorch views a buffer, and trains in one: gradients too."""

import gpulease
import torch

from torch_model import allocate, new_model, require_trained, train
from workload import fill_the_buffer, require, require_inside

with gpulease.acquire("1G", wait="20s", device=0) as lease:
    view = lease.view((256, 256), "float32", offset="1M")
    tensors = torch.from_dlpack(view), torch.as_tensor(view, device="cuda")
    require({tensor.data_ptr() for tensor in tensors} == {view.ptr}, "a view was copied")

    with gpulease.use_in_torch(lease):
        model = train(new_model().cuda(), "cuda")
        for parameter in model.parameters():
            require_inside(lease, parameter.data_ptr(), "a weight")
            require_inside(lease, parameter.grad.data_ptr(), "a gradient")
        fill_the_buffer(lease, allocate)
        require_trained(model)
