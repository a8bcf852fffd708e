"""An L1 penalty on the weights finds the two features that matter among twenty."""

import numpy as np

import lossdsl

generator = np.random.default_rng(0)
X = generator.normal(size=(1000, 20))
y = 2 * X[:, 3] - np.abs(X[:, 7]) + 0.3 * generator.normal(size=1000)

features_used = {}
for lam in (0, 0.03):
    model = lossdsl.MLP(
        "(pred - label)^2 + lam*sum(abs(net_weights))", hidden=(16,), validation_split=0, epochs=200
    )
    first_layer, _ = model.fit(X, y, lam=lam).weights_[0]
    features_used[lam] = np.flatnonzero(np.abs(first_layer).max(axis=1) > 0.02).tolist()
    print(f"lam = {lam}: the network reads features {features_used[lam]}")
