"""The inputs and settings of one case, which all its contestants in a process share."""

from collections.abc import Callable

from farm.core.candidate import Candidate
from farm.core.rows import Row
from farm.kernels.guard_zones import Poison
from farm.measure.draws import Draws
from farm.measure.global_settings import PinnedSettings
from farm.measure.memory import refuse_if_too_large, room_on
from farm.measure.ok_row import work_columns
from farm.measure.workspace import Workspace
from registry import Signature

Seed = int | Callable[[Candidate], int]
"""A seed is a number, or a function of the candidate whose implementation has been chosen."""


class CaseInputs:
    """Making a CaseInputs pins torch's settings for the case. Its tensors are allocated when first needed.

    Rivals share one CaseInputs. That saves references, and no rival gains from where its inputs lie in memory.
    """

    def __init__(
        self, signature: Signature, workspace: Workspace, seed: Seed, second_seed: int | None = None
    ) -> None:
        """`seed` draws the main values. Without a `second_seed`, the second values cannot be predicted."""
        self.signature, self.seed, self.second_seed = signature, seed, second_seed
        self._workspace = workspace
        self._options = workspace.device.pin_settings(signature)
        self.pinned_settings = PinnedSettings()
        self._draws: Draws | None = None
        self.columns: Row = {}
        """Once the inputs exist, these columns give their seed and the case's work."""

    def refuse_if_too_large(self) -> None:
        """Raises `TooLarge` if the case cannot be checked in the device's memory."""
        if self._draws is None:
            refuse_if_too_large(self.signature, self._workspace.device)

    def draws_for(self, candidate: Candidate) -> Draws:
        """Returns the sets of input values. The first candidate that asks decides their seed."""
        if self._draws is None:
            workspace, device = self._workspace, self._workspace.device
            seed = self.seed if isinstance(self.seed, int) else self.seed(candidate)
            self.columns = work_columns(self.signature) | {
                "seed": seed,
                "tolerance_scale": self._options.scale,
            }
            workspace.enter("preparing the inputs", **self.columns)
            self._draws = Draws(
                self.signature,
                device.torch_device,
                seed,
                self._options,
                room=room_on(device),
                allow_time=workspace.allow_time,
            )
            if self.second_seed is not None:
                self._draws.second.seed = self.second_seed
        return self._draws

    def restore(self) -> None:
        """Undoes whatever a failed contestant did to the inputs."""
        if self._draws:
            self._draws.load_inputs(self._draws.current)
            self._draws.inputs.poison(Poison.FINITE)
