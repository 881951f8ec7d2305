"""The command that asks about a model's distribution: `query`."""

import math
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import sumprod as sp
from sumprod.cli.loading import load_model
from sumprod.cli.options import Given, Json, ModelPath, UnknownStates
from sumprod.cli.output import print_json, print_rows, printable
from sumprod.errors import InputError

if TYPE_CHECKING:
    from sumprod.queries.moments import Marginal

_LEVELS = (0.025, 0.25, 0.5, 0.75, 0.975)


def query(
    model_path: ModelPath,
    targets: Annotated[
        list[str] | None,
        Argument(metavar="[VARIABLE|CONDITION]...", help="Variables, by default all, or the conditions of an event."),
    ] = None,
    given: Given = None,
    do: Annotated[
        list[str] | None,
        Option("--do", metavar="VARIABLE=STATE", help="An intervention on a causal network. May be repeated."),
    ] = None,
    unknown: UnknownStates = "error",
    as_json: Json = False,
) -> None:
    """Show variables' distributions, or an event's probability.

    \b
    sumprod query penguins.spc species --given island=Dream --given "body_mass_g>4000"
    sumprod query penguins.spc "body_mass_g>4500" --given sex=male
    sumprod query clinic.bif recovery --do drug=yes
    """
    from sumprod.cli.conditions import OPERATOR, parse_actions, parse_conditions

    model = load_model(model_path)
    if do:
        model = sp.bayesnet.intervene(model, parse_actions(do, model.schema))
    evidence = {"given": parse_conditions(given, model.schema), "unknown": unknown}
    targets = targets or model.schema.names
    known = [*(f"do({text})" for text in do or ()), *(given or ())]
    condition = f" | {', '.join(known)}" if known else ""
    events = [text for text in targets if text not in model.schema.positions and OPERATOR.search(text)]
    if not events:
        answers = _distributions(model, targets, evidence)
        if as_json:
            print_json(answers)
        else:
            _print_distributions(model, answers, condition)
    elif len(events) == len(targets):
        event = parse_conditions(events, model.schema)
        _print_event(model, event, ", ".join(events), evidence, condition, as_json)
    else:
        raise InputError(f"Ask about variables or about an event, not both. Did you mean --given {events[0]!r}?")


def _print_event(
    model: "sp.Circuit", event: dict[str, Any], text: str, evidence: dict[str, Any], condition: str, as_json: bool
) -> None:
    import numpy as np

    from sumprod.data.evidence import encode_evidence

    # Whatever --unknown says of the evidence, an event that names an unknown state is a mistake.
    cells = encode_evidence(model.schema, event).cells[:, 0]
    is_density = any(
        not variable.whole for variable, cell in zip(model.variables, cells, strict=True) if not np.isnan(cell)
    )
    log_value = model.log_prob_of(event, **evidence)
    value, measure = float(np.exp(log_value)), "density" if is_density else "probability"
    if as_json:
        print_json({"event": text, measure: value, f"log_{measure}": log_value})
    else:
        shown = f"exp({log_value:.6g})" if value == 0 and log_value > -math.inf else _probability(value)
        print(printable(f"{'density' if is_density else 'P'}({text}{condition}) = {shown}"))


def _distributions(model: "sp.Circuit", names: list[str], evidence: dict[str, Any]) -> dict[str, dict[str, Any]]:
    from sumprod.data.evidence import encode_evidence
    from sumprod.queries.moments import numeric_marginals

    variables = {position: model.variables[position] for position in model.schema.find_all(names)}
    discrete = [variable for variable in variables.values() if isinstance(variable, sp.Discrete)]
    marginals = model.marginals(targets=discrete, **evidence) if discrete else {}
    answers: dict[str, dict[str, Any]] = {variable.name: {} for variable in variables.values()}
    for variable in discrete:
        spell = str if len(set(map(str, variable.states))) == len(variable.states) else repr  # as for 1 and "1"
        answers[variable.name] = dict(zip(map(spell, variable.states), marginals[variable.name].tolist(), strict=True))
    if numeric := [position for position, variable in variables.items() if not isinstance(variable, sp.Discrete)]:
        given = encode_evidence(model.schema, evidence["given"], evidence["unknown"])
        answers |= {own.variable.name: _summary(own) for own in numeric_marginals(model.evaluator, given, numeric)}
    return answers


def _summary(marginal: "Marginal") -> dict[str, Any]:
    import numpy as np

    from sumprod.data.variables import DATE_UNITS

    variable = marginal.variable

    def plain(position: float) -> Any:
        value = variable.value_at(position)
        if isinstance(variable, sp.Date):
            return (value.date() if variable.unit in ("M", "D") else value).isoformat()
        return value

    summary = {
        "mean": plain(marginal.mean),
        "standard_deviation": math.sqrt(marginal.variance()),
        "quantiles": dict(zip(map(str, _LEVELS), map(plain, marginal.quantile(np.array(_LEVELS))), strict=True)),
    }
    return summary | ({"unit": DATE_UNITS[variable.unit]} if isinstance(variable, sp.Date) else {})


def _print_distributions(model: "sp.Circuit", answers: dict[str, dict[str, Any]], condition: str) -> None:
    for position, (name, answer) in enumerate(answers.items()):
        print(("\n" if position else "") + printable(f"P({name}{condition})"))
        if isinstance(model.schema.variable(name), sp.Discrete):
            print_rows([(state, _probability(probability)) for state, probability in answer.items()], indent="  ")
            continue
        spread = answer["standard_deviation"]
        rows = [
            ("mean", _rounded(answer["mean"], spread)),
            ("standard deviation", f"{_rounded(spread, spread)} {answer.get('unit', '')}".strip()),
            *(
                (f"{float(level) * 100:g}% quantile", _rounded(value, spread))
                for level, value in answer["quantiles"].items()
            ),
        ]
        print_rows(rows, right=[1], indent="  ")


def _probability(value: float) -> str:
    """Return four decimals, or more digits where those would show a mere chance as impossible or certain."""
    if 0 < value < 0.0001:
        return f"{value:.2e}"
    return f"{value:.12f}".rstrip("0")[:10] if 0.9999 < value < 1 - 1e-12 else f"{value:.4f}"


def _rounded(value: float | str, spread: float) -> str:
    """Return a value down to the fourth digit of its distribution's spread."""
    if isinstance(value, str) or not 1e-9 < spread < 1e15:
        return str(value).removesuffix(".0")
    return f"{value:.{max(3 - math.floor(math.log10(spread)), 0)}f}"
