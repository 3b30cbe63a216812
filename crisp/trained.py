"""A trained model in one file, which needs no data, sweep folder or text encoder."""

from dataclasses import dataclass
from pathlib import Path

from crisp.data.scenarios import Step, steps_of
from crisp.errors import InputError
from crisp.files import read_header
from crisp.layout import bank_file
from crisp.tensors import Tensors
from crisp.training.step_files import load_step, save_step


@dataclass(frozen=True)
class Trained:
    weights: Tensors
    steps: list[Step]
    class_ids: dict[str, int]
    """Each class's id in the data that it was learned from."""

    @property
    def classes(self) -> list[str]:
        """By label."""
        return [name for step in self.steps for name in step.classes]

    @classmethod
    def merged(cls, base: Path, trial: Path, steps: int, class_ids: dict[str, int]) -> "Trained":
        """From a base and the files of a trial's later steps."""
        files = [base, *(bank_file(trial, step) for step in range(1, steps))]
        snapshot = load_step(base)
        for path in files[1:]:
            snapshot = load_step(path, snapshot)
        return cls(snapshot.weights, steps_of([read_header(path)["classes"] for path in files]), class_ids)

    def save(self, path: Path) -> None:
        save_step(
            path, self.weights, None, {"steps": [step.classes for step in self.steps], "class_ids": self.class_ids}
        )

    @classmethod
    def load(cls, path: Path) -> "Trained":
        header = read_header(path)
        if "steps" not in header:
            raise InputError(f"{path} is one step of a trial, not a whole model. Make one with `crisp-sweep export`.")
        return cls(load_step(path).weights, steps_of(header["steps"]), header["class_ids"])
