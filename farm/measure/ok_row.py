"""Makes the row of a kernel that has passed its checks."""

from farm.core import status
from farm.core.rows import Row
from farm.core.trials import INTERPRETER
from farm.kernels.device import Device
from farm.measure.answer_summary import summarise_answer
from farm.measure.ceilings import implausibility
from farm.measure.checker import PARTIAL
from farm.measure.fallbacks import describe_fallback
from farm.measure.sampler import Sampler
from farm.stats.rounds import SampleSet
from registry import Signature

_EMULATION = "emulated with other ops"
_INTERPRETED = "checked under Triton's interpreter, whose time says nothing of a GPU's"


def work_columns(signature: Signature) -> Row:
    """Returns the case's FLOPs and bytes, unless they are only guesses."""
    if not signature.is_counted:
        return {}
    return {"flops": float(signature.flops()), "bytes": float(signature.bytes())}


def ok_columns(sampler: Sampler, sample_set: SampleSet, device: Device) -> Row:
    """Returns the columns of an `ok` row, which say so if the check could not cover the whole answer."""
    row = _measured_columns(sampler, sample_set, device)
    signature = sampler.checked.draws.inputs.signature
    if signature.is_own_reference:
        row["answer"] = summarise_answer(sampler.checked).as_column()
    if unchecked := signature.unchecked:
        row |= {"check": PARTIAL, "message": "; ".join(filter(None, (row["message"], unchecked)))}
    return row


def _measured_columns(sampler: Sampler, sample_set: SampleSet, device: Device) -> Row:
    """An emulation gets no rates, which would be read as the hardware's."""
    kernel, signature = sampler.checked.kernel, sampler.checked.draws.inputs.signature
    row = sampler.columns(sample_set) | {"status": status.OK}
    if kernel.is_interpreted:
        return row | {"timer": INTERPRETER, "message": _INTERPRETED}
    seconds = (row["median_us"] or 0.0) / 1e6
    emulation = _EMULATION if kernel.is_emulated else describe_fallback(sampler.profile)
    if signature.is_counted and seconds and not emulation:
        row |= {"flops_per_s": signature.flops() / seconds, "bytes_per_s": signature.bytes() / seconds}
    doubt = implausibility(signature, seconds, device) if signature.is_counted else None
    caveat = emulation and f"{emulation}, so this is not the time of the hardware's own kernel"
    return row | {"implausible": doubt is not None, "message": doubt or row["message"] or caveat}
