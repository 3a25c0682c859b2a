"""Writes the text of a tuning spec, which `iree-compile` takes through --iree-codegen-tuning-spec-path."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

SPEC_FLAG = "--iree-codegen-tuning-spec-path"

_OP = "!transform.any_op"
_READ = f"{_OP} {{transform.readonly}}"


@dataclass(frozen=True)
class Rule:
    """A Rule gives the tiles and the lowering pipeline for one op."""

    matcher: str
    """This is an MLIR block that holds the one op that the rule applies to."""
    lowering_config: str
    translation_info: str
    comment: str = ""


def spec_text(rules: Sequence[Rule], heading: str = "") -> str:
    """Returns a tuning spec with these rules. `heading` becomes a comment at the top."""
    pairs = ",\n".join(f"      @match_{index} -> @configure" for index in range(len(rules)))
    return f"""\
{_as_comment(heading)}\
module attributes {{transform.with_named_sequence, iree_codegen.tuning_spec_with_default_entrypoint}} {{
  transform.named_sequence @configure(%op: {_READ}, %info: !transform.any_param {{transform.readonly}}) {{
    transform.annotate %op "compilation_info" = %info : {_OP}, !transform.any_param
    transform.yield
  }}

{"".join(_matching_sequence(index, rule) for index, rule in enumerate(rules))}\
  transform.named_sequence @__kernel_config(%variant: {_OP} {{transform.consumed}}) -> {_OP}
      attributes {{iree_codegen.tuning_spec_entrypoint}} {{
    %configured = transform.foreach_match in %variant
{pairs}
      : ({_OP}) -> {_OP}
    transform.yield %configured : {_OP}
  }}
}}
"""


def _matching_sequence(index: int, rule: Rule) -> str:
    return f"""\
{textwrap.indent(_as_comment(rule.comment), "  ")}\
  transform.named_sequence @match_{index}(%root: {_READ}) -> ({_OP}, !transform.any_param) {{
    %ins, %outs = transform.iree.match.cast_compatible_dag_from_root %root {{
{textwrap.indent(rule.matcher, "    ")}
    }} : ({_OP}) -> (!transform.any_value, !transform.any_value)
    %info = transform.param.constant #iree_codegen.compilation_info<
      lowering_config = {rule.lowering_config},
      translation_info = {rule.translation_info}
    > -> !transform.any_param
    transform.yield %root, %info : {_OP}, !transform.any_param
  }}

"""


def _as_comment(text: str) -> str:
    return "".join(f"// {line}\n" for line in text.splitlines())
