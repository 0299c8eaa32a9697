"""What DeepInverse's DRUNet and DnCNN look like and compute, recorded so that the tests need no DeepInverse.

To record it again, run `python -m tests.recon.deepinverse_fixture` in an environment that has `deepinv`.
"""

import json
from pathlib import Path

import numpy as np
import torch

FIXTURE = Path(__file__).parent / "data" / "deepinverse.json"
SIGMA = 2 / 255  # the level of DeepInverse's DnCNN, at which ours does not rescale the image


def seeded_weights(shapes):
    rng = np.random.RandomState(0)  # its stream never changes
    return {
        name: torch.tensor(rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:])), dtype=torch.float32)
        for name, shape in shapes.items()
    }


def seeded_image():
    return torch.tensor(np.random.RandomState(1).rand(1, 1, 32, 40), dtype=torch.float32)


def sampled(image):
    return image.flatten()[::23]


def record():
    from deepinv.models import DnCNN, DRUNet

    def shapes(model):
        return {name: list(weight.shape) for name, weight in model.state_dict().items()}

    grey = {"in_channels": 1, "out_channels": 1, "pretrained": None}
    recorded = {"full_drunet": {"shapes": shapes(DRUNet(**grey))}}
    for name, model in (("drunet", DRUNet(nc=(4, 6, 8, 10), nb=2, **grey)), ("dncnn", DnCNN(nf=4, **grey))):
        model.load_state_dict(seeded_weights(shapes(model)))
        recorded[name] = {"shapes": shapes(model), "output": sampled(model.eval()(seeded_image(), SIGMA)).tolist()}
    FIXTURE.write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    record()
