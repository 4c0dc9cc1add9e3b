"""Runs one recipe twice on two CPU ranks: on stock NeMo, where it deadlocks, and on the fork, where it finishes."""

import argparse
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from forklib import upstream  # noqa: E402
from forklib.errors import ForkError  # noqa: E402
from tests.collections.asr import tone_corpus  # noqa: E402
from tests.multirank import processes  # noqa: E402

RECIPE = ROOT / "examples/asr/train_transducer.py"
TRAINING_UTTERANCES = 640
# At batch size 16, the ranks' last batches hold 16 and 4 utterances.
VALIDATION_UTTERANCES = 52
STEPS = 200
PATIENCE_SECONDS = 10
TIMEOUT_SECONDS = 900
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "disabled",
    "PYTHONUNBUFFERED": "1",
    "PYTHONFAULTHANDLER": "1",  # SIGABRT then prints the stack, with no change to the recipe
}
TRANSCRIBE = """
import sys
from nemo.collections.asr.models import ASRModel
model = ASRModel.restore_from(sys.argv[1], map_location="cpu")
for hypothesis in model.transcribe(sys.argv[2:], num_workers=0, verbose=False):
    print("heard:", hypothesis.text)
"""


class DemoFailed(Exception):
    pass


class Run:
    """A Python command whose output goes to a log."""

    def __init__(self, arguments: list[str], log: Path, first_on_path: Path | None) -> None:
        environment = os.environ | ENVIRONMENT
        if first_on_path:
            environment["PYTHONPATH"] = str(first_on_path)
        self.log, self.deadlocked = log, False
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, *arguments], cwd=log.parent, env=environment, stdout=output, stderr=output
            )

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait(self) -> None:
        for _ in self._polls():
            pass

    def follow(self, pattern: str) -> Iterator[re.Match[str]]:
        """Gives each match in the output as it appears."""
        seen = 0
        for _ in self._polls():
            matches = list(re.finditer(pattern, self.output()))
            yield from matches[seen:]
            seen = len(matches)

    def _polls(self) -> Iterator[None]:
        """Yields ten times a second, the last time after the command has ended or deadlocked."""
        idle, deadline, ended = processes.IdleClock(), time.monotonic() + TIMEOUT_SECONDS, False
        while not ended and not self.deadlocked:
            if time.monotonic() > deadline:
                raise DemoFailed(f"still running after {TIMEOUT_SECONDS} s. See {self.log}")
            time.sleep(0.1)
            ended, self.deadlocked = self.process.poll() is not None, idle.poll() > PATIENCE_SECONDS
            yield

    def require_success(self) -> None:
        if self.process.returncode != 0:
            fate = "deadlocked" if self.deadlocked else f"ended with status {self.process.returncode}"
            raise DemoFailed(f"the run {fate}. See {self.log}")

    def abort_for_stacks(self) -> list[str]:
        """Each rank's main stack. All are stopped first, or one's death would wake the others with an error."""
        ranks = sorted((pid for pid in processes.descendants() if RECIPE.name in _proc(pid, "cmdline")), key=_rank)
        for pid in ranks:
            os.kill(pid, signal.SIGSTOP)
        stacks = []
        for pid in ranks:
            known = len(self.output())
            os.kill(pid, signal.SIGABRT)
            os.kill(pid, signal.SIGCONT)
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            stacks.append(next(block for block in self.output()[known:].split("\n\n") if RECIPE.name in block))
        return stacks


def _proc(pid: int, name: str) -> str:
    return Path(f"/proc/{pid}/{name}").read_text(errors="replace")


def _rank(pid: int) -> int:
    # Lightning's launcher is itself rank 0, and was started without the variable.
    variable = re.search(r"\0LOCAL_RANK=(\d+)", "\0" + _proc(pid, "environ"))
    return int(variable[1]) if variable else 0


@contextmanager
def running(arguments: list[str], log: Path, first_on_path: Path | None = None) -> Iterator[Run]:
    try:
        yield Run(arguments, log, first_on_path)
    finally:
        processes.kill_descendants()


