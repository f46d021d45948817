"""A fixed set of questions as a prefix tree, which turns a distribution over topics into one over words."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

ROOT, DEAD_NODE = 1, 0


class QuestionTree(nn.Module):
    """P(word | prefix) is the probability mass of the child node divided by that of the prefix's node."""

    child: Tensor  # (nodes, V): the node after each word, or DEAD_NODE
    mass: Tensor  # (topics, nodes): P(the question begins with this prefix | topic)

    def __init__(self, topics: Sequence[Sequence[tuple[Sequence[int], int]]], vocabulary_size: int) -> None:
        """`topics` holds (token ids, count) for each question, including its start and end tokens."""
        super().__init__()
        nodes: dict[tuple[int, int], int] = {}
        entries = []
        for topic, questions in enumerate(topics):
            total = sum(count for _, count in questions)
            for ids, count in questions:
                node = ROOT
                for token in ids:
                    node = nodes.setdefault((node, token), ROOT + 1 + len(nodes))
                    entries.append((topic, node, count / total))
        child = torch.full((ROOT + 1 + len(nodes), vocabulary_size), DEAD_NODE, dtype=torch.int32)
        child[torch.tensor(list(nodes)).unbind(1)] = torch.tensor(list(nodes.values()), dtype=torch.int32)
        topic_ids, node_ids, probabilities = map(torch.tensor, zip(*entries, strict=True))
        mass = torch.zeros(len(topics), len(child)).index_put_(
            (topic_ids, node_ids), probabilities, accumulate=True
        )
        self.register_buffer("child", child, persistent=False)
        self.register_buffer("mass", mass, persistent=False)

    def compute_log_mass(self, topic_logits: Tensor, floor: float) -> Tensor:
        """Return each passage's log-probability of each prefix (P, nodes), with `floor` for `DEAD_NODE`."""
        with torch.autocast(topic_logits.device.type, enabled=False):
            mass = topic_logits.float().softmax(-1) @ self.mass[:, ROOT:]
        return nn.functional.pad(mass.clamp_min(1e-20).log(), (ROOT, 0), value=floor)

    def compute_logits(self, log_mass: Tensor, passage: Tensor, node: Tensor) -> Tensor:
        indices = self.child[node] + passage[:, None] * log_mass.shape[1]
        return log_mass.flatten().index_select(0, indices.flatten()).view_as(indices)
