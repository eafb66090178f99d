"""A training script that knows nothing of profilekit. Time it with:

profilekit run --epochs 3 examples/plain_pytorch.py
"""

import os
import tempfile

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
points = torch.randn(4000, 16)
labels = (points.sum(dim=1) > 0).long()
training = DataLoader(TensorDataset(points[:3200], labels[:3200]), batch_size=32, shuffle=True)
validation = DataLoader(TensorDataset(points[3200:], labels[3200:]), batch_size=80)

model = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 2))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters())

with tempfile.TemporaryDirectory() as folder:
    for epoch in range(3):
        model.train()
        for x, y in training:
            optimizer.zero_grad()
            criterion(model(x), y).backward()
            optimizer.step()

        model.eval()
        with torch.no_grad():
            right = sum((model(x).argmax(dim=1) == y).sum().item() for x, y in validation)
        print(f"epoch {epoch + 1}: accuracy {right / len(validation.dataset):.1%}")
        torch.save(model.state_dict(), os.path.join(folder, "model.pt"))
