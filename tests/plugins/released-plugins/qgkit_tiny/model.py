from torch import nn

from qgkit.api.adapter import adapt


class Network(nn.Module):
    def __init__(self, options, vocabulary):
        super().__init__()
        self.passage = nn.EmbeddingBag(vocabulary.source_size, options.size, padding_idx=0)
        self.previous = nn.Embedding(vocabulary.target_size, options.size)
        self.decoder = nn.GRU(options.size, options.size, batch_first=True)
        self.output = nn.Linear(options.size, vocabulary.target_size)

    def forward(self, source, target):  # (B, S) and (B, T), padded with 0
        states, _ = self.decoder(self.previous(target) + self.passage(source)[:, None])
        return self.output(states)  # (B, T, V)


Tiny = adapt(Network)
