"""llama.cpp as a peer: its Q4_0 file of a Llama checkpoint, and its speed and perplexity."""

import json
import re
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

NORMAL_TOKEN, CONTROL_TOKEN = 1, 3


def interleave_rotary_halves(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Transformers rotates a head's two halves against each other, and llama.cpp its neighbours."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def add_vocabulary(writer: Any, tokenizer: Any) -> None:
    description = json.loads(tokenizer.backend_tokenizer.to_str())
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    special = {token["content"] for token in description["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([CONTROL_TOKEN if one in special else NORMAL_TOKEN for one in tokens])
    writer.add_token_merges([" ".join(pair) for pair in description["model"]["merges"]])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)


def write_gguf(checkpoint: str, path: Path) -> None:
    """Writes a checkpoint of SmolLM's family in float32. conda-forge's build has no converter."""
    import gguf
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(checkpoint).float()
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_theta)
    add_vocabulary(writer, AutoTokenizer.from_pretrained(checkpoint))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, parameter in model.named_parameters():  # A tied head is not among these.
        weights = parameter.detach().numpy()
        if (layer := name.split(".")[-2]) in heads:
            weights = interleave_rotary_halves(weights, heads[layer])
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp:
    def __init__(self, programs: Path, checkpoint: str, work: Path) -> None:
        self.programs = programs
        self.model = work / "q4_0.gguf"
        if not self.model.exists():
            write_gguf(checkpoint, floats := work / "f32.gguf")
            self.run("llama-quantize", floats, self.model, "Q4_0")
            floats.unlink()
        self.megabytes = self.model.stat().st_size / 1e6

    def run(self, program: str, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [str(word) for word in (self.programs / program, *arguments)]
        return subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")

    def tokens_per_second(self, threads: int, past: int, prompt: int, generated: int) -> float:
        flags = ("-t", threads, "-d", past, "-p", prompt, "-n", generated, "-r", 2, "-o", "json")
        (result,) = json.loads(self.run("llama-bench", "-m", self.model, *flags).stdout)
        return float(max(result["samples_ts"]))

    def perplexity(self, text: Path, chunk: int, chunks: int, threads: int) -> float:
        flags = ("-f", text, "-c", chunk, "-b", chunk, "--chunks", chunks, "-t", threads)
        result = self.run("llama-perplexity", "-m", self.model, *flags)
        return float(
            re.findall(r"Final estimate: PPL = ([\d.]+)", result.stdout + result.stderr)[0]
        )
