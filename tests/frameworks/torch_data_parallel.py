"""DataParallel trains on every card that PyTorch counts."""

import torch

from torch_model import new_model, require_trained, train
from workload import require

require_trained(train(torch.nn.DataParallel(new_model().cuda()), "cuda"))
count = torch.cuda.device_count()
require(all(map(torch.cuda.max_memory_allocated, range(count))), "a card had no replica")
print(f"it trained on {count} of the cards")
