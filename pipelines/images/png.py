"""PNG pictures, in their stored grey values."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pipelines.errors import InputError
from pipelines.images.stack import IMAGE_AXES, ImageStack
from pipelines.scan import ScanInfo


@dataclass(frozen=True)
class PngStack(ImageStack):
    files: tuple[Path, ...]

    def sources(self) -> list[Path]:
        return list(self.files)

    def _read(self, index: int) -> NDArray[Any]:
        with Image.open(self.files[index]) as picture:
            return np.asarray(picture.convert("F"))


def png_stacks(path: Path, files: Iterable[Path]) -> list[ImageStack]:
    """One stack for the pictures of each size in each folder, in the order given."""
    groups, in_colour = defaultdict(list), set()
    for file in files:
        try:
            with Image.open(file) as picture:
                groups[file.parent, picture.height, picture.width].append(file)
                if Image.getmodebase(picture.mode) != "L":
                    in_colour.add(file)
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError.in_file(file, f"unreadable PNG file: {error}") from error
    stacks: list[ImageStack] = []
    for (_, rows, columns), group in groups.items():
        warnings = ("Colour images were converted to grey.",) if in_colour.intersection(group) else ()
        info = ScanInfo("PNG", "OT", (len(group), rows, columns), IMAGE_AXES, "a.u.", warnings=warnings)
        stacks.append(
            PngStack(path, str(group[0].relative_to(path)) if path.is_dir() else path.name, info, tuple(group))
        )
    return stacks
