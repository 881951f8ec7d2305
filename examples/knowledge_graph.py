"""Learn a small medical graph, predict the links that were held back, and sample only well-typed triples.

python examples/knowledge_graph.py
"""

import itertools

import pandas as pd

import sumprod as sp

# An invented graph. Each drug treats the diseases of one organ, and each disease causes that organ's symptoms.
types, facts = {}, []
for organ in ("heart", "lung", "skin", "liver"):
    names = {kind: [f"{organ} {kind} {number}" for number in range(5)] for kind in ("drug", "disease", "symptom")}
    types |= {name: kind for kind, own in names.items() for name in own}
    facts += itertools.product(names["drug"], ["treats"], names["disease"])
    facts += itertools.product(names["disease"], ["causes"], names["symptom"])
facts = pd.DataFrame(facts, columns=["subject", "relation", "object"]).sample(frac=1, random_state=0)
train, test = facts[:170], facts[170:]

domains = {"treats": ("drug", "disease"), "causes": ("disease", "symptom")}
model = sp.nn.KnowledgeGraph(facts, rank=16, types=types, domains=domains)
model.fit(train, epochs=200)

print(model.evaluate(test, known=train).round(3), end="\n\n")

subject, relation, answer = test.iloc[0]
print(f"New links for '{subject} {relation} ...', of which '{answer}' was held back:")
print(model.predict({"subject": subject, "relation": relation}, exclude=train).head(3).round(4), end="\n\n")

print(model.sample(5, seed=0))
print("A symptom treats a drug with log-probability", *model.log_prob([("skin symptom 0", "treats", "skin drug 0")]))
