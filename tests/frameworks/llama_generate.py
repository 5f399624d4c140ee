"""
llama.cpp's llama-completion, from the PATH, decides for itself how many layers fit on the card, and
must put them all there. The model is made here: after any byte, it predicts the next.
"""

import re
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy

from workload import require, require_values

WIDTH, LAYERS, CONTEXT = 512, 8, 16384
TOKENS = [b"<unk>", b"<s>", b"</s>", *(b"<0x%02X>" % byte for byte in range(256))]


def write_model(path):
    model = gguf.GGUFWriter(path, "llama")
    model.add_context_length(CONTEXT)
    model.add_embedding_length(WIDTH)
    model.add_feed_forward_length(WIDTH)
    model.add_block_count(LAYERS)
    model.add_head_count(4)
    model.add_layer_norm_rms_eps(1e-5)
    model.add_tokenizer_model("llama")
    model.add_token_list(TOKENS)
    kinds = gguf.TokenType
    model.add_token_types([kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL] + [kinds.BYTE] * 256)

    # The layers add nothing, so the output matrix sees each token's own embedding.
    model.add_tensor("token_embd.weight", numpy.eye(len(TOKENS), WIDTH, dtype="float16"))
    model.add_tensor("output.weight", numpy.eye(len(TOKENS), WIDTH, -1, dtype="float16"))
    model.add_tensor("output_norm.weight", numpy.ones(WIDTH, "float32"))
    for layer in range(LAYERS):
        for name in "attn_norm", "ffn_norm":
            model.add_tensor(f"blk.{layer}.{name}.weight", numpy.ones(WIDTH, "float32"))
        for name in "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down":
            model.add_tensor(f"blk.{layer}.{name}.weight", numpy.zeros((WIDTH, WIDTH), "float16"))

    model.write_header_to_file()
    model.write_kv_data_to_file()
    model.write_tensors_to_file()
    model.close()


with tempfile.TemporaryDirectory() as folder:
    write_model(Path(folder, "model.gguf"))
    arguments = f"-m model.gguf -c {CONTEXT} -p a -n 7 --temp 0 -no-cnv --no-display-prompt"
    done = subprocess.run(
        ["llama-completion", *arguments.split()],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )

log = done.stderr.decode(errors="replace")
require(done.returncode == 0, f"llama-completion failed: {log[-2000:]}")
on_card = int((re.search(r"offloaded (\d+)/\d+ layers", log) or [0, 0])[1])
print(f"{on_card} of {LAYERS + 1} layers are on the card")
require(on_card == LAYERS + 1, "some were left to the CPU")
require_values([done.stdout.strip() == b"bcdefgh"], lambda: True, f"the text {done.stdout}")
