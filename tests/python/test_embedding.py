import torch

import kiln
import kiln.torch


def test_it_is_pytorchs_embedding(device):
    table, tokens = torch.randn(50, 24, device=device), torch.randint(50, (3, 5), device=device)
    assert torch.equal(kiln.embedding(tokens, table), table[tokens])
    compiled = torch.compile(kiln.torch.embedding, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(tokens, table), table[tokens])


def test_decode_inputs_moves_the_lengths_on_in_place(device):
    table = torch.randn(50, 24, device=device)
    tokens, lengths = torch.tensor([[7, 9], [5, 0]], device=device)
    pages = torch.tensor([[3, 1], [0, 2]], dtype=torch.int32, device=device)
    for call, length in (kiln.decode_inputs, 5), (kiln.torch.decode_inputs, 6):
        y, positions, slots = call(tokens.clone(), table, lengths, pages, page_size=4)
        assert torch.equal(y, table[tokens])
        assert (positions.tolist(), slots.tolist()) == ([length, 0], [length, -1])
        assert lengths.tolist() == [length + 1, 0]
