"""SciPy's sparse matrices as torch tensors."""

import warnings
from typing import Any

import torch
from torch import Tensor


def csr_tensor(matrix: Any, device: torch.device | str) -> Tensor:
    """`matrix` is in compressed rows."""
    starts, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    with warnings.catch_warnings(action="ignore"):  # torch calls its sparse tensors a beta
        return torch.sparse_csr_tensor(starts, columns, values, matrix.shape, check_invariants=False).to(device)
