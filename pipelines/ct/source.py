"""Where a CT scan's sinograms come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar

from pipelines.ct.data import Sinograms


class SinogramSource(ABC):
    """A small, picklable handle that reads some slices' sinograms and no others."""

    #: How many times the noise's variance exceeds what differences of neighbouring rays show of it.
    hidden_noise: ClassVar[float] = 1.0

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int, int]:
        """Slices, views, bins."""

    @abstractmethod
    def files(self) -> list[Path]: ...

    @abstractmethod
    def read(self, slices: Sequence[int]) -> Sinograms: ...

    def staging(self, scratch: Path) -> list[Callable[[], None]]:
        """Tasks that rearrange the input under `scratch`, where slices cannot be read from it cheaply."""
        return []

    def staged(self, scratch: Path) -> "SinogramSource":
        """The source to read from once those tasks have run."""
        return self
