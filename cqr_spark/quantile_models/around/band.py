"""`Around`, once fitted: the user's prediction, plus a band for its error."""

from dataclasses import dataclass

import numpy as np

from cqr_spark.quantile_models.bands import Band, BandDefaults, BoosterBand, offset_of
from cqr_spark.quantile_models.choice import Source
from cqr_spark.schema.columns import Column, Inputs


@dataclass(frozen=True)
class AroundBand(BandDefaults):
    target: str
    source: Source
    errors: Band
    """It reads the features, and then the prediction."""
    stand_in: BoosterBand
    """It imitates the source from the features, and so says how a prediction would move if they were different."""
    offsets: np.ndarray
    """The least and the greatest that the source was off its stand-in. Beyond, it has been misled by its input."""
    usual: np.ndarray
    """A prediction beyond these may as well be wrong as right, so its band also holds the stand-in's."""
    used: np.ndarray

    @property
    def columns(self) -> list[Column]:
        return self.source.columns

    @property
    def reads(self) -> list[Column]:
        return self.source.reads

    @property
    def ranges(self) -> dict[Column, np.ndarray]:
        return dict.fromkeys(self.columns, self.usual)

    @property
    def trees(self) -> int:
        return self.stand_in.trees + self.errors.trees

    @property
    def description(self) -> str:
        return f"your own predictions; and for their errors, {self.errors.description}"

    def gain(self, width: int) -> np.ndarray:
        centre, errors = self.stand_in.gain(width), self.errors.gain(width + 1)[:width]
        return centre / (centre.sum() or 1) + errors / (errors.sum() or 1)

    def held(self, x: np.ndarray, inputs: Inputs) -> Inputs:
        return {offset_of(self.target): self.source.predict(inputs, x.shape[1]) - self.stand_in.centre(x)}

    def predict(self, x: np.ndarray, inputs: Inputs) -> np.ndarray:
        if (offset := inputs.get(offset_of(self.target))) is None:
            centre = self.source.predict(inputs, x.shape[1])
        else:
            misled = (offset < self.offsets[0]) | (offset > self.offsets[1])
            centre = self.stand_in.centre(x) + np.where(misled, 0, offset)
        band = self._around(centre, x)
        if self.columns and len(far := np.flatnonzero((centre < self.usual[0]) | (centre > self.usual[1]))):
            both = np.concatenate([band[far], self._around(self.stand_in.centre(x[:, far]), x[:, far])], axis=-1)
            band[far, :, 0], band[far, :, 2] = both.min(axis=-1), both.max(axis=-1)
        return band

    def _around(self, centre: np.ndarray, x: np.ndarray) -> np.ndarray:
        band = self.errors.predict(np.vstack([x, centre]), {}) + centre[:, None, None]
        band[..., 1] = centre[:, None]
        return band
