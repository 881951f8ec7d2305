"""Guided generation on CommonGen, beside masking with the automaton alone.

    python benchmarks/guidance.py GUIDE [quality] [speed] [--sets 200] [--split dev] [--no-repeat N]
        [--length-penalty 0]

The file GUIDE is distilled from DistilGPT2 first if it does not exist. Every method has the same prompt, automaton
and search. A concept may appear in any inflection, which a regular expression checks on the tokenizer's own decoding.
GPT-2 judges perplexity, without the prompt. The settings were chosen with `--split train`. `--no-repeat` forbids every
method to repeat N tokens, since loops lower the perplexity. `--length-penalty` is that of beam search: 0 as in
`Guide.generate`, or 1 as is the default of transformers. It needs transformers, lemminflect and sacrebleu.
"""

import argparse
import gzip
import re
import time
from pathlib import Path

import lemminflect
import numpy as np
import sacrebleu
import torch
from timing import DATA, print_row

import sumprod as sp
from sumprod.nn import open_language_model

MODEL, JUDGE = "distilbert/distilgpt2", "openai-community/gpt2"
PROMPT = "<|endoftext|>Photo captions:\nA man rides a horse on the beach.\nChildren play in a park.\n"
LENGTH, BATCH, TIMED, SEARCH = 24, 10, 6, {"num_beams": 4}
METHODS = {  # the options of the processor, and of the search
    "Guided": ({}, {}),
    "Masking alone": ({"weight": 0}, {}),
    "Masking alone, renormalised": ({"weight": 0}, {"renormalize_logits": True}),
    "Guided, 50 candidates": ({"candidates": 50}, {}),
}


def concept_sets(split, count):
    """Return a random choice of the sets that have three or more references, each as its inflections and those."""
    references = {}
    sources, targets = (DATA / "text" / f"commongen.{split}.{part}.txt.gz" for part in ("src_alpha", "tgt"))
    with gzip.open(sources, "rt", encoding="utf-8") as concepts, gzip.open(targets, "rt", encoding="utf-8") as texts:
        for line, text in zip(concepts, texts, strict=True):
            references.setdefault(tuple(line.split()), []).append(text.strip())
    sets = [pair for pair in references.items() if len(pair[1]) >= 3]
    chosen = (sets[number] for number in np.random.default_rng(0).permutation(len(sets))[:count])
    return [(list(map(inflections, concepts)), texts) for concepts, texts in chosen]


def inflections(word):
    forms = lemminflect.getAllInflections(word)
    return sorted({word, *(form for tag, own in forms.items() if tag.startswith(("NN", "VB")) for form in own)})


def write(guide, model, tokenizer, keywords, method, **search):
    """Return the new tokens for each set of keywords, the seconds to make the processor, and those of each step."""

    def note_time(_, scores):
        moments.append(time.perf_counter())
        return scores

    inputs, started = tokenizer([PROMPT] * len(keywords), return_tensors="pt"), time.perf_counter()
    constraints = [sp.logic.Keywords(*own, ignore_case=True) for own in keywords]
    processors, moments = [note_time], []
    if guide is not None:
        processors.insert(0, guide.processor(tokenizer, inputs, constraints, LENGTH, must_end=True, **method))
    preparing, search = time.perf_counter() - started, {"pad_token_id": tokenizer.eos_token_id, **search}
    rows = model.generate(**inputs, logits_processor=processors, max_new_tokens=LENGTH, **search)
    # The first step also reads the prompt, and the last may only close a text that has ended.
    return rows[:, inputs.input_ids.shape[1] :], preparing, np.diff(moments[:-1])


