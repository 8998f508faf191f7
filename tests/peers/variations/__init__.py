"""What tools and people do to a saved model. Each variation is a function that changes the folder
of a judging.Case, and says which warnings and refusals that gives cause for."""

from dataclasses import dataclass
from enum import IntEnum


class Stage(IntEnum):
    """The order in which they are applied."""

    MODELLING = 0  # of other weights
    TRAINING = 1  # through the libraries
    SAVING = 2  # as other versions of them do
    EDITING = 3
    PACKING = 4  # of the finished model


@dataclass
class Variation:
    change: object
    stage: Stage
    only: tuple  # names of families or of tokenizers; empty for all
    weight: int  # how many rounds it takes to meet most of its choices

    def fits(self, name, kind):
        return not self.only or name in self.only or f"{kind} tokens" in self.only


VARIATIONS = {}


def variation(stage, *only, weight=1):
    def register(change):
        VARIATIONS[change.__name__] = Variation(change, stage, only, weight)
        return change

    return register
