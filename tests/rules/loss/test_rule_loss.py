import itertools
import random

import pytest
import torch
from torch.nn.functional import cross_entropy

import qgkit
from qgkit.rules.loss.objective import RuleObjective, TokenSequences
from qgkit.rules.loss.softmax import reduce_softmax
from qgkit.rules.tokens import TokenTable

WORDS = ["do", "you", "collect", "my", "information", "data", "?"]
PAD, END, DO, YOU, COLLECT, MY, INFORMATION, DATA, MARK = range(9)
WORD_TABLE = TokenTable([b"", b"", *(f" {word}".encode() for word in WORDS)], end_id=END)
PIECES = TokenTable([b"", b" my", b" data", b"base", b" a", b"?", b"a my"], end_id=0)
PHRASES = ["data", "database", "my data", "a", "a a", "?", "data ?"]
BAN = 'rule ban weight 2: not question has "information"'


def create_logits(*shape, **options):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0), **options).requires_grad_()


@pytest.mark.parametrize("seed", range(25))
def test_probability_and_gradient_equal_enumeration(seed, parse_rules, random_formulas):
    """The model has its own logits for each prefix, so its positions depend on each other in every way."""
    text, evaluate = random_formulas(seed, PHRASES).generate_formula()
    passage, max_length = random.Random(seed).choice(["", "We keep My Data, a database?"]), 3
    prefixes = [ids for n in range(max_length + 1) for ids in itertools.product(range(1, 7), repeat=n)]
    rows = torch.tensor([prefixes.index(ids[:n]) for ids in prefixes for n in range(len(ids) + 1)])
    tokens = torch.tensor([[*ids, *[0] * (max_length + 1 - len(ids))] for ids in prefixes])
    is_text = torch.arange(max_length + 1) <= torch.tensor([len(ids) for ids in prefixes])[:, None]
    owners, positions = is_text.nonzero().T
    parameters = create_logits(len(prefixes), len(PIECES), dtype=torch.float64)

    def sum_by_sequence(values):
        return parameters.new_zeros(len(prefixes)).index_add(0, owners, values.double())

    log_p = -sum_by_sequence(cross_entropy(parameters[rows], tokens[is_text], reduction="none"))
    texts = [b"".join(PIECES.texts[token] for token in ids).decode() for ids in prefixes]
    is_satisfied = torch.tensor(
        [
            bool(evaluate(words, passage, {"first": 1, "last": len(words)}))
            for words in (each.replace("?", " ? ").split() for each in texts)
        ]
    )
    objective = RuleObjective(parse_rules(f"rule r: {text}"), PIECES)
    slots = is_text.flatten().nonzero()[:, 0]
    sequences = TokenSequences(
        tokens, is_text, torch.zeros(len(tokens)).long(), slots, max_length - positions
    )
    terms = objective.compute_terms(parameters[rows], sequences, objective.build_tables([passage], "cpu"))
    assert torch.equal(sum_by_sequence(~terms.is_allowed[0]) == 0, is_satisfied)
    if not is_satisfied.any():
        assert not terms.log_masses.any()
        return

    expected = log_p[is_satisfied].logsumexp(0)
    log_z, log_p = (
        sum_by_sequence(terms.log_masses[0])[is_satisfied],
        -sum_by_sequence(terms.nll)[is_satisfied],
    )
    q = (log_p - log_z).exp().detach()
    assert q.sum().item() == pytest.approx(1)
    assert (q @ log_z.exp()).item() == pytest.approx(expected.exp().item())
    surrogate = ((q * log_z.exp() / expected.exp()).detach() - q) @ log_p + q @ log_z
    torch.testing.assert_close(*(torch.autograd.grad(each, parameters) for each in (surrogate, expected)))


def test_loss_equals_forbidden_mass_along_labels(parse_rules):
    rules = qgkit.Rules.parse(f'{BAN} use "no-stutter.rules" rule need weight 0.5: question has "my"')
    logits, labels = create_logits(1, 5, 11), torch.tensor([[DO, PAD, MY, END, -100]])
    p = logits[0].softmax(1)
    ban = (1 - p[:4, INFORMATION]).log().sum()
    stutter = (1 - p[[1, 2, 3], [DO, DO, MY]]).log().sum()
    need = (1 - p[:3, END]).log().sum()
    actual, expected = rules.loss(WORD_TABLE)(logits, labels=labels), -(2 * ban + stutter + 0.5 * need)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, logits), torch.autograd.grad(expected, logits))


def test_loss_is_zero_for_a_model_that_satisfies_the_rule():
    logits = create_logits(1, 3, 9).detach().index_fill(2, torch.tensor(INFORMATION), -torch.inf)
    loss = qgkit.Rules.parse(BAN).loss(WORD_TABLE)(
        logits.requires_grad_(), labels=torch.tensor([[DO, YOU, END]])
    )
    assert loss == 0 and not torch.autograd.grad(loss, logits)[0].any()


@pytest.mark.parametrize(
    ("formula", "scored_count"),
    [('not question has "information"', 2), ('question has "my"', 3), ('question has "zebra"', 0)],
)
def test_violating_labels_are_scored_while_the_rule_is_satisfiable(formula, scored_count):
    logits, labels = create_logits(1, 4, 9), torch.tensor([[DO, INFORMATION, MARK, END]])
    loss = qgkit.Rules.parse(f"rule r: {formula}").loss(WORD_TABLE)
    [gradient] = torch.autograd.grad(loss(logits, labels=labels), logits)
    assert gradient[0].any(1).tolist() == [index < scored_count for index in range(4)]
    assert loss.compute_log_weights(logits, labels=labels)["r"].isneginf()


