"""The small network that the PyTorch workloads train, and what it should come to."""

import torch
from torch import nn

from workload import STEP_BYTES, require_values


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 14 * 14, 1))


def dataset():
    images = torch.randn(256, 1, 16, 16, generator=torch.Generator().manual_seed(1))
    return torch.utils.data.TensorDataset(images, images[:, :, :4, :4].sum(dim=(2, 3)))


def batches():
    return torch.utils.data.DataLoader(dataset(), batch_size=32)


def new_optimiser(model):
    return torch.optim.SGD(model.parameters(), lr=0.002)


def step(model, optimiser, images, targets):
    optimiser.zero_grad()
    nn.functional.mse_loss(model(images), targets).backward()
    optimiser.step()


def train(model, device, source=None):
    optimiser = new_optimiser(model)
    for images, targets in source or batches():
        step(model, optimiser, images.to(device), targets.to(device))
    return model


def weights(model):
    return torch.cat([parameter.detach().cpu().flatten() for parameter in model.parameters()])


def require_trained(model):
    """It must have moved as it does on the CPU. The changes are small, so they are scaled up."""

    def change(trained):
        return (10 * (weights(trained) - weights(new_model()))).numpy()

    require_values(change(model), lambda: change(train(new_model(), "cpu")), "training")


def allocate():
    return torch.ones(STEP_BYTES, dtype=torch.uint8, device="cuda")
