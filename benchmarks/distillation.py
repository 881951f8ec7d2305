"""Latent variable distillation from real teachers, beside EM alone for the same processor time.

    python benchmarks/distillation.py [text] [images]

"text" distils DistilGPT2 into an HMM of CommonGen sentences; "images" distils DINOv2 into a quad-tree of MNIST. The
teacher embeds a share of the training rows, and EM then runs on all of them. Each figure is the test score of the epoch
that was best on validation. It needs torch and transformers, which downloads the teachers.
"""

import gzip
import sys
import time

import numpy as np
import torch
from timing import DATA, print_row
from transformers import AutoModel, AutoTokenizer

import sumprod as sp

TAUGHT, EM_SECONDS = 3000, 10  # rows that the teacher embeds; processor time for EM after distillation


def text():
    def sentences(split):
        with gzip.open(DATA / "text" / f"commongen.{split}.tgt.txt.gz", "rt", encoding="utf-8") as file:
            return [[*tokens, end] for tokens in tokenizer(file.read().splitlines())["input_ids"]]

    def embed():
        """Return, for each token, the teacher's state that predicts it."""
        states = []
        for first in range(0, TAUGHT, 50):
            batch = taught[first : first + 50]
            inputs = [[end, *row] + [end] * (len(batch[-1]) - len(row)) for row in batch]
            hidden = teacher(torch.tensor(inputs)[:, :-1]).last_hidden_state.numpy()
            states += [own[: len(row)] for own, row in zip(hidden, batch, strict=True)]
        return states

    tokenizer, teacher = (kind.from_pretrained("distilbert/distilgpt2") for kind in (AutoTokenizer, AutoModel))
    end, vocabulary = tokenizer.eos_token_id, len(tokenizer)
    rows, held_out = sentences("train"), sentences("dev")
    taught = sorted((rows[row] for row in np.random.default_rng(0).permutation(len(rows))[:TAUGHT]), key=len)
    compare(
        "HMM of 128 states, nats per token",
        sp.structures.HMM.random(128, vocabulary),
        embed,
        lambda embeddings: sp.learn.distill_hmm(taught, embeddings, 128, vocabulary),
        lambda model, seed: sp.learn.baum_welch(model, rows, 1, 10_000, step_size=0.7, seed=seed),
        lambda model, part: -model.log_prob(part).sum() / sum(map(len, part)),
        (held_out[: len(held_out) // 2], held_out[len(held_out) // 2 :]),
    )


def images():
    def embed():
        """Return the teacher's embeddings of the 16 patches of 8 by 8 pixels, as patches by images by features."""
        padded = torch.from_numpy(np.pad(rows[:TAUGHT].reshape(-1, 1, 28, 28), [(0, 0), (0, 0), (0, 4), (0, 4)]))
        scaled = torch.nn.functional.interpolate(padded / 255 * 4 - 2, size=56, mode="bilinear").expand(-1, 3, -1, -1)
        return torch.cat([teacher(part).last_hidden_state[:, 1:] for part in scaled.split(200)]).numpy().swapaxes(0, 1)

    teacher, data = AutoModel.from_pretrained("facebook/dinov2-small"), np.load(DATA / "images" / "mnist.npz")
    validation, rows = np.split(np.random.default_rng(0).permutation(data["x_train"].reshape(-1, 784)), [2000])
    pixels, numbers = [sp.Discrete(str(number), 256) for number in range(784)], np.arange(784).reshape(28, 28)
    patches = [numbers[top:, left:][:8, :8].ravel().tolist() for top in range(0, 28, 8) for left in range(0, 28, 8)]
    start = sp.structures.einsum(pixels, "quad-tree", "cp", 32, rows=rows[:TAUGHT], tie_leaves=True)
    compare(
        "quad-tree of 32 units, bits per pixel",
        start,
        embed,
        lambda embeddings: sp.learn.distill(start, rows[:TAUGHT], patches, embeddings, epochs=8, pseudocount=0.01),
        lambda model, seed: sp.learn.em(model, rows, 1, 2048, 0.01, step_size=0.5, seed=seed),
        lambda model, part: -model.log_prob(part).mean() / 784 / np.log(2),
        (validation, data["x_test"].reshape(-1, 784)),
    )


def compare(name, start, embed, distill, one_epoch, loss, splits):
    def timed(function, *arguments):
        started = time.process_time()
        return function(*arguments), time.process_time() - started

    def test_losses(model, *limits):
        """Yield the test loss and the time spent, once EM has run for each limit."""
        spent, epoch, best = 0.0, 0, (np.inf, model)
        for limit in limits:
            while spent < limit:
                model, seconds = timed(one_epoch, model, epoch := epoch + 1)
                spent, best = spent + seconds, min(best, (loss(model, splits[0]), model), key=lambda pair: pair[0])
            yield loss(best[1], splits[1]), spent

    one_epoch(start, 0)  # loads the compiled kernels
    with torch.no_grad():
        embeddings, teaching = timed(embed)
    distilled, distilling = timed(distill, embeddings)
    ((score, spent),) = test_losses(distilled, EM_SECONDS)
    alone = test_losses(start, distilling + spent, teaching + distilling + spent)
    own = f"{score:.3f} ({teaching:.0f} + {distilling:.0f} + {spent:.0f} s)"
    print_row(name, own, *(f"{score:.3f} ({spent:.0f} s)" for score, spent in alone))


if __name__ == "__main__":
    print_row("Model", "Distilled (teacher + fit + EM)", "EM alone", "EM alone, with the teacher's time", header=True)
    for case in sys.argv[1:] or ["text", "images"]:
        {"text": text, "images": images}[case]()
