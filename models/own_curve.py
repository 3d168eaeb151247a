"""A curve of your own: the 2PL with slips, so that even the ablest student can miss an item."""

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable as Tensor

import bayesirt as bi


@bi.item_curve("slipping", bi.Shape("slip", centre=-3.5, spread=0.5, lower=-9, upper=0))
def slipping(theta: Tensor, slope: Tensor, difficulty: Tensor, slip: Tensor) -> Tensor:
    """The logit of a right answer. `slip` is the logit of the chance of a slip."""
    odds = pt.exp(slip)
    return -pt.log(odds + (1 + odds) * pt.exp(difficulty - slope * theta))


if __name__ == "__main__":
    data = bi.simulate_pisa2018(students=8000, countries=4).assessment()
    print("Simulated data", bi.ranks(bi.fit(data, bi.Spec(model="slipping"), method="ml")), sep="\n")
