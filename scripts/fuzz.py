"""Fuzz the whole conversion of one source format, with atheris (`pip install atheris`).

    python scripts/fuzz.py onnx -max_total_time=600

Options that start with one dash go to libFuzzer. A run must end in a file or in nnferry.Error, within 20 s and 4 GB;
anything else is a finding. The first case of each kind is saved, and the run goes on. The status is 1 if any was found.
"""

import argparse
import dataclasses
import marshal
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FORMATS = (
    "onnx", "torchscript", "pt2", "graphdef", "pbtxt", "savedmodel", "tflite", "circle", "caffe", "mnn", "huggingface",
)  # fmt: skip
COMPRESSIONS = (None, None, None, "fp16", "w8", "w4")
MEMORY = 4 << 30

sys.path.insert(0, str(ROOT / "tests"))  # the seeds and the mutations are the test suite's


class TooSlow(BaseException):
    pass


class Judge:
    """Converts samples, and keeps one for each place in the code that fails."""

    def __init__(self, findings: Path, seconds: float) -> None:
        self.findings, self.seconds, self.seen = findings, seconds, set()
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        signal.signal(signal.SIGPROF, self._time_out)
        warnings.simplefilter("error")  # a user would see NumPy's warnings

    def _time_out(self, *_: object) -> None:
        raise TooSlow(f"more than {self.seconds} s")

    def run(self, sample, target: str, quantize: str | None = None) -> bool:
        """Whether the sample was converted."""
        import nnferry

        with tempfile.TemporaryDirectory(prefix="nnferry-fuzz-") as folder:
            signal.setitimer(signal.ITIMER_PROF, self.seconds)
            try:
                try:
                    sample.convert(Path(folder), target, quantize=quantize)
                finally:
                    signal.setitimer(signal.ITIMER_PROF, 0)
            except nnferry.Error as error:
                if isinstance(error.__context__, MemoryError):
                    self._record(sample, target, quantize, error.__context__)
            except (Exception, TooSlow) as error:
                self._record(sample, target, quantize, error)
            else:
                return True
        return False

    def _record(self, sample, target: str, quantize: str | None, error: BaseException) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        last = [frame for frame in frames if "nnferry" in Path(frame.filename).parts][-1:] or frames[-1:]
        kind = f"{type(error).__name__}-{Path(last[0].filename).stem}-{last[0].name.strip('<>')}-{last[0].lineno}"
        if kind not in self.seen:
            self.seen.add(kind)
            shutil.rmtree(self.findings / kind, ignore_errors=True)
            source = sample.save(self.findings / kind / "source")
            call = f"nnferry.convert({str(source)!r}, 'out.{target}', inputs={sample.inputs!r}, {quantize=})\n"
            (self.findings / kind / "report.txt").write_text(call + "".join(traceback.format_exception(error)))
            print(f"finding: {self.findings / kind}", file=sys.stderr, flush=True)


def packed(sample) -> bytes:
    return marshal.dumps(dataclasses.astuple(sample))


def write_seeds(format: str, corpus: Path) -> None:
    from robustness.seeds import seeds

    for index, sample in enumerate(seeds(format)):
        (corpus / f"seed-{index}").write_bytes(packed(sample))


def fuzz(corpus: Path, findings: Path, seconds: float, options: list[str]) -> None:
    import atheris

    with atheris.instrument_imports(include=["nnferry"]):
        from robustness.mutation import Sample, mutated

        from nnferry import formats

        for target in (*formats.TARGETS, *formats.ENGINES):
            target.load("writer")
        with tempfile.TemporaryDirectory() as folder:  # readers are imported on first use
            Sample(*marshal.loads((corpus / "seed-0").read_bytes())).convert(Path(folder), "onnx")
    judge = Judge(findings, seconds)

    def convert(data: bytes) -> None:
        if data:
            rng, sample = random.Random(data), Sample(*marshal.loads(data))
            judge.run(sample, rng.choice(sample.targets), rng.choice(COMPRESSIONS))

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        changed = packed(mutated(Sample(*marshal.loads(data)), random.Random(seed)))
        return changed if len(changed) <= max_size else data

    # libFuzzer's own changes would break the packing; and most changes end in a refusal, so it stacks few.
    defaults = ["-cross_over=0", "-mutate_depth=2", "-max_len=1000000", "-rss_limit_mb=0", "-timeout=120"]
    arguments = [sys.argv[0], str(corpus), f"-artifact_prefix={findings}{os.sep}", *defaults, *options]
    atheris.Setup(arguments, convert, custom_mutator=mutate)
    atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("format", choices=FORMATS)
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "fuzz", help="for the corpus and the findings")
    parser.add_argument("--seconds", type=float, default=20, help="the processor time that one conversion may take")
    arguments, options = parser.parse_known_args()
    corpus, findings = (arguments.folder / arguments.format / name for name in ("corpus", "findings"))
    for folder in (corpus, findings):
        folder.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each thread's buffers would count against the memory limit

    def succeeds(function, *args) -> bool:
        """In a process of its own: the frameworks take much address space, and libFuzzer never returns."""
        process = multiprocessing.get_context("spawn").Process(target=function, args=args)
        process.start()
        process.join()
        return process.exitcode == 0

    if not (corpus / "seed-0").exists() and not succeeds(write_seeds, arguments.format, corpus):
        return 2
    finished = succeeds(fuzz, corpus, findings, arguments.seconds, options)
    found = sorted(findings.iterdir())
    print(f"{len(found)} findings", *found, sep="\n")
    return int(bool(found) or not finished)


if __name__ == "__main__":
    sys.exit(main())
