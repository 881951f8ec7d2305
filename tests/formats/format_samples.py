"""Small files written by hand, with values that can be worked out from them."""

import json
from math import log

# M = 0.3·[P(X=1)=0.9 × P(Y=1)=0.2] + 0.7·[P(X=1)=0.1 × P(Y=1)=0.6], for XY = 00, 01, 10, 11.
JOINT = [0.276, 0.384, 0.244, 0.096]

SPFLOW = """(0.3*((Bernoulli(V1|p=0.2) * Categorical(V0|p=[0.1,
 0.9]))) +
7e-1*((Bernoulli(V0|p=0.1) * Bernoulli(V1|p=0.6))))
"""

JPC = f"""c P id-of-sum-jpc-node, says Juice's own comment
jpc 9
C 0 0 2 {log(0.8)} {log(0.2)}
L 1 0 1
I 2 0 1 0
S 3 0 2 1 {log(0.9)} 2 {log(0.1)}
P 4 0 2 0 3
C 5 0 1 {log(0.9)} {log(0.1)}
C 6 0 2 {log(0.4)} {log(0.6)}
P 7 0 2 5 6
S 8 0 2 4 {log(0.3)} 7 {log(0.7)}
"""

VTREE = "c ids need not ascend\nvtree 3\nL 0 1\nL 2 2\nI 1 0 2\n"
PSDD = f"""psdd 99
L 7 0 1
L 3 0 -1
T 5 2 2 {log(0.096 / 0.34)}
T 4 2 2 {log(0.276 / 0.66)} {log(0.384 / 0.66)}
D 0 1 2 7 5 {log(0.34)} 3 4 {log(0.66)}
"""

LMAP = f"""c Following is the literal map:
cc$K$ALWAYS_SUM
cc$S$NORMAL
cc$N$5
cc$v$2
cc$V$x$2
cc$V$y$2
cc$I$-1$1.0$+$x$0
cc$I$1$1.0$+$x$1
cc$I$-2$1.0$+$y$0
cc$I$2$1.0$+$y$1
cc$C$3${JOINT[0]}$+$
cc$C$-3${JOINT[1]}$+$
cc$P$4${JOINT[2]}$I$y$2
cc$P$5${JOINT[3]}$I$y$3
"""
ACE = """nnf 17 18 5
L -1
L 1
L -2
L 2
L 3
L -3
L 4
L 5
* 2 2 4
* 2 3 5
+ 2 8 9
A 2 2 6
A 2 3 7
O 2 2 11 12
A 2 0 10
A 2 1 13
O 1 2 14 15
"""


def node_link(nodes, children, key="links"):
    """Return DeeProb's JSON for a list of nodes and the children of each, whose arcs it lists in any order."""
    arcs = [{"source": c, "target": p, "idx": i} for p, own in children.items() for i, c in enumerate(own)]
    return json.dumps({"nodes": [{**node, "id": i} for i, node in enumerate(nodes)], key: arcs[::-1]}, indent=1)


def leaf(kind, *scope, **parameters):
    return {"class": kind, "scope": list(scope), "params": parameters}


DEEPROB = node_link(
    [
        {"class": "Sum", "weights": [0.3, 0.7]},
        {"class": "Product"},
        {"class": "Product"},
        leaf("Bernoulli", 1, p=0.2),
        leaf("Categorical", 0, categories=[1, 0], probabilities=[0.9, 0.1]),
        leaf("Bernoulli", 0, p=0.1),
        leaf("Bernoulli", 1, p=0.6),
    ],
    {0: [1, 2], 1: [3, 4], 2: [5, 6]},
)
TABLES = [
    [[log(0.276 / 0.66), log(0.384 / 0.66)], [log(0.244 / 0.34), log(0.096 / 0.34)]],
    [[log(0.66), log(0.34)]] * 2,
]
CHOW_LIU = node_link([leaf("BinaryCLT", 1, 0, root=0, tree=[1, -1], params=TABLES)], {}, "edges")

# "p or q", over p, q and r.
C2D = "nnf 5 4 3\nL 1\nL -1\nL 2\nA 2 1 2\nO 1 2 0 3\n"
D4 = "o 1 0\no 2 0\nt 3 0\nf 4 0\n2 3 2 0\n2 4 -2 0\n1 3 1 0\n1 2 -1 0\n"

MIXTURES = {
    "m.spflow": SPFLOW,
    "m.jpc": JPC,
    "m.psdd": PSDD,
    "m.ac": ACE,
    "m.json": DEEPROB,
    "tree.json": CHOW_LIU,
}
FILES = {**MIXTURES, "m.vtree": VTREE, "m.lmap": LMAP, "c2d.nnf": C2D, "d4.nnf": D4}
