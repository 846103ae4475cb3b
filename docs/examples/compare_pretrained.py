#!/usr/bin/env python3
"""compare_pretrained.py FOLDER: checks the examples resnet18 and gpt2 against PyTorch.

It downloads the two models into FOLDER. It needs timm, transformers and scikit-image.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from huggingface_hub import snapshot_download
from skimage import data, transform
from transformers import AutoModelForCausalLM, AutoTokenizer


def download(name: str, folder: Path) -> Path:
    wanted = ["model.safetensors", "*.json", "merges.txt"]
    return Path(snapshot_download(name, allow_patterns=wanted, local_dir=folder / Path(name).name))


def difference(expected: torch.Tensor, example: str, model: Path, given: str) -> float:
    logits = model / "logits.npy"
    dev = Path(__file__).resolve().parents[2] / "dev"
    subprocess.run([dev, "example", example, model, given, logits], check=True)
    return float(np.abs(np.load(logits) - expected.numpy()).max())


def resnet18(folder: Path) -> float:
    model = download("timm/resnet18.a1_in1k", folder)
    photos = [transform.resize(photo, (224, 224)) for photo in (data.chelsea(), data.coffee())]
    images = (np.stack(photos) * 255).astype(np.uint8)
    np.save(model / "images.npy", images)
    net = timm.create_model("resnet18.a1_in1k", checkpoint_path=model / "model.safetensors").eval()
    inputs = (images / 255 - net.pretrained_cfg["mean"]) / net.pretrained_cfg["std"]
    expected = net(torch.from_numpy(inputs).float().permute(0, 3, 1, 2))
    return difference(expected, "resnet18", model, str(model / "images.npy"))


def gpt2(folder: Path) -> float:
    model = download("distilbert/distilgpt2", folder)
    net = AutoModelForCausalLM.from_pretrained(model)
    prompt = AutoTokenizer.from_pretrained(model)("The capital of France is", return_tensors="pt")
    ids = net.generate(**prompt, max_new_tokens=20, do_sample=False)
    given = ",".join(map(str, prompt["input_ids"][0].tolist()))
    return difference(net(ids).logits[0], "gpt2", model, given)


def main() -> bool:
    torch.set_grad_enabled(False)
    differences = {check.__name__: check(Path(sys.argv[1]).resolve()) for check in (resnet18, gpt2)}
    print("the largest differences from PyTorch's logits:", differences)
    return all(value < 1e-3 for value in differences.values())


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
