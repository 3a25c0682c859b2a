"""This module prints the self-test's findings as a block for a bug report.

The block names hosts and devices. It holds no address of a cluster, no token and no environment variable.
"""

from collections import defaultdict
from collections.abc import Sequence

from farm.cli.terminal import say
from farm.commands.self_test import CheckResult, SelfTest
from farm.core.environment import LIBRARIES, Environment
from farm.core.formatting import counted

_MOST_FAILURES_PER_CHECK = 8


def print_self_test(self_test: SelfTest) -> None:
    """Prints the versions, and then each group of equal devices with a line for each check."""
    diagnosis = self_test.diagnosis
    say(", ".join(f"{name} {version}" for name, version in diagnosis.versions.items()))
    groups: dict[tuple[str, str], dict[int, Environment]] = defaultdict(dict)
    for index, slot in enumerate(diagnosis.slots):
        groups[f"{slot.device} ({slot.target})", _describe_software(slot)][index] = slot
    for (device, software), slots in groups.items():
        say(f"\n{len(slots)} x {device}", bold=True)
        say(f"  {software}")
        for slot in slots.values():
            if slot.device_id:
                say(f"  {_name_slot(slot)}: {_describe_gpu(slot)}")
        _print_checks([result for result in self_test.results if result.slot in slots], diagnosis.slots)
    say()
    for problem in diagnosis.problems:
        say(f"To fix: {problem}", fg="red")
    tested = counted(len(diagnosis.slots), "slot")
    if self_test.passed:
        say(f"The self-test passed on {tested}.", fg="green")
    elif failed := {result.slot for result in self_test.results if not result.passed}:
        say(f"The self-test failed on {len(failed)} of {tested}.", fg="red")
    else:
        say("The self-test failed.", fg="red")


def _print_checks(results: Sequence[CheckResult], slots: Sequence[Environment]) -> None:
    by_check = defaultdict(list)
    for result in results:
        by_check[result.check].append(result)
    width = max(map(len, by_check), default=0)
    for check, outcomes in by_check.items():
        failures = [result for result in outcomes if not result.passed]
        if not failures:
            say(f"  pass  {check:<{width}}  {outcomes[0].detail}")
        for failure in failures[:_MOST_FAILURES_PER_CHECK]:
            say(f"  FAIL  {check:<{width}}  {_name_slot(slots[failure.slot])}: {failure.detail}", fg="red")
        if unlisted := len(failures[_MOST_FAILURES_PER_CHECK:]):
            say(f"  FAIL  {check:<{width}}  and {unlisted} more, which --format json lists", fg="red")


def _name_slot(slot: Environment) -> str:
    if slot.device_id:
        return f"{slot.host} GPU {slot.device_id}"
    return f"{slot.host} CPU {','.join(map(str, slot.cpus)) or '(not pinned)'}"


def _describe_software(slot: Environment) -> str:
    versions = {name: getattr(slot, name) for name in (*LIBRARIES, "python", "system")}
    if slot.device_id:
        versions["driver"] = slot.driver or "unknown"
    return ", ".join(f"{name} {version}" for name, version in versions.items() if version is not None)


def _describe_gpu(slot: Environment) -> str:
    facts = {
        "power limit": slot.power_limit_w and f"{slot.power_limit_w:g} W",
        "compute mode": slot.compute_mode,
        "NUMA node": slot.numa_node,
        "other processes": slot.other_processes,
    }
    return ", ".join(f"{name} {'unknown' if value is None else value}" for name, value in facts.items())
