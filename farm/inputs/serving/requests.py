"""Adds the cases of the files that a server lacks to a workload."""

from collections.abc import Sequence
from typing import cast

from farm.core.errors import FarmError
from farm.core.formatting import counted
from farm.core.manifest import InputFile
from farm.core.serving import SERVING_ENGINES, TOKEN_COUNTS, RequestedFile, ServingEngine
from farm.core.settings import Settings, flag
from farm.inputs.collector import Collector
from farm.inputs.serving.commands import OtherModel, Template, template_for
from farm.inputs.serving.log import LogReader, Missing
from farm.inputs.serving.model_config import read_model_config
from farm.inputs.serving.planned import planned_files
from farm.inputs.serving.products import has_known_layers
from registry.dialects import parse_command
from registry.errors import ParseError

_MOST_FILES = 500
_HOW_TO_ADD = "add --model-config with the model's config.json, which has the sizes that the log lacks"


class Requests:
    """A Requests gathers the missing files of all inputs, and makes their cases once the inputs are read."""

    def __init__(self, settings: Settings, collector: Collector) -> None:
        self._settings, self._collector = settings, collector
        self._engine = cast(ServingEngine | None, settings.engine)
        self._logs: list[LogReader] = []
        self._model = read_model_config(settings.model_config) if settings.model_config else None
        for name in ("engine", "tp", "ep", "tokens"):
            if getattr(settings, name) and not self._model:
                raise FarmError(f"{flag(name)} needs --model-config, with the model's config.json")

    def log_reader(self, source: InputFile) -> LogReader:
        """Returns the reader of the warnings in one input."""
        self._logs.append(
            LogReader(source, self._collector, self._engine or "vllm", is_expected=bool(self._model))
        )
        return self._logs[-1]

    def finish(self, inputs: list[InputFile]) -> list[RequestedFile]:
        """Makes the cases, and returns their files. Without a log, it adds config.json to the inputs."""
        missing = self._logged()
        if not self._model:
            self._ask_for_model(missing)
            return []
        if missing:
            self._check_flags(missing)
        elif inputs:
            self._say_that_none_is_missing(inputs)
        elif not self._engine:
            raise FarmError(
                "name a server's log, or else add --engine vllm or --engine sglang, with --tp and --ep"
            )
        else:
            ep = self._settings.ep or 1
            files = planned_files(self._model, self._engine, self._settings.tp or ep, ep)
            inputs.append(source := InputFile(self._model.path, is_from_set=True))
            missing = [Missing(file, source, 1, file.name, 1) for file in files]
        return [file for entry, template in self._templates(missing) if (file := self._add(entry, template))]

    def _logged(self) -> list[Missing]:
        """Returns each missing file once. The logs of several nodes name the same files."""
        first: dict[tuple[str, str], Missing] = {}
        for reader in self._logs:
            for key, entry in reader.missing.items():
                if first.setdefault(key, entry) is not entry:
                    entry.source.commands += entry.warnings
        if len(first) > _MOST_FILES:
            raise FarmError(
                f"the input names {len(first):,} missing config files, and the limit is {_MOST_FILES}"
            )
        return list(first.values())

    def _ask_for_model(self, missing: Sequence[Missing]) -> None:
        if not missing:
            return
        first = missing[0]
        message = f"{SERVING_ENGINES[first.file.engine]} lacks {counted(len(missing), 'config file')}; {_HOW_TO_ADD}"
        if not self._collector.cases:
            raise FarmError(f"{first.source.path}:{first.line}: {message}")
        # The user may want only the log's other cases, such as aiter's.
        self._collector.warn(first.source, first.line, [message])
        for entry in missing:
            entry.source.skipped += entry.warnings

    def _say_that_none_is_missing(self, inputs: Sequence[InputFile]) -> None:
        message = (
            "no warning says that vLLM or SGLang lacks a config file; to tune all of the model's files, "
            "give --engine, --tp and --ep in place of a log"
        )
        if any(source.rejected for source in inputs):
            return
        if not self._collector.cases:
            raise FarmError(f"{', '.join(source.path for source in inputs)}: {message}")
        self._collector.warn(inputs[0], 1, [message])

    def _check_flags(self, missing: Sequence[Missing]) -> None:
        for entry in missing:
            if self._engine not in (None, entry.file.engine):
                raise FarmError(
                    f"{entry.source.path}:{entry.line}: this is a warning of {SERVING_ENGINES[entry.file.engine]}; "
                    f"leave out --engine {self._engine}"
                )
        if self._settings.tp or self._settings.ep:
            message = "--tp and --ep are not used, because the names in the log give the sizes"
            self._collector.warn(missing[0].source, missing[0].line, [message])

    def _templates(self, missing: Sequence[Missing]) -> list[tuple[Missing, Template]]:
        """Returns the files that farm can tune, and rejects the others.

        A server may also hold a draft model, so the whole log is refused only if no file of a kernel fits.
        """
        assert self._model
        usable: list[tuple[Missing, Template]] = []
        refused: list[tuple[Missing, ParseError]] = []
        for entry in missing:
            try:
                usable.append((entry, template_for(entry.file, self._model, self._device_of(entry))))
            except ParseError as error:
                refused.append((entry, error))
        for entry, cause in refused:
            is_product = entry.file.K is not None
            others_fit = any((other.file.K is not None) == is_product for other, _ in usable)
            if isinstance(cause, OtherModel) and not others_fit:
                raise FarmError(
                    f"{entry.source.path}:{entry.line}: this is the log of another model: {cause}"
                )
            if isinstance(cause, OtherModel) and is_product and not has_known_layers(self._model):
                template = template_for(entry.file, self._model, self._device_of(entry), is_trusted=True)
                usable.append((entry, template))
            else:
                self._reject(entry, cause)
        return usable

    def _device_of(self, entry: Missing) -> str:
        """Returns all that names the GPU. Some drivers call an MI300 `AMD Radeon Graphics`, so --kind counts too."""
        return " ".join((entry.file.device_name, *self._settings.kind))

    def _add(self, entry: Missing, template: Template) -> RequestedFile | None:
        counts = sorted(self._settings.tokens) or TOKEN_COUNTS
        try:
            signatures = [parse_command(template.command(tokens))[0] for tokens in counts]
        except ParseError as error:
            self._reject(entry, error)
            return None
        cases = [self._collector.case(signature, entry.source, entry.line) for signature in signatures]
        if [case.key for case in cases] != [signature.key for signature in signatures]:
            raise FarmError("--max-batch would change the token counts of a config file; use --tokens")
        for case in cases:
            case.count, case.engine = case.count or 1, entry.file.engine
        entry.source.commands += entry.warnings
        self._collector.warn(entry.source, entry.line, template.guesses, cases)
        keys = {tokens: case.key for tokens, case in zip(counts, cases, strict=True)}
        return RequestedFile(**vars(entry.file), keys=keys)

    def _reject(self, entry: Missing, error: ParseError) -> None:
        """Rejects the first warning about a file. The other ranks' copies count as skipped."""
        self._collector.reject(entry.source, entry.line, str(error), entry.text)
        entry.source.skipped += entry.warnings - 1
