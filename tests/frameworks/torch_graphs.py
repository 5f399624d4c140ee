"""A whole training step is captured as a CUDA graph, and replayed for each batch."""

import torch

from torch_model import allocate, batches, new_model, new_optimiser, require_trained, step
from workload import meet_the_cap, require

model = new_model().cuda()
optimiser = new_optimiser(model)
first, *rest = batches()
inputs = [tensor.cuda() for tensor in first]

# The first step is the warm-up that a capture needs.
side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    step(model, optimiser, *inputs)
torch.cuda.current_stream().wait_stream(side)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    step(model, optimiser, *inputs)
    targets_seen = inputs[1].clone()

meet_the_cap(torch.cuda.mem_get_info()[1], allocate)
for batch in rest:
    for place, tensor in zip(inputs, batch, strict=True):
        place.copy_(tensor)
    graph.replay()
    require(targets_seen.cpu().equal(batch[1]), "a replay did not see its batch")
require_trained(model)
print(f"the graph was replayed {len(rest)} times")
