"""One Llama-style decoder block: RMS norm, rotary positions, grouped-query attention and a gated MLP."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention, silu

WIDTH, HIDDEN, HEAD_SIZE, SHARED_HEADS = 2048, 8192, 64, 8


class LlamaBlock(nn.Module):
    cos: Tensor
    sin: Tensor

    def __init__(self, length: int) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = (nn.RMSNorm(WIDTH, eps=1e-5) for _ in range(2))
        self.query, self.project = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(WIDTH, SHARED_HEADS * HEAD_SIZE, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(WIDTH, HIDDEN, bias=False) for _ in range(2))
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)
        frequencies = 500_000.0 ** -(torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
        angles = torch.outer(torch.arange(length), frequencies).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def rotate(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * self.cos + torch.cat([-second, first], -1) * self.sin

    def forward(self, x: Tensor) -> Tensor:
        normed = self.attention_norm(x)
        q, k, v = (
            layer(normed).unflatten(-1, (-1, HEAD_SIZE)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = scaled_dot_product_attention(
            self.rotate(q), self.rotate(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.project(mixed.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        return x + self.down(silu(self.gate(normed)) * self.up(normed))


def llama_block(batch: int = 1, length: int = 1024) -> tuple[nn.Module, tuple[Tensor, ...]]:
    # Inside a model, a block also passes a gradient on to the block before it.
    return LlamaBlock(length), (torch.randn(batch, length, WIDTH, requires_grad=True),)
