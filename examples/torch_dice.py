"""Trains a small PyTorch network to segment squares, with Dice typed as its formula."""

import torch
from torch import nn

import lossdsl

torch.manual_seed(0)
masks = torch.zeros(600, 1, 12, 12)
for mask, (top, left) in zip(masks, torch.randint(9, (len(masks), 2)), strict=True):
    mask[0, top : top + 4, left : left + 4] = 1
images = masks + 0.5 * torch.randn_like(masks)

# The network gives raw scores, and the formula sees their sigmoid.
formula = "1 - 2*sum(batch_sum(pred*label)) / sum(batch_sum(pred + label))"
criterion = lossdsl.compile(formula, output="sigmoid").to_torch()

network = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 3, padding=1))
optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
for _ in range(10):
    for batch in torch.randperm(500).split(25):
        optimizer.zero_grad()
        criterion(network(images[batch]), masks[batch]).backward()
        optimizer.step()

found, true = network(images[500:]) > 0, masks[500:] > 0.5
dice = float(2 * (found & true).sum() / (found.sum() + true.sum()))
print(f"Dice on new images: {dice:.3f}")
