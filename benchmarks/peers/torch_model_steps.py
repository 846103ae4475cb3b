"""The steps of the real models in PyTorch: training, inference and decoding."""

import os
import warnings
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import models
import numpy as np
import peer
import torch
import torch._inductor.config
import torch.nn.functional as F
import torch_models
from models import Dimensions
from peer import Arrays, Function
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_runtime import FILTER_AXES, Tensor, binder, compiled, device, load

NETWORKS: dict[str, Function] = {
    "gpt2": torch_models.gpt2,
    "bert": torch_models.bert,
    "resnet50": torch_models.resnet50,
}
ATTENTIONS = os.environ.get("BENCH_ATTENTION", "cudnn,flash,efficient").split(",")


def attention_seconds(d: Dimensions, name: str, captured: bool) -> float:
    """The time of one attention as the workload has it, with its gradient if that trains."""
    trains, causal = name.endswith("train"), name == "gpt2_train"
    batch, queries, keys = {
        "gpt2_train": (d.gpt_batch, d.gpt_length, d.gpt_length),
        "gpt2_decode": (1, 1, d.gpt_length),
    }.get(name, (d.bert_batch, d.bert_length, d.bert_length))
    q, k, v, dy = (
        torch_models.split_heads(
            torch.randn(batch, n, d.width, device=device()).bfloat16(), d.heads
        )
        for n in (queries, keys, keys, queries)
    )
    lengths = torch.full((batch,), keys // 2, device=device())
    mask = None if causal else torch_models.padding_mask(lengths, keys)

    def attend() -> Any:
        inputs = [x.detach().requires_grad_(trains) for x in (q, k, v)]
        y = F.scaled_dot_product_attention(*inputs, mask, is_causal=causal)
        return torch.autograd.grad(y, inputs, dy) if trains else y

    bind = binder(attend, "graphs" if captured else "eager")
    bind(())()
    with peer.turn():
        return min(peer.sample(bind(()), 20) for _ in range(5))


@cache
def fastest_attention(d: Dimensions, name: str, is_eager: bool) -> SDPBackend | None:
    """The cost of launching counts only in eager mode."""
    if name.startswith("resnet"):
        return None
    if name == "gpt2_decode" and not is_eager:
        return SDPBackend.MATH  # Inductor then writes the kernels, as in gpt-fast's recipe
    seconds = {}
    for backend in (getattr(SDPBackend, f"{word.upper()}_ATTENTION") for word in ATTENTIONS):
        try:
            with sdpa_kernel(backend):
                seconds[backend] = attention_seconds(d, name, not is_eager and device() != "cpu")
        except RuntimeError as error:  # as from flash attention, which takes no mask
            warnings.warn(f"{backend.name} is left out: {error}", stacklevel=1)
    if not seconds:
        raise RuntimeError(f"none of the attentions {ATTENTIONS} takes this workload")
    return min(seconds, key=seconds.__getitem__)


def parameter(spec: peer.Values, array: np.ndarray, dtype: torch.dtype, trains: bool) -> Tensor:
    tensor = load(array, FILTER_AXES).to(dtype)
    if tensor.ndim == 2 and not isinstance(spec, models.Table):
        tensor = tensor.t().contiguous()  # as nn.Linear holds it
    return torch.nn.Parameter(tensor, trains and not isinstance(spec, models.Statistic))


@cache
def constants(name: str) -> list[Tensor]:
    """All modes share them, since a frozen graph serves only the tensors that it was made of."""
    workload = peer.WORKLOADS[name]
    weights: list[Tensor] = []
    for spec, array in zip(workload.parameters, workload.initial_values, strict=True):
        if array.ndim != 3:  # else it is a cache
            in_batch_norm = any(w.ndim == 4 for w in weights[-4:])  # the four after a filter
            dtype = torch.float32 if in_batch_norm else torch.bfloat16
            weights.append(parameter(spec, array, dtype, trains=False))
    return weights


def loss_of(d: Dimensions, network: Function, weights: list[Tensor], *inputs: Tensor) -> Tensor:
    logits = network(d, iter(weights), *inputs[:-1])
    return F.cross_entropy(logits.flatten(0, -2), inputs[-1].flatten())


def logits_of(d: Dimensions, network: Function, weights: list[Tensor], *inputs: Tensor) -> Any:
    return (network(d, iter(weights), *inputs[:-1]),)


def next_token(d: Dimensions, weights: list[Tensor], caches: list[Tensor], *inputs: Tensor) -> Any:
    token, position = inputs
    logits = torch_models.gpt2(d, iter(weights), token[None], position, caches)[0]
    return logits, logits.argmax(-1)


def training(d: Dimensions, name: str, mode: str, arrays: Arrays) -> Function:
    specs = peer.WORKLOADS[name].parameters
    weights = [parameter(s, a, torch.float32, True) for s, a in zip(specs, arrays, strict=True)]
    stepped = [w for w in weights if w.requires_grad]
    groups = [
        {"params": [w for w in stepped if w.ndim > 1], "weight_decay": models.WEIGHT_DECAY},
        {"params": [w for w in stepped if w.ndim == 1], "weight_decay": 0.0},
    ]
    rates = {"gpt2_train": d.gpt_rate, "bert_train": d.bert_rate, "resnet50_train": d.resnet_rate}
    optimizer = torch.optim.AdamW(groups, rates[name], fused=True, capturable=mode == "graphs")
    forward = loss_of if mode == "eager" else compiled(loss_of)
    network = NETWORKS[name.partition("_")[0]]

    def step(*inputs: Tensor) -> Any:
        # Each weight is cast once anyway, and the cache is not safe in a capture.
        with torch.autocast(inputs[0].device.type, torch.bfloat16, cache_enabled=False):
            loss = forward(d, network, weights, *inputs)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return (loss.detach(),)

    return step


def inference(d: Dimensions, name: str, mode: str) -> Function:
    forward = logits_of if mode == "eager" else compiled(logits_of)
    network = NETWORKS[name.partition("_")[0]]
    step: Function = torch.no_grad()(partial(forward, d, network, constants(name)))
    return step


def decoding(d: Dimensions, name: str, mode: str, arrays: Arrays) -> Function:
    by_head = [array.swapaxes(0, 1)[None].copy() for array in arrays if array.ndim == 3]
    caches = [torch.tensor(array, dtype=torch.bfloat16, device=device()) for array in by_head]
    for values in caches[1::2]:
        values[:, :, d.first_position :] = models.UNFILLED
    forward = next_token if mode == "eager" else compiled(next_token, tune_harder=True)
    step: Function = torch.no_grad()(partial(forward, d, constants(name), caches))
    return step


def with_attention(backend: SDPBackend, step: Function, *inputs: Tensor) -> Any:
    with sdpa_kernel(backend):
        return step(*inputs)


class Model:
    def __init__(self, d: Dimensions, name: str, mode: str, parameters: Arrays) -> None:
        task = name.partition("_")[2]
        # Dynamo reads this too, so an option of the one compilation would come too late.
        torch._inductor.config.freezing = task == "infer"
        if task == "train":
            step = training(d, name, mode, parameters)
        elif task == "infer":
            step = inference(d, name, mode)
        else:
            step = decoding(d, name, mode, parameters)
        backend = fastest_attention(d, name, mode == "eager")
        if backend is not None:
            self.note = backend.name.lower()
            # The caches on disk would not see the choice otherwise.
            torch.compiler.config.cache_key_tag = backend.name
            step = partial(with_attention, backend, step)
        self.binder = binder(step, mode)

    def bind(self, inputs: Arrays) -> peer.Step:
        return self.binder([load(array) for array in inputs])

    def read(self, result: Sequence[Tensor]) -> Arrays:
        return [result[0].float().cpu().numpy()]
