"""Have a language model rewrite class prompts in the style of the training captions.

As in section 4.2 of the paper, each prompt gets the instruction that `vidlpro curate` gives a
narration. Use the flags that you curated with. The prompts, and nothing else, are sent to the
server (key: OPENAI_API_KEY, or CAPTION_API_KEY for any other server than OpenAI's). Read the result
before you score with it.

Example:
  vidlpro rewrite prompts.csv --out captions.csv --base_url http://127.0.0.1:8000/v1
"""

import argparse
from pathlib import Path

from input_pipeline.curation.settings import Captioning
from surgical_jax.cli import Outcome
from surgical_jax.errors import UserError
from surgical_jax.storage.cache import cache_folder
from surgical_jax.storage.files import refuse_existing
from vidlpro_jax.commands import _flags, curate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompts", metavar="PROMPTS", help=_flags.PROMPTS_HELP)
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="a CSV file")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE")
    curate.add_stage_flags(parser, Captioning)


def run(args: argparse.Namespace) -> Outcome:
    from input_pipeline.curation.captions import captioner
    from surgical_jax.storage.cache import Cache
    from surgical_jax.tables.reader import write_csv
    from vidlpro_jax.prompts import load_prompts

    refuse_existing(args.out, args.overwrite)
    settings, cache = curate.captioning_from(args), Cache(cache_folder() / "prompts")
    pairs = [(label, text) for label, texts in load_prompts(args.prompts).items() for text in texts]
    missing = captioner.unanswered((text for _, text in pairs), settings, cache)
    failures = dict(captioner.request_captions(missing, settings, cache))
    rows = []
    for label, text in pairs:
        if failure := failures.get(captioner.request_key(text, settings)):
            raise UserError(
                f"The prompt for {label!r} got {failure.reason} ({failure.detail or text[:60]}). "
                "The others are kept: run the same command again to retry it."
            )
        rows.append({"label": label, "prompt": captioner.stored_caption(text, settings, cache)})
    write_csv(args.out, ("label", "prompt"), rows)
    lines = [f"{row['label']}: {row['prompt']}" for row in rows]
    return Outcome(rows, "\n".join([*lines, f"Use them with --prompts {args.out}"]))
