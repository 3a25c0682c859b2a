"""Makes one call with NaN in the memory that a kernel must not read, after its samples have been taken."""

from farm.core.checks import Mismatch
from farm.kernels.guard_zones import Poison
from farm.kernels.input_values import copy_with_strides
from farm.measure.checked_call import CheckedCall
from farm.measure.hard_check import pytorchs_own
from registry import Target

_CAUSE = (
    "wrong when NaN lies beside its inputs and in its empty tensors, so it may read memory that it must not"
)


def check_beside_nan(checked: CheckedCall, target: Target) -> None:
    """Raises `Mismatch` if the kernel writes to that memory, or if what it reads there reaches its answer."""
    checked.check_inputs()
    draws, inputs = checked.draws, checked.draws.inputs
    draws.load_inputs(draws.same())
    inputs.poison(Poison.NAN)
    outputs = checked.call_guarded(Poison.NAN)
    try:
        checked.verify_and_poison(outputs)
    except Mismatch as mismatch:
        if not _misleads_pytorch(checked, target):
            mismatch.args = (f"{_CAUSE}: {mismatch}",)
            raise
    inputs.restore()
    inputs.poison(Poison.FINITE)


def _misleads_pytorch(checked: CheckedCall, target: Target) -> bool:
    """A vendor library may multiply a view's gaps by 0. That is no fault of a kernel that calls it."""
    inputs = checked.draws.inputs

    def count_nans() -> int:
        pairs = zip(inputs.specs, inputs.drawn(), strict=True)
        copies = [copy_with_strides(tensor) if spec.mutated else tensor for spec, tensor in pairs]
        outputs = pytorchs_own(inputs.signature, target)(*copies)
        return sum(int(output.isnan().sum()) for output in outputs)

    if not (beside_nan := count_nans()):
        return False
    inputs.restore()
    inputs.poison(Poison.FINITE)
    return beside_nan > count_nans()
