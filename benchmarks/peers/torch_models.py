"""The real models in PyTorch. Each takes its parameters in the order of workloads.md."""

from collections.abc import Iterator, Sequence
from itertools import islice

import models
import peer
import torch
import torch.nn.functional as F
from models import Dimensions
from torch_runtime import Tensor

Parameters = Iterator[Tensor]


def dense(p: Parameters, x: Tensor) -> Tensor:
    w, bias = next(p), next(p)
    # Inductor makes its own tuned kernel for one row, but only of a product without a bias.
    if torch.compiler.is_compiling() and x.numel() == x.shape[-1]:
        return F.linear(x, w) + bias
    return F.linear(x, w, bias)


def layer_norm(p: Parameters, x: Tensor, epsilon: float = peer.NORM_EPSILON) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], next(p), next(p), epsilon)


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.view(x.shape[0], x.shape[1], heads, -1).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def padding_mask(lengths: Tensor, length: int) -> Tensor:
    """As numbers to add, into which attention would otherwise turn it in every layer."""
    seen = torch.arange(length, device=lengths.device) < lengths.view(-1, 1, 1, 1)
    return torch.where(seen, 0.0, -10_000.0).bfloat16()


def gpt2(
    d: Dimensions,
    p: Parameters,
    tokens: Tensor,
    position: Tensor | None = None,
    caches: Sequence[Tensor] = (),
) -> Tensor:
    """With a position, it decodes one token; `caches` holds each layer's keys and values."""
    table, places, last_norm = next(p), next(p), list(islice(p, 2))
    x = F.embedding(tokens, table) + (places if position is None else F.embedding(position, places))
    mask = None if position is None else padding_mask(position + 1, d.gpt_length)
    for layer in range(d.layers):
        q, k, v = (split_heads(part, d.heads) for part in dense(p, layer_norm(p, x)).chunk(3, -1))
        if position is not None:
            k = caches[2 * layer].index_copy_(2, position, k)
            v = caches[2 * layer + 1].index_copy_(2, position, v)
        y = F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)
        x = x + dense(p, join_heads(y))
        y = F.gelu(dense(p, layer_norm(p, x)), approximate="tanh")
        x = x + dense(p, y)
    return F.linear(layer_norm(iter(last_norm), x), table)


def bert(d: Dimensions, p: Parameters, tokens: Tensor, types: Tensor, lengths: Tensor) -> Tensor:
    words, places, kinds = next(p), next(p), next(p)
    x = F.embedding(tokens, words) + places[: d.bert_length] + F.embedding(types, kinds)
    x = layer_norm(p, x, models.BERT_EPSILON)
    head = iter(list(islice(p, 4)))
    mask = padding_mask(lengths, d.bert_length)
    for _ in range(d.layers):
        q, k, v = (split_heads(dense(p, x), d.heads) for _ in range(3))
        y = join_heads(F.scaled_dot_product_attention(q, k, v, mask))
        x = layer_norm(p, x + dense(p, y), models.BERT_EPSILON)
        y = F.gelu(dense(p, x))
        x = layer_norm(p, x + dense(p, y), models.BERT_EPSILON)
    return dense(head, dense(head, x[:, 0]).tanh())


def conv_norm(p: Parameters, x: Tensor, stride: int = 1) -> Tensor:
    w, gain, bias, mean, variance = islice(p, 5)
    y = F.conv2d(x, w, stride=stride, padding=w.shape[-1] // 2)
    return F.batch_norm(y, mean, variance, gain, bias, w.requires_grad, 0.1, peer.NORM_EPSILON)


def resnet50(d: Dimensions, p: Parameters, images: Tensor) -> Tensor:
    x = F.max_pool2d(conv_norm(p, images.bfloat16(), 2).relu_(), 3, 2, 1)
    head = iter(list(islice(p, 2)))
    for stage, count in enumerate(d.blocks):
        for block in range(count):
            stride = 2 if block == 0 and stage > 0 else 1
            y = conv_norm(p, conv_norm(p, conv_norm(p, x).relu_(), stride).relu_())
            x = y.add_(conv_norm(p, x, stride) if block == 0 else x).relu_()
    return dense(head, F.adaptive_avg_pool2d(x, 1).flatten(1))
