#!/usr/bin/env python3
"""Exports small models of many kinds with both of PyTorch's exporters, at old and new opsets and
with free sizes, and compares `reel run` with PyTorch at sizes other than the sample's."""

import argparse
import contextlib
import io
import logging
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from torch import nn
from torch.nn import functional as F


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 12)
        self.lstm = nn.LSTM(12, 16, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(32, 10, batch_first=True)
        self.tags = nn.Linear(10, 5)

    def forward(self, ids):
        both, (_, cell) = self.lstm(self.words(ids))
        return self.tags(self.gru(both)[0]).log_softmax(-1), cell


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect")
        self.down = nn.Sequential(
            nn.MaxPool2d(2), nn.Conv2d(8, 16, 3, padding=2, dilation=2), nn.GroupNorm(4, 16)
        )
        self.up = nn.Sequential(
            nn.SiLU(), nn.ConvTranspose2d(16, 8, 3, 2, 1, 1), nn.InstanceNorm2d(8, affine=True)
        )
        self.last = nn.Sequential(nn.Conv2d(16, 8, 1), nn.PReLU(8), nn.PixelShuffle(2))

    def forward(self, x):
        skip = F.leaky_relu(self.first(x))
        y = self.last(torch.cat([self.up(self.down(skip)), skip], 1))
        return (
            F.interpolate(y, x.shape[2:], mode="bilinear"),
            F.interpolate(y, scale_factor=1.5, mode="bicubic"),
            F.interpolate(F.avg_pool2d(y, 3, 2, 1), scale_factor=2.0),
        )


class Warp(nn.Module):
    def __init__(self):
        super().__init__()
        self.flow = nn.Conv2d(3, 2, 3, padding=1, padding_mode="replicate")

    def forward(self, x):
        grid = self.flow(x).permute(0, 2, 3, 1) * 2
        return F.grid_sample(x, grid, align_corners=False), F.grid_sample(
            x, grid, "bicubic", "reflection", True
        )


class GraphNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.message, self.update = nn.Linear(12, 6), nn.Linear(6, 6)

    def forward(self, nodes, edges):
        messages = F.elu(self.message(torch.cat([nodes[edges[0]], nodes[edges[1]]], 1)))
        sums = torch.zeros_like(nodes).scatter_add(0, edges[1, :, None].expand(-1, 6), messages)
        y = F.normalize(self.update(sums) + nodes)
        return y, y.sum(1).topk(3).values


class Detector(nn.Module):
    """Proposals, non-maximum suppression and a second stage on their regions."""

    def __init__(self):
        super().__init__()
        from torchvision.models import detection
        from torchvision.ops import MultiScaleRoIAlign

        body = nn.Sequential(nn.Conv2d(3, 8, 5, 4, 2), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1))
        body.out_channels = 8
        self.model = detection.FasterRCNN(
            body,
            3,
            min_size=64,
            max_size=96,
            rpn_anchor_generator=detection.rpn.AnchorGenerator(((16, 32),), ((0.5, 1.0),)),
            rpn_post_nms_top_n_test=20,
            box_roi_pool=MultiScaleRoIAlign(["0"], 3, 2),
            box_detections_per_img=10,
        )
        for weights in self.model.rpn.head.parameters():
            nn.init.normal_(weights, std=0.2)

    def forward(self, image):
        found = self.model([image])[0]
        return found["boxes"], found["scores"], found["labels"]


class Wrapped(nn.Module):
    def __init__(self, model, inputs, outputs, **fixed):
        super().__init__()
        self.model, self.inputs, self.outputs, self.fixed = model, inputs, outputs, fixed

    def forward(self, *values):
        result = self.model(**dict(zip(self.inputs, values, strict=True)), **self.fixed)
        return tuple(result[name] for name in self.outputs)


