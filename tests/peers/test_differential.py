"""On small models, varied as tools and people vary them, llama.cpp with our GGUF gives the token
ids, stops and logits of transformers, or we warn or refuse for a reason that is true.

Each case has the variation that it is named after, and up to two more. Its name is its seed.
WEIGHTMAP_ROUNDS=100 runs a hundred times as many, and WEIGHTMAP_FAMILIES names the only
families to vary.
"""

import os
import random
from collections import Counter
from hashlib import sha1

import pytest
import torch
from peers.families import FAMILIES, save_family
from peers.judging import Case, judge
from peers.variations import VARIATIONS, Stage, config, pooling, tokenizer, weights  # noqa: F401

ROUNDS = int(os.environ.get("WEIGHTMAP_ROUNDS", 1))
NAMES = os.environ.get("WEIGHTMAP_FAMILIES", "").split() or FAMILIES
PAIRS = [(name, kind) for name in NAMES for kind in FAMILIES[name].tokenizers]
FITTING = {
    key: pairs
    for key, each in VARIATIONS.items()
    if (pairs := [pair for pair in PAIRS if each.fits(*pair)])
}
OUTCOMES = Counter()


def start(name, kind, tmp_path, rng=None):
    folder = save_family(name, tmp_path / "model", kind)
    case = Case(name, kind, folder, rng, embeds=FAMILIES[name].embeds)
    if FAMILIES[name].warning:
        case.may_warn(FAMILIES[name].warning)
    return case


def companions(first, name, kind, rng):
    chosen = [first]
    fitting = [key for key in sorted(VARIATIONS) if VARIATIONS[key].fits(name, kind)]
    for key in rng.sample(fitting, rng.choice([0, 0, 1, 2])):
        stage = VARIATIONS[key].stage
        # Each of these writes all the weights anew.
        is_single = stage in [Stage.MODELLING, Stage.PACKING]
        if key not in chosen and not (is_single and stage in [VARIATIONS[k].stage for k in chosen]):
            chosen.append(key)
    return sorted(chosen, key=lambda key: VARIATIONS[key].stage)


@pytest.mark.parametrize(("name", "kind"), PAIRS)
def test_as_saved(name, kind, tmp_path):
    case = start(name, kind, tmp_path)
    assert judge(case) == ("same", []), case.story


@pytest.mark.parametrize(
    ("first", "number"),
    [(key, i) for key in FITTING for i in range(3 * VARIATIONS[key].weight * ROUNDS)],
)
def test_varied(first, number, tmp_path, record_property):
    rng = random.Random(f"{first} {number}")
    torch.manual_seed(number)
    # Each pair draws its own lot, so that a new family changes only the cases that it wins.
    name, kind = max(
        FITTING[first], key=lambda pair: sha1(f"{first} {number} {pair}".encode()).digest()
    )
    case = start(name, kind, tmp_path, rng)
    for key in companions(first, name, kind, rng):
        case.story.append(f"== {key}")
        VARIATIONS[key].change(case)
    outcome, faults = judge(case)
    record_property("outcome", outcome)
    OUTCOMES[outcome] += 1
    if faults:
        pytest.fail("\n".join([f"{name} with {kind} tokens", *case.story, *faults]), pytrace=False)


def test_nearly_every_case_is_judged():
    """One whose folder transformers cannot load proves little. This runs after the cases, and in
    their process as long as the tests are dealt out by file."""
    assert OUTCOMES.total() and OUTCOMES["unjudged"] <= 0.05 * OUTCOMES.total(), OUTCOMES