def quality(guide, model, tokenizer, sets):
    judge, most = open_language_model(JUDGE)[0], max(len(texts) for _, texts in sets)
    references = list(zip(*([*texts, *[None] * (most - len(texts))] for _, texts in sets), strict=True))
    keywords = [own for own, _ in sets]
    print_row(f"{len(sets)} concept sets", "Satisfied", "BLEU-4", "Perplexity", "Words", "First text", header=True)
    for name, (method, search) in METHODS.items():
        texts = []
        for first in range(0, len(sets), BATCH):
            rows, _, _ = write(guide, model, tokenizer, keywords[first : first + BATCH], method, **SEARCH, **search)
            texts += [text.strip() for text in tokenizer.batch_decode(rows, skip_special_tokens=True)]
        bleu = sacrebleu.corpus_bleu(texts, references, lowercase=True).score
        figures = bleu, perplexity(judge, tokenizer, texts), np.mean([len(text.split()) for text in texts])
        satisfied = np.mean(list(map(holds, texts, keywords)))
        print_row(name, f"{satisfied:.1%}", *(f"{figure:.1f}" for figure in figures), texts[0])


def speed(guide, model, tokenizer, sets):
    """Print what guidance adds to a step of `generate`. The dense guide is the same HMM with no classes of tokens."""
    own = guide.model
    whole = sp.structures.HMM(own.hmm.start, own.hmm.transitions, own.hmm.emissions[own.classes] * own.shares[:, None])
    dense = sp.nn.Guide(sp.logic.TokenModel(whole), guide.vocabulary, guide.names, guide.notes)
    cases = {
        "Unguided": (None, {}),
        "Whole vocabulary": (guide, {}),
        "50 candidates": (guide, {"candidates": 50}),
        "Dense, whole vocabulary": (dense, {}),
        "Dense, 50 candidates": (dense, {"candidates": 50}),
    }
    for used, method in cases.values():
        write(used, model, tokenizer, [[["dog"]]], method)
    keywords = [own for own, _ in sets[:TIMED]]
    print_row("Per token", *cases, "Tables, per concept set", header=True)
    for name, batches, search in [
        ("Greedy", [[own] for own in keywords], {}),
        ("4 beams", [[own] for own in keywords], SEARCH),
        (f"Greedy, {TIMED} sets at once", [keywords], {}),
    ]:
        runs = [
            [write(used, model, tokenizer, own, method, **search) for used, method in cases.values()] for own in batches
        ]
        plain, *guided = (np.concatenate([steps for _, _, steps in case]).mean() for case in zip(*runs, strict=True))
        tables = sum(run[1][1] for run in runs) / TIMED
        print_row(name, f"{plain * 1000:.1f} ms", *(f"{own / plain - 1:+.0%}" for own in guided), f"{tables:.2f} s")


def holds(text, keywords):
    return all(re.search(rf"\b({'|'.join(map(re.escape, forms))})\b", text, re.IGNORECASE) for forms in keywords)


@torch.inference_mode()
def perplexity(judge, tokenizer, texts):
    rows = [torch.tensor([tokenizer.eos_token_id, *row]) for row in tokenizer(texts).input_ids]
    total = 0.0
    for first in range(0, len(rows), BATCH):
        labels = torch.nn.utils.rnn.pad_sequence(rows[first : first + BATCH], batch_first=True, padding_value=-100)
        logits = judge(labels[:, :-1].clamp(min=0)).logits.flatten(0, 1)
        total += torch.nn.functional.cross_entropy(logits, labels[:, 1:].flatten(), reduction="sum").item()
    return np.exp(total / sum(len(row) - 1 for row in rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("guide", type=Path)
    parser.add_argument("parts", nargs="*", default=["quality", "speed"])
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--split", choices=["train", "dev"], default="dev")
    parser.add_argument("--no-repeat", type=int, default=0)
    parser.add_argument("--length-penalty", type=float, default=0.0)
    arguments = parser.parse_args()
    SEARCH["length_penalty"] = arguments.length_penalty
    SEARCH["no_repeat_ngram_size"] = arguments.no_repeat
    if not arguments.guide.exists():
        sp.nn.distill_guide(MODEL, texts=32768, length=LENGTH, prompt=PROMPT, stop=".!?\n").save(arguments.guide)
    given = (
        sp.nn.Guide.load(arguments.guide),
        *open_language_model(MODEL),
        concept_sets(arguments.split, arguments.sets),
    )
    for part in arguments.parts:
        {"quality": quality, "speed": speed}[part](*given)