def detr():
    body = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    layers = {"encoder_layers": 2, "decoder_layers": 2, "d_model": 32, "num_queries": 7}
    widths = {"encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
    config = hf.DetrConfig(backbone_config=body, init_std=0.2, **layers, **widths)
    return Wrapped(hf.DetrForObjectDetection(config), ["pixel_values"], ["logits", "pred_boxes"])


def t5():
    config = hf.T5Config(vocab_size=50, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4)
    model = hf.T5ForConditionalGeneration(config)
    return Wrapped(model, ["input_ids", "decoder_input_ids"], ["logits"], use_cache=False)


def convnext():
    config = hf.ConvNextV2Config(hidden_sizes=[8, 16], depths=[1, 2], num_stages=2)
    return Wrapped(hf.ConvNextV2ForImageClassification(config), ["pixel_values"], ["logits"])


def wav2vec2():
    front = {"conv_dim": [8, 8], "conv_stride": [5, 2], "conv_kernel": [10, 3]}
    layers = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
    config = hf.Wav2Vec2Config(hidden_size=32, num_conv_pos_embeddings=16, **front, **layers)
    return Wrapped(hf.Wav2Vec2ForCTC(config), ["input_values"], ["logits"])


def images(batch, size):
    return (torch.randn(batch, 3, 4 * size, 4 * size + 8),)


def tokens(batch, size):
    return (torch.randint(50, (batch, size)),)


@dataclass
class Kind:
    build: object
    inputs: object  # from a batch and a size
    free: list  # the free axes of each input
    oldest: int  # the first opset that has its ops
    by_dynamo: bool = True
    dynamo_fixes_size: bool = False


KINDS = {
    # The newer exporter writes the sample's length into a Reshape, so only its batch is free.
    "recurrent": Kind(Tagger, tokens, [[0, 1]], 9, dynamo_fixes_size=True),
    "unet": Kind(UNet, images, [[0, 2, 3]], 11),
    "warp": Kind(Warp, images, [[0, 2, 3]], 16),
    "graph_net": Kind(
        GraphNet, lambda b, n: (torch.randn(n, 6), torch.randint(n, (2, b * n))), [[0], [1]], 16
    ),
    # torch.export cannot follow its sizes, which depend on the data.
    "faster_rcnn": Kind(
        Detector, lambda b, n: (torch.rand(3, 8 * n, 80),), [[1, 2]], 11, by_dynamo=False
    ),
    "detr": Kind(detr, images, [[0, 2, 3]], 14),
    "t5": Kind(t5, lambda b, n: tokens(b, n) + tokens(b, n - 2), [[0, 1], [0, 1]], 14),
    "convnext": Kind(convnext, images, [[0, 2, 3]], 9),
    "wav2vec2": Kind(wav2vec2, lambda b, n: (torch.randn(b, 40 * n),), [[0, 1]], 14),
}


def export(model, kind, by_dynamo, opset, path):
    sample = kind.inputs(2, 6)
    names = [f"input{i}" for i in range(len(sample))]
    outputs = [f"output{i}" for i in range(len(model(*sample)))]
    if by_dynamo:
        free = [[0]] if kind.dynamo_fixes_size else kind.free
        shapes = tuple({axis: torch.export.Dim.DYNAMIC for axis in axes} for axes in free)
        sizes = {"dynamic_shapes": (shapes,) if isinstance(model, Wrapped) else shapes}
    else:
        sizes = {"dynamic_axes": dict(zip(names, kind.free, strict=True))}
    with contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(
            model,
            sample,
            path,
            input_names=names,
            output_names=outputs,
            opset_version=opset,
            dynamo=by_dynamo,
            **sizes,
        )


def worst_error(reel, model, inputs, path, flags):
    feeds, results = path.with_name("feeds.npz"), path.with_name("results.npz")
    np.savez(feeds, **{f"input{i}": x.numpy() for i, x in enumerate(inputs)})
    command = [reel, "run", path, "--feeds", feeds, "--out", results, *flags]
    subprocess.run(command, check=True, timeout=120)
    errors = []
    for i, wanted in enumerate(model(*inputs)):
        got = np.load(results)[f"output{i}"]
        assert got.shape == wanted.shape and wanted.numel() > 0, (got.shape, wanted.shape)
        errors.append(np.abs(got - wanted.numpy()).max() / wanted.abs().max().item())
    return np.max(errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reel")
    parser.add_argument("kinds", nargs="*", default=KINDS)
    parser.add_argument("--keep", type=Path, help="a folder for the files, which are reused")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_grad_enabled(False)
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.kinds:
            kind = KINDS[name]
            torch.manual_seed(0)
            model = kind.build().eval()
            ways = [(False, kind.oldest), (False, 20)] + kind.by_dynamo * [(True, 18), (True, 23)]
            for by_dynamo, opset in ways:
                label = f"{name}-{'dynamo' if by_dynamo else 'torchscript'}-{opset}"
                path = (options.keep or Path(scratch)) / f"{label}.onnx"
                try:
                    if not path.exists():
                        export(model, kind, by_dynamo, opset, path)
                    errors = []
                    for batch, size, flags in (2, 6, []), (3, 9, []), (1, 7, ["--no-optimize"]):
                        inputs = kind.inputs(
                            batch, 6 if by_dynamo and kind.dynamo_fixes_size else size
                        )
                        errors.append(worst_error(options.reel, model, inputs, path, flags))
                    error = np.max(errors)
                    print(f"{label}: error {error:.1g}", flush=True)
                    failures += not error < 1e-4
                except Exception as problem:
                    print(f"{label}: FAILED: {str(problem)[:300]}", flush=True)
                    failures += 1
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
