"""
For the benchmarks: trains ResNet-50 or GPT-2 with AdamW. Each line of stdin is a number of steps,
and is answered with their median time in microseconds and the most that PyTorch has reserved.
"""

import os
import statistics
import sys
import time

import torch

from workload import options


def resnet50():
    import torchvision

    model = torchvision.models.resnet50().cuda()
    images = torch.zeros(64, 3, 224, 224, device="cuda")
    labels = torch.zeros(64, dtype=torch.long, device="cuda")
    return model, lambda: torch.nn.functional.cross_entropy(model(images), labels)


def gpt2():
    os.environ |= {"HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "0"}
    import transformers

    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    tokens = torch.zeros(8, 512, dtype=torch.long, device="cuda")
    return model, lambda: model(tokens, labels=tokens).loss


def step_us():
    start = time.perf_counter()
    optimiser.zero_grad()
    loss().backward()
    optimiser.step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6


model, loss = {"ResNet-50": resnet50, "GPT-2": gpt2}[options.variant]()
optimiser = torch.optim.AdamW(model.parameters())
print("ready")
for line in sys.stdin:
    print(statistics.median(step_us() for _ in range(int(line))), torch.cuda.max_memory_reserved())