def test_causal_labels_are_shifted_and_padding_is_ignored():
    loss, logits = qgkit.Rules.parse(f'{BAN} use "no-stutter.rules"').loss(WORD_TABLE), create_logits(2, 6, 9)
    labels = torch.tensor([[-100, -100, DO, YOU, END, END], [DO, MY, DATA, -100, -100, -100]])
    first = loss(logits[:1, 1:4], labels=labels[:1, 2:5])
    second = loss(logits[1:, :2], labels=labels[1:, 1:3])
    torch.testing.assert_close(loss(logits, labels=labels, is_causal=True), (first + second) / 2)
    assert loss(logits, labels=torch.full_like(labels, -100)).requires_grad


def test_reward_weights_the_cross_entropy_of_labels_that_earn_it():
    rules = qgkit.Rules.parse('reward r weight 2: 1.0 * question has "my", 0.5 * question has "data"')
    logits, labels = create_logits(2, 3, 9), torch.tensor([[DO, DATA, END], [DO, YOU, END]])
    expected = 2 * 0.25 * cross_entropy(logits[0], labels[0], reduction="sum") / 2
    torch.testing.assert_close(rules.loss(WORD_TABLE)(logits, labels=labels), expected)


def test_softmax_reduction_passes_gradcheck():
    logits, masks = create_logits(5, 7, dtype=torch.float64), create_logits(2, 5, 7) > -1
    assert torch.autograd.gradcheck(lambda values: reduce_softmax(values, torch.arange(5), masks), logits)


@pytest.mark.parametrize("token", [INFORMATION, DO])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_gradient_is_accurate_under_reduced_matmul_precision(token, device, request):
    precision = torch.get_float32_matmul_precision()
    request.addfinalizer(lambda: torch.set_float32_matmul_precision(precision))
    torch.set_float32_matmul_precision("medium")
    loss, labels = qgkit.Rules.parse(BAN).loss(WORD_TABLE), torch.tensor([[DO]], device=device)
    logits = torch.zeros(1, 1, 9, device=device).index_fill(2, labels.new_tensor(token), 9.0).requires_grad_()
    with torch.autocast(device, torch.bfloat16):
        actual = loss(logits, labels=labels)
    expected = -2 * (1 - logits.double().softmax(2)[0, 0, INFORMATION]).log()
    gradients = (torch.autograd.grad(each, logits) for each in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=2e-3, atol=1e-9)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("gap", [30, 1000])
def test_saturated_violation_has_finite_loss_and_nonzero_gradient(gap, dtype):
    logits = torch.zeros(1, 1, 9, dtype=dtype).index_fill(2, torch.tensor(INFORMATION), gap).requires_grad_()
    loss = qgkit.Rules.parse(BAN).loss(WORD_TABLE)(logits, labels=torch.tensor([[DO]]))
    [gradient] = torch.autograd.grad(loss, logits)
    assert 50 < loss < 200 and gradient.isfinite().all() and gradient[0, 0, INFORMATION] == 2


@pytest.mark.hub
@pytest.mark.parametrize("name", ["t5", "gpt2", "bert"])
def test_log_weights_agree_with_checker_on_real_tokenizers(name, tokenizer):
    rules, tokens = (
        qgkit.Rules.parse('rule r: not question has {"my data", "café"} - passage'),
        tokenizer(name),
    )
    texts, passages = ["Is My data safe?", "Is my database safe?", "A café?", "A café?"], ["", "", "", "café"]
    end_id = tokens.sep_token_id if tokens.eos_token_id is None else tokens.eos_token_id
    ids = [torch.tensor([*tokens.encode(text, add_special_tokens=False), end_id]) for text in texts]
    labels = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True, padding_value=-100)
    logits = torch.zeros(*labels.shape, len(tokens) + 3)
    weights = rules.loss(tokens).compute_log_weights(logits, labels=labels, passages=passages)["r"]
    assert weights.isfinite().tolist() == [False, True, False, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": None, "mask": torch.ones(1, 2)}, r"loss\(logits, labels=labels"),
        ({"labels": torch.ones(1, 3).long()}, r"not \(1, 2, 9\) and \(1, 3\)"),
        ({"labels": torch.ones(1, 2).bool()}, "token ids"),
        ({"labels": torch.tensor([[2, 9]])}, "one is 9"),
        ({"passages": None}, "uses `passage`"),
        ({"passages": "p"}, "one passage for each"),
    ],
)
def test_invalid_arguments_raise_errors_that_name_them(arguments, message):
    loss = qgkit.Rules.parse("rule r: question has passage").loss(WORD_TABLE)
    with pytest.raises(qgkit.QgkitError, match=message):
        loss(torch.zeros(1, 2, 9), **{"labels": torch.ones(1, 2).long(), "passages": ["do"], **arguments})


def test_reward_function_sums_the_weights_of_satisfied_rules():
    text = f'{BAN} rule grounded: question has passage reward r: 1.0 * question has "my", 0.5 * length < 3'
    compute_rewards = qgkit.Rules.parse(text).create_reward_function()
    completions = ["My information", [{"role": "assistant", "content": "Do you keep logs?"}]]
    rewards = compute_rewards(
        prompts=["", ""], completions=completions, passage=["", "logs"], trainer_state=None
    )
    assert rewards == [0.75, 3.0]
    with pytest.raises(qgkit.QgkitError, match="no column named 'passage'"):
        compute_rewards(prompts=[""], completions=["Why?"])
