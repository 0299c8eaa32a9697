"""Reads weights files without running any code that they hold."""

import pickle
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from recon.denoisers.catalogue import DenoiserError

_WRAPPERS = ("state_dict", "model_state_dict", "params", "model")


def read_checkpoint(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The named tensors of a safetensors or `torch.save` file, and its metadata."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"  # its JSON header follows an 8-byte length
        if is_safetensors:
            with safetensors.safe_open(path, "pt") as file:
                # Copies, because the tensors map a file that training may replace.
                return {name: file.get_tensor(name).clone() for name in file.offset_keys()}, file.metadata() or {}
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise DenoiserError(
            f"{path}: not a file of plain tensors. Pickled code is never run: save the model's state_dict instead"
        ) from error
    except OSError as error:
        raise DenoiserError(f"{path}: cannot be read as weights: {error.strerror or error}") from error
    except Exception as error:  # the readers raise all kinds of errors on damaged files
        raise DenoiserError(f"{path}: damaged, or not a safetensors or PyTorch weights file") from error
    if isinstance(content, dict):
        content = next((content[name] for name in _WRAPPERS if isinstance(content.get(name), dict)), content)
    if not isinstance(content, dict) or not all(isinstance(value, Tensor) for value in content.values()):
        raise DenoiserError(f"{path}: holds no dictionary of named tensors")
    return {str(name).removeprefix("module."): value for name, value in content.items()}, {}
