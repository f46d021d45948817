"""`MaskTables` can be captured in a CUDA graph: static shapes, no read-back, and no frozen Python value."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves, tree_map_only

from qgkit.rules.automata.product_automaton import UNREACHABLE
from qgkit.rules.constrained_decoding.token_mask import TokenMask
from qgkit.rules.tokens import TokenTable

WORD_TEXTS = [b"", b" my", b" data", b"base", b" ", b"a", b"?", b"", b"a my", b" we", b" keep"]
TOKEN_TABLES = {"words": TokenTable(WORD_TEXTS, 0), "bytes": TokenTable([*WORD_TEXTS, b"\xc3", b"\xa9"], 0)}
RULES = {
    "fixed": 'hard rule r: question has "my database" and word(last) = "?"',
    "passage": """
        hard rule grounded: word(first) in passage
        hard rule conditional: passage has "we" -> question has "my data"
        hard rule no_repeat: forall i: word(i) != word(i + 1)""",
    "requirements": """
        hard rule required: passage has "keep" -> question has all {"my", "data", "we", "keep"}
        hard rule grounded: not question has pattern(".*a") - passage
        hard rule no_repeat: forall i: word(i) != word(i + 1)""",
}
BATCHES = [["We keep data", "a database", "my data"], ["a", "we keep a database", "a", "keep my base?"]]
WIDTH = 16


def run_step(tables, passage_index, tokens, remaining_tokens):
    state = tables.create_state(passage_index)
    for column in tokens.unbind(1):
        state = tables.advance_state(state, column)
    return (
        state,
        tables.compute_token_mask(state, remaining_tokens, WIDTH),
        tables.compute_progress_mask(state, remaining_tokens.expand(len(state)), WIDTH),
        tables.get_distance(state),
    )


def create_step_inputs(mask, batch_index, device="cpu"):
    generator = torch.Generator().manual_seed(batch_index)
    tables, _ = mask.build_tables(BATCHES[batch_index], 9, device)
    passage_index = torch.randint(3, (200,), generator=generator)
    tokens = torch.randint(WIDTH, (200, 2), generator=generator)
    return tables, passage_index.to(device), tokens.to(device), torch.tensor(5 - batch_index, device=device)


@pytest.fixture(
    params=[("fixed", "words"), ("passage", "words"), ("passage", "bytes"), ("requirements", "words")],
    ids="-".join,
)
def mask(request, parse_rules):
    rules_name, table_name = request.param
    return TokenMask(parse_rules(RULES[rules_name]), TOKEN_TABLES[table_name])


def test_step_runs_on_meta_device(mask):
    inputs = create_step_inputs(mask, 0)
    actual = run_step(*tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), inputs))
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in run_step(*inputs)]


def test_traced_step_equals_eager_step_on_another_batch(mask):
    for batch_index in range(2):  # capacities grow to fit both batches
        create_step_inputs(mask, batch_index)
    mask.build_tables(["keep"], 9)
    first, second = (create_step_inputs(mask, batch_index) for batch_index in range(2))
    first_shapes, second_shapes = (
        [leaf.shape for leaf in tree_leaves(inputs) if leaf is not None] for inputs in (first, second)
    )
    assert first_shapes == second_shapes
    expected = run_step(*second)
    assert expected[1].any() and not torch.equal(expected[1], run_step(*first)[1])
    torch.testing.assert_close(make_fx(run_step)(*first)(*second), expected)


def test_token_without_text_leads_to_dead_state(mask):
    tables, _ = mask.build_tables(["my data"], 9)
    tokens = torch.tensor([[0, 1], [7, 1], [WIDTH - 1, 1]])
    _, allowed, progress, distance = run_step(tables, torch.tensor([0] * 3), tokens, torch.tensor(5000))
    assert not allowed.any() and not progress.any() and (distance == UNREACHABLE).all()


@pytest.mark.cuda
def test_cuda_step_equals_cpu_step(mask):
    actual = run_step(*create_step_inputs(mask, 1, "cuda"))
    expected = run_step(*create_step_inputs(mask, 1))
    torch.testing.assert_close(actual[1:], expected[1:], check_device=False)
