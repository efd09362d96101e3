"""Several signatures in one file. Each is converted and verified by itself, and then the files are joined.

Their tensors go by KEY/NAME, in the options as in the report.
"""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from nnferry.errors import UsageError, VerificationError
from nnferry.formats import TARGETS
from nnferry.formats.detect import detect_format
from nnferry.options import ReadOptions, VerifyOptions, WriteOptions, parse_releases
from nnferry.report import Report, TargetReport
from nnferry.source import Source, naming
from nnferry.support.progress import Progress
from nnferry.support.staging import staging, writing
from nnferry.targets import TargetFile, target_files

if TYPE_CHECKING:
    from nnferry.findings import Compression, Verification

Options = ParamSpec("Options")
Named = TypeVar("Named", bound=Any)

_FOR_ONE_SIGNATURE = ("c_array", "profile", "external_weights", "image_input")
_STATUSES = ("verified", "not verified", "failed")


def takes_several_signatures(convert: Callable[Options, Report]) -> Callable[Options, Report]:
    def several(source: Any, target: Any, signature: Any = None, **options: Any) -> Report:
        keys = list(dict.fromkeys(signature)) if isinstance(signature, list | tuple) else [signature]
        one: Callable[..., Report] = convert
        if len(keys) < 2:
            return one(source, target, signature=next(iter(keys), None), **options)
        return _convert(functools.partial(one, source), Path(source), _only_target(target, options), keys, options)

    return functools.wraps(convert)(several)  # type: ignore[return-value]


def _only_target(target: Any, options: Mapping[str, Any]) -> TargetFile:
    files = target_files(target, WriteOptions(), None)
    if len(files) > 1 or not files[0].format.has_signatures:
        suffixes = " or ".join(format.suffix for format in TARGETS if format.has_signatures)
        raise UsageError(f"several signatures go into one {suffixes} output, and no other")
    if name := next(filter(options.get, _FOR_ONE_SIGNATURE), None):
        raise UsageError(f"--{name.replace('_', '-')} takes one signature at a time")
    return files[0]


def _convert(
    convert: Callable[..., Report], source: Path, target: TargetFile, keys: Sequence[str], options: dict[str, Any]
) -> Report:
    started, format = time.perf_counter(), target.format
    own_options = {key: _options_for(key, keys, options) for key in keys}
    joiner, reports, parts = format.load("signatures"), {}, {}
    with staging([format.destination(target.path)], [source]) as (file,):
        for index, key in enumerate(keys):
            path = file.path.with_name(f"{index}-{target.path.name}")
            try:
                with naming(f"signature {key}"):
                    reports[key] = convert(path, signature=key, **own_options[key])
            except VerificationError as error:
                raise VerificationError(str(error).replace(str(path), str(target.path)), error.report) from None
            aliases = format.read_info(source, key).aliases if detect_format(source) is format else {}
            parts[key] = joiner.Part(path, aliases)
        with writing(target.path):
            notes = joiner.join(parts, file.path)
        for key, part in parts.items():
            if options.get("verify"):
                _check_joined(part.path, file.path, key)
            part.path.unlink()
        report = _joined_report(reports, TargetReport(str(target.path), format.name, file.size(), notes=notes))
    report.seconds = time.perf_counter() - started
    return report


def _options_for(key: str, keys: Sequence[str], options: Mapping[str, Any]) -> dict[str, Any]:
    inputs, outputs = options.get("inputs") or {}, options.get("outputs") or ()
    outputs = [outputs] if isinstance(outputs, str) else outputs
    for name in (*inputs, *outputs):
        if name.partition("/")[0] not in keys:
            raise UsageError(f"with several signatures, a tensor goes by KEY/NAME, as in {keys[0]}/{name}")
    prefix = f"{key}/"
    return {
        **options,
        "inputs": {name.removeprefix(prefix): spec for name, spec in inputs.items() if name.startswith(prefix)},
        "outputs": [name.removeprefix(prefix) for name in outputs if name.startswith(prefix)],
        **{name: _data_for(key, options[name]) for name in ("calibration", "data") if options.get(name) is not None},
    }


def _data_for(key: str, data: Any) -> Any:
    if isinstance(data, Mapping) and key in data:
        return data[key]
    places = [Path(data, key), Path(data, f"{key}.npz")] if isinstance(data, str | os.PathLike) else []
    if (found := next(filter(Path.exists, places), None)) is None:
        raise UsageError(f"with several signatures, data is a folder that holds {key} or {key}.npz, or a dict by key")
    return found


def _check_joined(part: Path, whole: Path, key: str) -> None:
    from nnferry.verification.check import verify_existing

    with Progress(2, wanted=False) as bar:
        verify_existing(Source.at(part, ReadOptions()), whole, None, None, VerifyOptions(signature=key), bar)


def _prefixed(lists: Mapping[str, Sequence[Named]]) -> list[Named]:
    return [replace(item, name=f"{key}/{item.name}") for key, items in lists.items() for item in items]


def _texts(lists: Mapping[str, Sequence[str]]) -> list[str]:
    """What holds for every signature is said once."""
    shared = set.intersection(*map(set, lists.values()))
    return list(dict.fromkeys(text if text in shared else f"{key}: {text}" for key in lists for text in lists[key]))


def _joined_report(reports: Mapping[str, Report], target: TargetReport) -> Report:
    parts = {key: report.targets[0] for key, report in reports.items()}
    target.ops = sum(part.ops or 0 for part in parts.values())
    target.notes += _texts({key: part.notes for key, part in parts.items()})
    target.oldest_runtime = max((part.oldest_runtime for part in parts.values()), key=parse_releases)
    if checks := {key: part.verification for key, part in parts.items() if part.verification}:
        target.verification = _joined_verification(checks)
    if costs := {key: part.compression for key, part in parts.items() if part.compression}:
        target.compression = _joined_compression(costs)
    inputs, outputs = (
        _prefixed({key: getattr(each, side) for key, each in reports.items()}) for side in ("inputs", "outputs")
    )
    return replace(next(iter(reports.values())), ops=None, inputs=inputs, outputs=outputs, targets=[target])


def _joined_verification(checks: Mapping[str, Verification]) -> Verification:
    return replace(
        max(checks.values(), key=lambda check: _STATUSES.index(check.status)),
        reason="\n".join(_texts({key: check.reason.splitlines() for key, check in checks.items()})),
        samples=[{f"{key}/{name}": x for name, x in each.items()} for key in checks for each in checks[key].samples],
        outputs=_prefixed({key: check.outputs for key, check in checks.items()}),
        layers=_prefixed({key: check.layers for key, check in checks.items()}),
        warnings=_texts({key: check.warnings for key, check in checks.items()}),
    )


def _joined_compression(costs: Mapping[str, Compression]) -> Compression:
    return replace(
        next(iter(costs.values())),
        errors={f"{key}/{name}": error for key, cost in costs.items() for name, error in cost.errors.items()},
        layers=sorted(_prefixed({key: cost.layers for key, cost in costs.items()}), key=lambda layer: -layer.error),
        integer_layers=sum(cost.integer_layers for cost in costs.values()),
        kept_float=_texts({key: cost.kept_float for key, cost in costs.items()}),
        kept_for_error=_texts({key: cost.kept_for_error for key, cost in costs.items()}),
        scales={f"{key}/{name}": scale for key, cost in costs.items() for name, scale in cost.scales.items()},
        warnings=_texts({key: cost.warnings for key, cost in costs.items()}),
    )
