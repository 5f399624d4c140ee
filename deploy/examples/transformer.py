"""
Trains a small transformer on short sequences, and then on long ones, which need far more memory.
It waits for Enter in between. It is plain PyTorch, and knows nothing of the broker.
"""

import torch
from torch import nn

WORDS, WIDTH, BATCH = 8192, 512, 64


def new_model() -> nn.Module:
    layer = nn.TransformerEncoderLayer(WIDTH, nhead=8, batch_first=True)
    encoder = nn.TransformerEncoder(layer, num_layers=4)
    return nn.Sequential(nn.Embedding(WORDS, WIDTH), encoder, nn.Linear(WIDTH, WORDS)).cuda()


def train(model: nn.Module, optimiser: torch.optim.Optimizer, length: int, steps: int) -> None:
    for _ in range(steps):
        words = torch.randint(WORDS, (BATCH, length), device="cuda")
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(words).flatten(0, 1), words.flatten()).backward()
        optimiser.step()
    gib = torch.cuda.max_memory_reserved() / 2**30
    print(f"{steps} steps on sequences of {length}: PyTorch holds {gib:.1f} GiB", flush=True)


if __name__ == "__main__":
    model = new_model()
    optimiser = torch.optim.AdamW(model.parameters())
    train(model, optimiser, length=64, steps=20)
    input()
    train(model, optimiser, length=512, steps=20)