def recipe(side: str) -> list[str]:
    return [
        str(RECIPE),
        "model.tokenizer.dir=tokenizer",
        "model.train_ds.manifest_filepath=train.json",
        "model.validation_ds.manifest_filepath=validation.json",
        f"trainer.max_steps={STEPS}",
        f"exp_manager.exp_dir={side}",
        "exp_manager.checkpoint_callback_params.save_top_k=-1",  # so that every epoch reports its WER
    ]


def show_deadlock(folder: Path, stock: Path) -> None:
    with running(recipe("stock"), folder / "stock.log", first_on_path=stock) as run:
        run.wait()
        if not run.deadlocked:
            raise DemoFailed(f"stock ended with status {run.process.returncode} and no deadlock. See {run.log}")
        print(f"   Deadlock: no rank has done any work for {PATIENCE_SECONDS} s.")
        stacks = run.abort_for_stacks()
    for rank, stack in enumerate(stacks):
        print(f"   Rank {rank} is stuck at, innermost first:")
        frames = re.findall(r'File ".*/((?:nemo|torch|lightning)/.*)", line (\d+) in (\w+)', stack)
        callers = [frame for frame in frames if frame[0].startswith(("nemo/collections/", "lightning/pytorch/loops/"))]
        for path, line, function in frames[:1] + callers[:2]:
            print(f"     {path}:{line} in {function}")
    if not any("modules/rnnt.py" in stack for stack in stacks):
        raise DemoFailed(f"stock hung, but not in the fused joint. See {run.log}")


def train(folder: Path) -> Path:
    rates = []
    with running(recipe("fork"), folder / "fork.log") as run:
        for match in run.follow(r"Epoch (\d+), global step (\d+): 'val_wer' reached ([\d.]+) "):
            rates.append(float(match[3]))
            print(f"   epoch {match[1]:>2}, step {match[2]:>3}: validation WER {rates[-1]:6.1%}")
        run.require_success()
    if len(rates) < 2 or rates[-1] >= rates[0]:
        raise DemoFailed(f"WER didn't fall. See {run.log}")
    (model,) = (folder / "fork").rglob("*.nemo")
    return model


def transcribe(model: Path, folder: Path) -> None:
    texts = tone_corpus.random_texts(4, seed=3)
    tone_corpus.write_manifest(folder / "unseen.json", texts, seed=3)
    recordings = [f"unseen/{index}.wav" for index in range(len(texts))]
    with running(["-c", TRANSCRIBE, str(model), *recordings], folder / "transcribe.log") as run:
        heard = [match[1] for match in run.follow(r"heard: (.*)\n")]
        run.require_success()
    for text, transcript in zip(texts, heard, strict=True):
        print(f"   sung: {text:<12} heard: {transcript}")


def demonstrate(folder: Path) -> None:
    stock = upstream.unpack_stock(ROOT)
    tone_corpus.write_tokenizer(folder / "tokenizer")
    tone_corpus.write_manifest(folder / "train.json", tone_corpus.random_texts(TRAINING_UTTERANCES, seed=1), seed=1)
    tone_corpus.write_manifest(folder / "validation.json", tone_corpus.random_texts(VALIDATION_UTTERANCES, 2), seed=2)
    print(f"Corpus, logs and model go to {folder}")
    print(f"\n1. {RECIPE.relative_to(ROOT)} on stock NeMo, two ranks")
    show_deadlock(folder, stock)
    print("\n2. The same recipe on NeMo Steady")
    model = train(folder)
    print(f"\n3. Restoring {model.relative_to(folder)} and transcribing new recordings")
    transcribe(model, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "build/demo", help="each run gets a new folder in here")
    output = parser.parse_args().output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("The demo was stopped."))  # so that the ranks are ended too
    processes.adopt_orphans()
    started = time.monotonic()
    try:
        demonstrate(Path(tempfile.mkdtemp(prefix="run-", dir=output)))
    except (DemoFailed, ForkError) as error:
        sys.exit(f"The demo failed: {error}")
    print(f"\nDone in {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
