"""Takes all that is free on the card, as some inference servers do, and keeps it until Enter."""

import torch

free_bytes, _ = torch.cuda.mem_get_info()
hoard = torch.empty(free_bytes - (64 << 20), dtype=torch.uint8, device="cuda")
print(f"took {hoard.nbytes / 2**30:.1f} GiB, which is all that was free", flush=True)
input()
