"""A model's features: the one way from users' values to the algorithms' matrix. It is stored with the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.core.arrays import Floats, Ints, blocks
from app.core.stored import Stored
from app.features.encoders import Encoder, JointEncoder, Output
from app.tables.table import Series

TRANSPOSED_ROWS = 2048  # transposing is fast only within the processor's cache


@dataclass(frozen=True, eq=False)
class Schema(Stored, tag="schema"):
    """The matrix's column j is the first output of feature j. Further outputs follow, and then the joint ones."""

    features: tuple[Encoder, ...]
    joints: tuple[JointEncoder, ...] = ()
    blank: tuple[str, ...] = ()  # derived outputs that told nothing in training, and are zero

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @cached_property
    def outputs(self) -> list[Output]:
        firsts = [feature.outputs[0] for feature in self.features]
        further = [output for feature in self.features for output in feature.outputs[1:]]
        return firsts + further + [output for joint in self.joints for output in joint.outputs]

    @property
    def output_features(self) -> list[str]:
        """For each output, the name of the feature that it comes from."""
        further = [feature.name for feature in self.features for _ in feature.outputs[1:]]
        return self.names + further + [joint.first for joint in self.joints for _ in joint.outputs]

    @cached_property
    def shares(self) -> Floats:
        """Each feature's part in each output, shaped (outputs, features). A joint one is half of each."""
        seconds = [joint.second for joint in self.joints for _ in joint.outputs]
        firsts = self.output_features
        owners = np.array([firsts, firsts[: len(firsts) - len(seconds)] + seconds], object)
        shares: Floats = (owners[..., None] == np.array(self.names, object)).mean(axis=0)
        return shares

    def positions(self, outputs: Sequence[Output]) -> Ints:
        by_name = {output.name: position for position, output in enumerate(self.outputs)}
        return np.array([by_name[output.name] for output in outputs], np.intp)

    @property
    def levels(self) -> Ints:
        """As `Sample.levels`."""
        return np.array([output.codes for output in self.outputs])

    def cells(self, columns: Sequence[Series]) -> Floats:
        """Shaped (rows, features)."""
        by_column = [feature.cells(series) for feature, series in zip(self.features, columns, strict=True)]
        cells = np.empty((len(by_column[0]), len(by_column)))
        for rows in blocks(len(cells), TRANSPOSED_ROWS):
            np.stack([values[rows] for values in by_column], axis=1, out=cells[rows])
        return cells

    def transform(self, cells: Floats) -> Floats:
        """From (rows, features) to (rows, outputs)."""
        if not (self.transforming or self.joints):
            return cells
        matrix = np.empty((len(cells), len(self.outputs)))
        width = len(self.features)
        matrix[:, :width] = cells
        for position, feature in self.transforming:
            matrix[:, position], *others = feature.transform(cells[:, position])
            for values in others:
                matrix[:, width] = values
                width += 1
        for joint, first, second in self._joint_inputs:
            for values in joint.transform(cells[:, first], cells[:, second]):
                matrix[:, width] = values
                width += 1
        if self.blank:
            matrix[:, self._blank_positions] = 0
        return matrix

    @cached_property
    def _blank_positions(self) -> Ints:
        return self.positions([*map(Output, self.blank)])

    @cached_property
    def _joint_inputs(self) -> list[tuple[JointEncoder, int, int]]:
        return [(joint, self.names.index(joint.first), self.names.index(joint.second)) for joint in self.joints]

    @cached_property
    def transforming(self) -> list[tuple[int, Encoder]]:
        """The features whose cells are not their output already."""
        return [
            (i, feature) for i, feature in enumerate(self.features) if type(feature).transform is not Encoder.transform
        ]
