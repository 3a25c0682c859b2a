"""Writes a night as JUnit XML, with one test for each verdict."""

import re
from collections import Counter
from dataclasses import asdict
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from farm.analysis.case_identity import has_several_implementations
from farm.core.command_line import reproducer
from farm.core.formatting import duration, short_command
from farm.core.status import FAILURES, OK
from farm.core.verdicts import AGAINST, UNDECIDED, CaseVerdict, Comparison
from farm.report import verdict_text as wording
from farm.store.runs.reading import StoredRun

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit(run: StoredRun, comparison: Comparison) -> bytes:
    """Returns the contents of junit.xml."""
    identity = ["key", "backend", "kind", "implementation"]
    # In a paired run the new side's row follows the base side's, so the new side's message is kept.
    rows = run.rows([*identity, "status", "message"]).to_pylist()
    messages = {tuple(row[name] for name in identity): row["message"] for row in rows if row["status"] != OK}
    verdicts = [{name: getattr(case, name) for name in identity} for case in comparison.cases]
    naming_columns = [
        "backend",
        *(["kind"] if len({case.kind for case in comparison.cases}) > 1 else []),
        *(["implementation"] if has_several_implementations(verdicts) else []),
    ]
    suite = Element(
        "testsuite", name=f"farm {run.manifest.plan}", timestamp=run.manifest.created.removesuffix("Z")
    )
    SubElement(SubElement(suite, "properties"), "property", name="ran", value=wording.what_ran(comparison))
    for case in comparison.cases:
        # CI systems follow a test from night to night by these two names.
        group = [case.op, *(getattr(case, name) or "" for name in naming_columns)]
        test = SubElement(suite, "testcase", classname=".".join(group), name=short_command(case.command))
        test.set("time", f"{(case.new_us or 0) / 1e6:.9f}")
        if case.fails_gate:
            failure = SubElement(test, "failure", type=case.verdict, message=_headline(case, comparison))
            own_row = tuple(getattr(case, name) for name in identity)
            message = messages.get(own_row) if case.status in FAILURES else None
            origin = (
                f"{case.file}:{case.line}, key {case.key}, implementation {case.implementation or 'unknown'}"
            )
            failure.text = "\n\n".join(
                filter(None, [message, origin, reproducer(asdict(case), run.manifest)])
            )
        elif case.verdict in (*AGAINST, UNDECIDED) or case.status != OK:
            SubElement(test, "skipped", message=_headline(case, comparison))
        elif case.kernels_changed:
            SubElement(test, "system-out").text = _headline(case, comparison)
    if doubts := wording.doubts(comparison):
        test = SubElement(suite, "testcase", classname="gate", name="enough cases are decided")
        SubElement(test, "failure", type="inconclusive", message=" ".join(doubts))
    for line in run.manifest.rejected:
        test = SubElement(suite, "testcase", classname="input", name=f"{line.file}:{line.line}")
        SubElement(test, "failure", type="rejected", message=line.cause).text = line.text

    tags = Counter(element.tag for element in suite.iter())
    counts = {"tests": str(tags["testcase"]), "failures": str(tags["failure"]), "errors": "0"}
    suite.attrib |= counts | {"skipped": str(tags["skipped"])}
    root = Element("testsuites", counts)
    root.append(suite)
    ElementTree.indent(root)
    text = _NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], ElementTree.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()


def _headline(case: CaseVerdict, comparison: Comparison) -> str:
    times = (
        f"{wording.case_ratio(case)} ({wording.interval(case)}), "
        f"from {duration(case.base_us)} to {duration(case.new_us)}"
    )
    notes = [wording.explanation(case, comparison), wording.kernel_change(case)]
    details = "; ".join(filter(None, [times if case.ratio else None, *notes]))
    return f"{case.verdict}: {details}"
