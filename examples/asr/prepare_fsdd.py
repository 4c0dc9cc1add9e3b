"""Turns the Free Spoken Digit Dataset into NeMo manifests and a tokenizer.

The recordings are by Zohar Jackson and contributors, under CC BY-SA 4.0:
https://github.com/Jakobovski/free-spoken-digit-dataset

Writes train.json (takes 5 and up), test.json (takes 0-4, the customary test set) and tokenizer/.
"""

import argparse
import json
import random
import re
import sys
from pathlib import Path

import sentencepiece
import soundfile

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
TEST_TAKES = 5


class BadCorpus(Exception):
    pass


def read_corpus(folder: Path) -> dict[str, list[str]]:
    """The manifest lines of each split."""
    if (folder / "recordings").is_dir():
        folder /= "recordings"
    if not folder.is_dir():
        raise BadCorpus(f"{folder} is not a folder. Give the data set's folder, or its recordings/.")
    splits: dict[str, list[str]] = {"train": [], "test": []}
    # macOS leaves a hidden ._ twin beside each file that it copies.
    for path in sorted(p for p in folder.resolve().iterdir() if p.suffix.lower() == ".wav" and p.name[0] != "."):
        name = re.fullmatch(r"([0-9])_.+_([0-9]+)", path.stem)
        if not name:
            raise BadCorpus(f"{path} is not named <digit>_<speaker>_<take>.wav. Rename it or move it away.")
        row = {"audio_filepath": str(path), "duration": duration(path), "text": DIGITS[int(name[1])]}
        splits["test" if int(name[2]) < TEST_TAKES else "train"].append(json.dumps(row) + "\n")
    for split, takes in (("train", f"{TEST_TAKES} and up"), ("test", f"0-{TEST_TAKES - 1}")):
        if not splits[split]:
            raise BadCorpus(f"{folder} has no WAV file of takes {takes}, the {split} set. Get the whole data set.")
    # In name order the digits come one after another, and Lhotse's streaming shuffle keeps much of that order.
    random.Random(0).shuffle(splits["train"])
    return splits


def duration(path: Path) -> float:
    try:
        audio = soundfile.info(path)
    except soundfile.LibsndfileError as error:
        raise BadCorpus(f"{path} can't be read ({error.error_string}) Get the file again, or move it away.") from None
    if not audio.frames or audio.channels != 1:
        found = f"{audio.frames} samples in {audio.channels} channel(s)"
        raise BadCorpus(f"{path} should hold mono audio, but has {found}. Get the file again, or move it away.")
    return float(audio.duration)


def write_tokenizer(folder: Path) -> None:
    """One token for each digit."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "tokenizer.model").open("wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(DIGITS),
            model_writer=model,
            model_type="word",
            vocab_size=len(DIGITS) + 1,
            bos_id=-1,
            eos_id=-1,
            minloglevel=2,
        )
    (folder / "vocab.txt").write_text("\n".join(DIGITS) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="the data set's folder, or its recordings/")
    parser.add_argument("output", type=Path, help="the folder to write to")
    options = parser.parse_args()
    try:
        splits = read_corpus(options.corpus)
        write_tokenizer(options.output / "tokenizer")
        for split, lines in splits.items():
            (options.output / f"{split}.json").write_text("".join(lines))
            print(f"{options.output / split}.json: {len(lines)} utterances")
    except (BadCorpus, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
