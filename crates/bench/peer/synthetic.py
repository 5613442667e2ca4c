"""Writes a random EXL3 checkpoint with DeepSeek-V4-Flash's shapes, which both engines can load.

Routed experts take 3 bits a weight, the other projections 5, and the head 6.
"""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file

TINY = Path(__file__).resolve().parents[3] / "fixtures" / "tiny"
MARKERS = {"mcg": 0xCBAC1FED, "mul1": 0x83DCD12D}
HIDDEN, VOCABULARY, INTERMEDIATE, RANK, HEADS, GROUPS, TOP_K = 4096, 129280, 2048, 1024, 64, 8, 6
STAGES, TAPS, BLOCK, MARKOV_RANK, NOISE_TOKEN = 3, 3, 5, 256, 128799


def normal(*shape: int, deviation: float = 1.0) -> torch.Tensor:
    return deviation * torch.randn(*shape, device="cuda")


class Shards:
    """Collects tensors and writes them a file at a time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tensors: dict[str, torch.Tensor] = {}
        self.linears: list[str] = []

    def flush(self, name: str) -> None:
        save_file({key: value.cpu() for key, value in self.tensors.items()}, self.folder / f"{name}.safetensors")
        self.tensors.clear()

    def linear(self, name: str, inputs: int, outputs: int, bits: int) -> None:
        shape = (inputs // 16, outputs // 16, 16 * bits)
        self.tensors[f"{name}.trellis"] = torch.randint(-(2**15), 2**15, shape, dtype=torch.int16, device="cuda")
        self.tensors[f"{name}.suh"] = (normal(inputs).sign() / inputs**0.5).half()
        self.tensors[f"{name}.svh"] = normal(outputs).sign().half()
        self.linears.append(name)

    def norm(self, name: str, width: int) -> None:
        self.tensors[f"{name}.weight"] = torch.ones(width, dtype=torch.bfloat16)

    def mixer(self, name: str, mixes: int, scales: int) -> None:
        self.tensors[f"{name}_fn"] = normal(mixes, 4 * HIDDEN, deviation=0.005)
        self.tensors[f"{name}_base"] = normal(mixes)
        self.tensors[f"{name}_scale"] = torch.ones(scales)

    def mlp(self, name: str, bits: int) -> None:
        self.linear(f"{name}.w1", HIDDEN, INTERMEDIATE, bits)
        self.linear(f"{name}.w2", INTERMEDIATE, HIDDEN, bits)
        self.linear(f"{name}.w3", HIDDEN, INTERMEDIATE, bits)

    def compressor(self, name: str, width: int, ratio: int) -> None:
        span = 2 * width if ratio == 4 else width
        self.linear(f"{name}.wkv", HIDDEN, span, 5)
        self.linear(f"{name}.wgate", HIDDEN, span, 5)
        self.tensors[f"{name}.ape"] = normal(ratio, span)
        self.norm(f"{name}.norm", width)

    def attention(self, name: str, ratio: int) -> None:
        self.linear(f"{name}.wq_a", HIDDEN, RANK, 5)
        self.linear(f"{name}.wq_b", RANK, HEADS * 512, 5)
        self.linear(f"{name}.wkv", HIDDEN, 512, 5)
        for group in range(GROUPS):
            self.linear(f"{name}.wo_a.slice.{group}", HEADS * 512 // GROUPS, RANK, 5)
        self.linear(f"{name}.wo_b", GROUPS * RANK, HIDDEN, 5)
        self.norm(f"{name}.q_norm", RANK)
        self.norm(f"{name}.kv_norm", 512)
        self.tensors[f"{name}.attn_sink"] = normal(HEADS)
        if ratio:
            self.compressor(f"{name}.compressor", 512, ratio)
        if ratio == 4:
            self.compressor(f"{name}.indexer.compressor", 128, ratio)
            self.linear(f"{name}.indexer.wq_b", RANK, HEADS * 128, 5)
            self.tensors[f"{name}.indexer.weights_proj.weight"] = normal(HEADS, HIDDEN, deviation=1 / 64).bfloat16()

    def experts(self, name: str, count: int, is_hashed: bool) -> None:
        self.tensors[f"{name}.gate.weight"] = normal(count, HIDDEN, deviation=1 / 64).bfloat16()
        if is_hashed:
            self.tensors[f"{name}.gate.tid2eid"] = normal(VOCABULARY, count).topk(TOP_K).indices
        else:
            self.tensors[f"{name}.gate.bias"] = torch.zeros(count)
        self.mlp(f"{name}.shared_experts", 5)
        for expert in range(count):
            self.mlp(f"{name}.experts.{expert}", 3)

    def layer(self, name: str, ratio: int, experts: int, is_hashed: bool) -> None:
        for part in ("attn", "ffn"):
            self.mixer(f"{name}.hc_{part}", 24, 3)
            self.norm(f"{name}.{part}_norm", HIDDEN)
        self.attention(f"{name}.attn", ratio)
        self.experts(f"{name}.ffn", experts, is_hashed)
        self.flush(name)

    def drafter(self, experts: int) -> None:
        last = f"mtp.{STAGES - 1}"
        self.linear("mtp.0.main_proj", TAPS * HIDDEN, HIDDEN, 5)
        self.norm("mtp.0.main_norm", HIDDEN)
        self.mixer(f"{last}.hc_head", 4, 1)
        self.norm(f"{last}.norm", HIDDEN)
        self.tensors[f"{last}.markov_head.markov_w1.weight"] = normal(VOCABULARY, MARKOV_RANK).bfloat16()
        self.tensors[f"{last}.markov_head.markov_w2.weight"] = normal(VOCABULARY, MARKOV_RANK, deviation=1 / 16).half()
        self.tensors[f"{last}.confidence_head.proj.weight"] = normal(1, HIDDEN + MARKOV_RANK, deviation=1 / 64).half()
        for stage in range(STAGES):
            self.layer(f"mtp.{stage}", 0, experts, False)


def write(folder: Path, layers: int, experts: int, hash_layers: int, has_drafter: bool) -> None:
    """Makes `folder`/mcg and `folder`/mul1, which share their weights through hard links."""
    ratios = [0, 0, *[4, 128] * layers][:layers]
    shards = Shards(folder / "weights")
    shards.folder.mkdir(parents=True)
    torch.manual_seed(0)
    shards.tensors["embed.weight"] = normal(VOCABULARY, HIDDEN).bfloat16()
    shards.mixer("hc_head", 4, 1)
    shards.norm("norm", HIDDEN)
    shards.linear("head", HIDDEN, VOCABULARY, 6)
    shards.flush("ends")
    for index, ratio in enumerate(ratios):
        shards.layer(f"layers.{index}", ratio, experts, index < hash_layers)
    if has_drafter:
        shards.drafter(experts)

    config = json.loads((TINY / "config.json").read_text())
    del config["quantization_config"]
    config.update(vocab_size=VOCABULARY, hidden_size=HIDDEN, num_hidden_layers=layers, compress_ratios=ratios)
    config.update(num_attention_heads=HEADS, q_lora_rank=RANK, o_groups=GROUPS, o_lora_rank=RANK)
    config.update(index_n_heads=HEADS, index_topk=512, moe_intermediate_size=INTERMEDIATE, swiglu_limit=10.0)
    config.update(n_routed_experts=experts, num_experts_per_tok=TOP_K, num_hash_layers=hash_layers)
    if has_drafter:
        config.update(dspark_block_size=BLOCK, dspark_markov_rank=MARKOV_RANK, dspark_noise_token_id=NOISE_TOKEN)
        config.update(dspark_target_layer_ids=list(range(layers - TAPS, layers)), compress_ratios=ratios + [0] * STAGES)
    tokenizer = json.loads((TINY / "tokenizer.json").read_text())
    words = tokenizer["model"]["vocab"]
    words.update({f"w{token}x": token for token in range(len(words), VOCABULARY)})
    for codebook, value in MARKERS.items():
        checkpoint = folder / codebook
        checkpoint.mkdir()
        for shard in shards.folder.iterdir():
            (checkpoint / shard.name).hardlink_to(shard)
        markers = {f"{name}.{codebook}": marker(value) for name in shards.linears}
        save_file(markers, checkpoint / "markers.safetensors")
        (checkpoint / "config.json").write_text(json.dumps(config))
        (checkpoint / "tokenizer.json").write_text(json.dumps(tokenizer))


def marker(value: int) -> torch.Tensor:
    return torch.tensor(value, dtype=torch.uint32).view(torch.int32)
