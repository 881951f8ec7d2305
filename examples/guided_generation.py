"""Make a language model write sentences that are certain to hold some words.

    python examples/guided_generation.py [MODEL]

MODEL is a name on the Hugging Face hub, or a folder. The guide is small, so that this takes about a minute; the
defaults of `distill_guide` give better sentences. It needs `pip install 'sumprod[text]'`.
"""

import sys

import sumprod as sp
from sumprod.logic import Banned, Keywords, Length

name = sys.argv[1] if len(sys.argv) > 1 else "distilbert/distilgpt2"
model, tokenizer = sp.nn.open_language_model(name)
guide = sp.nn.distill_guide(
    model, tokenizer, states=64, texts=1024, length=20, prompt="It was a fine day.", stop=".!?\n"
)

constraints = [
    Keywords("dog", ["catch", "catches", "caught"], "frisbee"),
    Keywords("rain", "umbrella", ordered=True) & Banned("the"),
    Keywords("ice cream") & Length(words=(6, 9)),
]
texts = guide.generate(model, tokenizer, constraints, max_new_tokens=20, must_end=True, num_beams=8)
for constraint, text in zip(constraints, texts, strict=True):
    print(f"{constraint}\n    {text.strip()}")
