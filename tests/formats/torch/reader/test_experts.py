"""What current transformers export: mixtures of experts, and overlapping chunks of a view."""

import torch
from formats.torch.reader.models import check, randn
from torch.nn.functional import pad

WEIGHTS = randn(3, 8, 4)


def routed(x):
    experts, order = torch.sort(x[:, :3].argmax(1))
    ends = torch.histc(experts.float(), bins=3, min=0, max=2).cumsum(0, dtype=torch.int32)
    return torch._grouped_mm(x[order], WEIGHTS, ends)


def test_each_expert_multiplies_its_own_rows_even_if_it_has_none():
    one_idle = randn(6, 8, seed=1) - 9 * (torch.arange(8) == 1)
    check(routed, randn(6, 8), one_idle, randn(1, 8), forms="trace", shapes=[("n", 8)])


def test_histograms():
    x = torch.tensor([-3.0, -1.0, 0.0, 0.2, 1.0, 1.0, 2.0, 5.0])
    check(lambda x: (torch.histc(x, 3, -1, 2), torch.histc(x, 4), torch.histc(x * 0, 3)), x, forms="trace")


def test_strides_count_in_the_memory_behind_a_view():
    def chunks(x):
        turned = (2 * x).transpose(0, 1)
        return (
            turned.as_strided((3, 2, 2), (4, 12, 1)),
            turned[1:, 1].as_strided((2, 3), (1, 2)),
            turned[1:].as_strided((2, 3), (1, 2), 5),
            turned.reshape(6, 4).as_strided((5, 8), (4, 1)),
            pad(turned, (1, 0)).as_strided((3, 4), (5, 2)),
        )

    check(chunks, randn(2, 3, 4), forms="trace")
