"""The data of the real models. ../workloads.md is the definition; this file follows it."""

import math
from dataclasses import dataclass

from peer import Labels, Values, Workload, dense, norm

WEIGHT_DECAY = 0.1
BERT_EPSILON = 1e-12
UNFILLED = 1000  # the value in each row of a cache that holds no position yet


@dataclass(frozen=True)
class Dimensions:
    layers: int = 12
    width: int = 768
    heads: int = 12
    gpt_batch: int = 8
    gpt_length: int = 1024
    gpt_vocabulary: int = 50_257
    bert_batch: int = 32
    bert_length: int = 128
    bert_vocabulary: int = 30_522
    images: int = 128
    side: int = 224
    filters: int = 64
    blocks: tuple[int, ...] = (3, 4, 6, 3)
    classes: int = 1000
    gpt_rate: float = 1e-4
    bert_rate: float = 1e-5
    resnet_rate: float = 1e-4

    @property
    def first_position(self) -> int:
        return self.gpt_length // 2 - 1


SHRUNKEN = Dimensions(
    layers=2,
    width=64,
    heads=2,
    gpt_batch=2,
    gpt_length=32,
    gpt_vocabulary=250,
    bert_batch=8,
    bert_length=16,
    bert_vocabulary=200,
    images=8,
    side=64,
    filters=8,
    blocks=(2, 1, 1, 1),
    classes=10,
    bert_rate=1e-3,
    resnet_rate=1e-3,
)


class Table(Values):
    """An embedding, which is read by rows."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__((rows, width), 0.035)


class Statistic(Values):
    """A moving average, which no optimizer steps."""


def gpt2(d: Dimensions) -> list[Values]:
    n = d.width
    layer = norm(n) + dense(n, 3 * n) + dense(n, n) + norm(n) + dense(n, 4 * n, n)
    padded = math.ceil(d.gpt_vocabulary / 128) * 128
    return [Table(padded, n), Table(d.gpt_length, n), *norm(n), *layer * d.layers]


def bert(d: Dimensions) -> list[Values]:
    n = d.width
    tables = [Table(rows, n) for rows in (d.bert_vocabulary, 4 * d.bert_length, 2)]
    layer = 4 * dense(n, n) + norm(n) + dense(n, 4 * n, n) + norm(n)
    return [*tables, *norm(n), *dense(n, n, 2), *layer * d.layers]


def conv_norm(size: int, before: int, after: int, gain: float = 1) -> list[Values]:
    return [
        Values((size, size, before, after), math.sqrt(6 / (size * size * before))),
        Values((after,), 0.1 * gain, gain),
        Values((after,), 0.1),
        Statistic((after,), 0.1),
        Statistic((after,), 0.1, 1),
    ]


def resnet50(d: Dimensions) -> list[Values]:
    parameters, before = conv_norm(7, 3, d.filters) + dense(32 * d.filters, d.classes), d.filters
    for stage, count in enumerate(d.blocks):
        n = d.filters << stage
        for block in range(count):
            parameters += conv_norm(1, before, n) + conv_norm(3, n, n) + conv_norm(1, n, 4 * n, 0.2)
            if block == 0:
                parameters += conv_norm(1, before, 4 * n)
            before = 4 * n
    return parameters


def workloads(d: Dimensions) -> dict[str, Workload]:
    text = 2 * [Labels((d.gpt_batch, d.gpt_length), d.gpt_vocabulary)]
    shape, half = (d.bert_batch, d.bert_length), d.bert_length // 2
    sentences = [
        Labels(shape, d.bert_vocabulary),
        Labels(shape, 2),
        Labels(shape[:1], half + 1, half),
        Labels(shape[:1], 2),
    ]
    images: list[Values | Labels] = [
        Values((d.images, d.side, d.side, 3)),
        Labels((d.images,), d.classes),
    ]
    token = [Labels((1,), d.gpt_vocabulary), Labels((1,), 2, d.first_position)]
    caches = 2 * d.layers * [Values((d.gpt_length, d.heads, d.width // d.heads))]
    return {
        "gpt2_train": Workload(text, gpt2(d), is_real_model=True),
        "bert_train": Workload(sentences, bert(d), is_real_model=True),
        "resnet50_train": Workload(images, resnet50(d), is_real_model=True),
        "bert_infer": Workload(sentences, bert(d), is_real_model=True, infers=True),
        "resnet50_infer": Workload(images, resnet50(d), is_real_model=True, infers=True),
        "gpt2_decode": Workload(token, gpt2(d) + caches, is_real_model=True, infers=True),
    }
