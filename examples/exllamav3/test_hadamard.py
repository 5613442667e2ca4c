import pytest
import torch


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_kernel_multiplies_by_the_normalised_sylvester_matrix():
    import extension  # noqa: F401

    signs = [[(-1) ** (row & column).bit_count() for column in range(128)] for row in range(128)]
    matrix = torch.tensor(signs, dtype=torch.float64) / 128**0.5
    x = torch.randn(5, 384, generator=torch.Generator().manual_seed(0)).half()
    expected = (x.double().view(-1, 128) @ matrix).view(5, 384)

    actual = torch.full_like(x, torch.nan).cuda()
    torch.ops.lab_hadamard.transform(x.cuda(), actual)

    error = ((actual.cpu().double() - expected).norm() / expected.norm()).item()
    print(f"error = {error}")
    # Rounding the result to fp16 accounts for about 2e-4.
    assert error < 1e-3
