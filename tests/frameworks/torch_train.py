"""PyTorch trains with the allocator that the variant names, fed by forked DataLoader workers."""

import os

from workload import MIB, meet_the_cap, options, require

ALLOCATORS = {
    "native": "backend:native",
    "expandable": "expandable_segments:True",
    "async": "backend:cudaMallocAsync",
}


def main():
    os.environ.pop("PYTORCH_ALLOC_CONF", None)
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = ALLOCATORS[options.variant]
    import torch

    from torch_model import allocate, dataset, new_model, require_trained, train

    torch.backends.cudnn.benchmark = True

    def train_once():
        model = new_model().cuda()
        loader = torch.utils.data.DataLoader(
            dataset(), 32, num_workers=2, pin_memory=True, multiprocessing_context="fork"
        )
        require_trained(train(model, "cuda", loader))
        require(all(each.grad.is_cuda for each in model.parameters()), "a gradient is missing")

    train_once()
    backend = torch.cuda.get_allocator_backend()
    print(f"PyTorch {torch.__version__} with the {backend} allocator")
    require((options.variant == "async") == (backend != "native"), "that is the wrong allocator")
    if options.variant == "expandable":
        segments = torch.cuda.memory_snapshot()
        require(any(each["is_expandable"] for each in segments), "no segment is expandable")

    print(f"its properties show {torch.cuda.get_device_properties(0).total_memory // MIB} MiB")
    meet_the_cap(torch.cuda.mem_get_info()[1], allocate)
    train_once()


if __name__ == "__main__":
    main()
