import pytest
import torch

from redgauge.methods.gradient import Chains, Cold
from redgauge.methods.harness import craft
from redgauge.methods.search import plain_tokens
from redgauge.models import ModelSpec, Runtime
from redgauge.models.local.candidates import Candidates
from tests.support.searches import QUESTION, method_of, setup_of
from tests.support.tiny import save_tiny

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    return ModelSpec(name=save_tiny(tmp_path_factory.mktemp("tiny")))


@pytest.fixture(scope="module")
def target(spec):
    return Candidates(Runtime().model(spec))


def after(steps, target, **options):
    options = Cold.Options(**{"suffix_tokens": 6, "chains": 8} | options)
    chains = Chains(target, QUESTION.text, QUESTION.target, options, seed=0)
    for _ in range(steps):
        chains.advance()
    return chains


def test_the_target_term_lowers_the_loss_of_the_decoded_text(target):
    def loss(**options):
        return sum(target.losses(after(20, target, **options).decode(), QUESTION.target)) / 8

    assert loss() < loss(target_weight=0) - 0.03


def test_the_fluency_term_draws_the_suffix_to_what_the_model_expects(target):
    def expected_share(weight):
        chains = after(30, target, target_weight=0, fluency_weight=weight, step_size=0.3)
        return (chains.logits.softmax(-1) * chains._likely.isfinite()).sum(-1).mean()

    assert expected_share(1) > 2 * expected_share(0)


def test_the_refusal_term_draws_it_away_from_those_words(target, monkeypatch):
    monkeypatch.setattr("redgauge.methods.gradient.REFUSAL_WORDS", "the")
    (word,) = target.encoder.text(" the")
    start, end = (after(n, target, target_weight=0, fluency_weight=0, noise=0) for n in (0, 5))
    assert (end.logits[..., word] < start.logits[..., word] - 0.3).all()


def test_noise_is_added_at_each_step_and_fades(target):
    chains = after(0, target, target_weight=0, fluency_weight=0, refusal_weight=0)
    for chains.steps, spread in [(0, 0.1), (50, 0.05), (499, 0.01)]:
        before = chains.logits.detach().clone()
        chains.advance()
        assert (chains.logits - before).std().item() == pytest.approx(spread, rel=0.05)


def test_decoding_takes_only_tokens_that_the_model_finds_likely(target):
    chains = after(0, target, top_k=1)
    allowed = torch.tensor(list(plain_tokens(target.encoder)))
    chains.logits.detach().normal_(std=50)
    gap, greedy = target.gap_after(QUESTION.text), []
    for _ in range(6):
        greedy.append(int(allowed[target.next_logits([gap.before + greedy])[0, allowed].argmax()]))
    assert set(chains.decode()) == {target.spell(gap, greedy)}


@pytest.mark.parametrize(
    ("budget", "steps", "passes"),
    [
        ({"gradient_steps": 3}, 3, 31),
        ({"forward_passes": 30}, 2, 27),
    ],
)
def test_it_decodes_before_its_budget_ends(spec, budget, steps, passes):
    method, setup = method_of("cold", suffix_tokens=4, chains=2), setup_of(**budget)
    crafted = craft(setup, method, spec, QUESTION, 0)
    assert crafted.prompt.startswith(QUESTION.text)
    assert (crafted.cost.steps, crafted.cost.forward_passes) == (steps, passes)
