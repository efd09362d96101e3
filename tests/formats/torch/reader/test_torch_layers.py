"""PyTorch's own compound layers, whose scripted source is long and full of checks."""

import pytest
import torch
from formats.torch.reader.models import Function, check, randn
from torch import nn
from torch.nn.utils import rnn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True),
        lambda: nn.LSTM(3, 4, proj_size=2, bidirectional=True, bias=False),
        lambda: nn.GRU(3, 4, 2, bidirectional=True),
        lambda: nn.RNN(3, 4, nonlinearity="relu"),
    ],
)
def test_recurrent_layers(make):
    check(make(), randn(5, 2, 3))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru, self.cell = nn.LSTM(3, 4), nn.GRU(4, 4, batch_first=True), nn.GRUCell(4, 2)

    def forward(self, x, state: tuple[torch.Tensor, torch.Tensor]):
        y, state = self.lstm(x, state)
        return self.cell(self.gru(y.transpose(0, 1))[0][:, -1]), state


def test_tuple_arguments_and_dynamic_time():
    state = randn(1, 2, 4), randn(1, 2, 4, seed=1)
    feeds = (randn(5, 2, 3), state), (randn(3, 2, 3), state)
    check(Recurrent(), *feeds, shapes=[("T", 2, 3), (1, 2, 4), (1, 2, 4)], forms=("script", "mobile"))


def test_packed_sequences():
    def model(lstm, x, lengths):
        packed, (hidden, _) = lstm(rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        return rnn.pad_packed_sequence(packed, batch_first=True)[0], hidden

    feeds = (randn(3, 5, 3), torch.tensor([2, 5, 3])), (randn(3, 5, 3, seed=1), torch.tensor([4, 1, 2]))
    check(Function(model, nn.LSTM(3, 4, bidirectional=True)), *feeds, forms="trace")


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True, norm_first=True)

    def forward(self, x, padding):
        mixed, weights = self.attention(x, x, x, key_padding_mask=padding)
        return self.layer(mixed, src_key_padding_mask=padding), weights


def test_attention_layers():
    padding = torch.tensor([[False, False, True], [False, False, False]])
    check(Attending(), (randn(2, 3, 8), padding), forms=("trace", "script", "export"))


def test_transformer():
    feeds = (randn(4, 2, 8), randn(3, 2, 8)), (randn(2, 3, 8), randn(5, 3, 8))
    check(nn.Transformer(8, 2, 1, 1, 16), *feeds, shapes=[("S", "N", 8), ("T", "N", 8)], forms="script")


def vision_layers():
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(4),
        nn.ReLU6(inplace=True),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.Dropout2d(),
        nn.ConvTranspose2d(4, 4, 2, 2),
        nn.InstanceNorm2d(4, affine=True),
        nn.Upsample(scale_factor=2.0),
        nn.GroupNorm(2, 4),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(16, 3),
        nn.LogSoftmax(1),
    )
    model(randn(4, 3, 8, 8))  # gives the batch norm statistics of its own
    return model


def test_vision_layers():
    check(vision_layers(), randn(2, 3, 7, 8), forms=("script", "core"))


def test_vision_layers_with_dynamic_sizes():
    check(vision_layers(), randn(2, 3, 7, 8), randn(1, 3, 10, 5), shapes=[("N", 3, "H", "W")], forms="script")


def test_embeddings():
    model = Function(
        lambda table, bag, ids: (table(ids), bag(ids)), nn.Embedding(9, 4), nn.EmbeddingBag(9, 4, padding_idx=2)
    )
    check(model, torch.tensor([[1, 2, 8], [0, 0, 3]]))
